//! The findings that name a line: `small_kernels` and `slow_matmul`. `docs/report.md` lists their thresholds.

use std::collections::BTreeMap;

use gputap_tables::{grouped, human_time};

use super::Report;
use super::code::{flops_per_second, place, shown_module};
use super::findings::Finding;
use crate::row::{Row, percent};

const SMALL_KERNEL_NS: f64 = 5000.0;
const MANY_IN_A_STEP: f64 = 100.0;
const MANY_IN_A_RUN: f64 = 1000.0;
const SHARE_OF_LAUNCHES: f64 = 0.25;
/// A smaller product is slow for its size, whatever else is wrong with it.
const LARGE_PRODUCT_FLOPS: f64 = 1e8;
/// The kernels that use tensor cores for float32 have one of these in their names.
const TENSOR_CORE_MARKS: [&str; 4] = ["tf32", "tensorop", "xf32", "nvjet"];

/// Why a product is slow.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Type,
    Alignment,
    Size,
}

impl Reason {
    /// The share of peak below which a product is slow, and the share of the GPU's time that such products must take.
    fn thresholds(self) -> (f64, f64) {
        match self {
            Self::Type => (f64::INFINITY, 0.10),
            Self::Alignment => (0.40, 0.05),
            Self::Size => (0.10, 0.25),
        }
    }
}

fn shapes(product: &Row) -> Vec<Vec<i64>> {
    serde_json::from_str(&product.text("shapes")).unwrap_or_default()
}

/// The sizes of each module's weights that are no multiple of 8. An odd number of tokens does no harm.
fn odd_sizes(products: &[Row]) -> BTreeMap<(String, String), i64> {
    let odd = |product: &Row| {
        let weight = shapes(product).pop().filter(|weight| weight.len() == 2)?;
        Some(((product.text("module"), place(product)), weight.into_iter().filter(|size| size % 8 != 0).max()?))
    };
    products.iter().filter(|product| product.text("phase") != "backward").filter_map(odd).collect()
}

/// A product's reason, and for a misaligned one the size that is to blame.
fn reason_of(product: &Row, odd_sizes: &BTreeMap<(String, String), i64>) -> (Reason, Option<i64>) {
    let (kernel, sizes) = (product.text("kernel").to_lowercase(), shapes(product).concat());
    let of_weight = odd_sizes.get(&(product.text("module"), place(product))).copied().filter(|odd| sizes.contains(odd));
    let is_unaligned_kernel = kernel.contains("align1") || kernel.contains("align2");
    let odd = of_weight.or(sizes.into_iter().filter(|size| is_unaligned_kernel && size % 8 != 0).max());
    let is_large = product.number("flops") >= LARGE_PRODUCT_FLOPS * product.number("calls").max(1.0);
    let uses_tensor_cores = TENSOR_CORE_MARKS.iter().any(|mark| kernel.contains(mark));
    match odd {
        _ if is_large && product.text("dtypes").starts_with("float32") && !uses_tensor_cores => (Reason::Type, None),
        Some(odd) if is_large => (Reason::Alignment, Some(odd)),
        _ => (Reason::Size, None),
    }
}

fn slow_matmul(reason: Reason, slow: &[(&Row, Option<i64>)], compute_share: f64) -> Option<Finding> {
    let sum = |column| slow.iter().map(|(product, _)| product.number(column)).sum::<f64>();
    let mut by_module = BTreeMap::<_, f64>::new();
    for (product, _) in slow {
        *by_module.entry((product.text("module"), place(product))).or_default() += product.number("share");
    }
    let ((module, line), _) = by_module.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (example, odd) = slow.iter().find(|(product, _)| product.text("module") == module && place(product) == line)?;
    let (title, cause, advice) = match reason {
        Reason::Type => (
            "Matrix products in float32 do not use the tensor cores",
            "their type, float32".to_owned(),
            "Allow TF32 with `torch.set_float32_matmul_precision(\"high\")`, or train under `torch.autocast` in bfloat16.",
        ),
        Reason::Alignment => (
            "Matrix products are misaligned",
            format!("their alignment: the size {} is not a multiple of 8", odd.unwrap_or(0)),
            "Pad that size, such as the vocabulary, to a multiple of 64. The fastest kernels need aligned rows.",
        ),
        Reason::Size => (
            "Matrix products are too small for this GPU",
            "their size".to_owned(),
            "Give each product more to do: a larger batch, or one product in the place of several small ones.",
        ),
    };
    let of_peak = Some(sum("ideal_ns") / sum("total_ns")).filter(|&share| share > 0.0);
    let places = [
        (!module.is_empty()).then(|| format!("in `{}`", shown_module(example))),
        (!line.is_empty()).then(|| format!("at {line}")),
    ];
    let places: String = places.into_iter().flatten().map(|it| format!(" {it}")).collect();
    (sum("share") >= reason.thresholds().1).then(|| {
        let evidence = format!(
            "They take {} of the time on the GPU and reach {}{}. The likely reason is {}. The largest{places} is {}.",
            percent(sum("share")),
            flops_per_second(1e9 * sum("flops") / sum("total_ns")),
            of_peak.map(|share| format!(", which is {} of peak", percent(share))).unwrap_or_default(),
            cause,
            example.text("shapes")
        );
        // Good kernels reach about half of the peak.
        let share = compute_share * sum("share") * (1.0 - 2.0 * of_peak.unwrap_or(0.0)).max(0.2);
        Finding::new("slow_matmul", title, evidence, advice).at(example.place()).winning(share)
    })
}

impl Report {
    pub(super) fn slow_matmuls(&self) -> Vec<Finding> {
        let products = &self.code.matrix_products;
        let odd_sizes = odd_sizes(products);
        let reasons: Vec<_> = products.iter().map(|product| (product, reason_of(product, &odd_sizes))).collect();
        let finding = |reason: Reason| {
            let is_slow = |product: &Row| {
                // Only the type is known to be slow without a peak to hold it against.
                (product.has("ideal_ns") || reason == Reason::Type)
                    && product.number("ideal_ns") < reason.thresholds().0 * product.number("total_ns")
            };
            let slow = reasons.iter().filter(|(product, found)| found.0 == reason && is_slow(product));
            slow_matmul(
                reason,
                &slow.map(|(product, found)| (*product, found.1)).collect::<Vec<_>>(),
                self.compute_share(),
            )
        };
        [Reason::Type, Reason::Alignment, Reason::Size].into_iter().filter_map(finding).collect()
    }

    /// `launch_share` is the share of the time in which the GPU waits between launches, where that is a finding.
    pub(super) fn small_kernels(&self, launch_share: f64) -> Option<Finding> {
        let is_small = |line: &&Row| line.number("total_ns") < SMALL_KERNEL_NS * line.number("launches");
        let line = self.code.lines().filter(is_small).max_by_key(|line| line.whole("launches"))?;
        let share = line.number("launches") / self.code.attribution.number("launches");
        let has_steps = self.steps.number("count") > 0.0;
        let (count, least, whole) = match has_steps {
            true => (share * self.typical_step.number("pieces"), MANY_IN_A_STEP, "each step"),
            false => (line.number("launches"), MANY_IN_A_RUN, "the run"),
        };
        (count >= least && share >= SHARE_OF_LAUNCHES).then(|| {
            let evidence = format!(
                "It launches {} in {whole}, which is {} of all. They run for {} each, which is less than a launch takes.",
                grouped(count.round() as u64),
                percent(share),
                human_time(line.number("total_ns") / line.number("launches"))
            );
            let advice = "Work on all items at once, in one kernel. In PyTorch, stack the tensors, use the `torch._foreach` \
                     functions or a fused optimizer, or have torch.compile fuse the line.";
            let title = format!("{} launches many tiny kernels", place(line));
            let share = share * launch_share + line.number("share") * self.compute_share();
            Finding::new("small_kernels", title, evidence, advice).at(line.place()).winning(share)
        })
    }
}
