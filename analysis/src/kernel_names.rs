//! Shortens kernels' names to what tells them apart.

use crate::page::short_name;

/// Words in template arguments that say nothing of what a kernel does.
const NOISE: &str = "at native c10 std detail operator lambda const unsigned int long char bool void true false array \
    Array tuple TensorIterator TensorIteratorBase OffsetCalculator TrivialOffsetCalculator memory gpu_kernel_impl \
    gpu_kernel_impl_nocast TensorListMetadata FusedOptimizerTensorListMetadata TensorListScalarListMetadata ReduceOp \
    func_wrapper_t BinaryFunctor AUnaryFunctor BUnaryFunctor binary_internal type enable_if ul u l";
const TYPES: [&str; 4] = ["float", "double", "Half", "BFloat16"];
/// Kernels whose name says nothing without their first argument.
const WRAPPERS: [&str; 5] = ["elementwise_kernel", "reduce_kernel", "multi_tensor_apply_kernel", "Kernel2", "Kernel"];

/// A function's own name, and the distinct words of its template arguments: first names, then types, then numbers.
struct Parts<'a> {
    function: &'a str,
    words: Vec<&'a str>,
}

fn parts(name: &str) -> Parts<'_> {
    let Some(end) = name.find(['<', '(']).filter(|&end| end > 0 && name.ends_with(')')) else {
        return Parts { function: short_name(name), words: Vec::new() };
    };
    let mut words = Vec::new();
    for word in name[end..].split(|it: char| !it.is_alphanumeric() && it != '_') {
        if !word.is_empty() && !words.contains(&word) && !NOISE.split_whitespace().any(|noise| noise == word) {
            words.push(word);
        }
    }
    words.sort_by_key(|word| (word.starts_with(|it: char| it.is_ascii_digit()), TYPES.contains(word)));
    let function = name[..end].rsplit([' ', ':']).next().filter(|function| !function.is_empty());
    function.map_or(Parts { function: name, words: Vec::new() }, |function| Parts { function, words })
}

/// The short form of each name in a list.
pub fn shortened(names: &[String]) -> Vec<String> {
    let names: Vec<_> = names.iter().map(|name| name.replace("(anonymous namespace)::", "")).collect();
    let all: Vec<_> = names.iter().map(|name| parts(name)).collect();
    let short = |(index, own): (usize, &Parts<'_>)| {
        let is_wrapper = WRAPPERS.iter().any(|it| own.function == *it || own.function.ends_with(&format!("_{it}")));
        let is_wrapper = is_wrapper && !own.function.ends_with("_Kernel");
        let mut shown: Vec<_> = own.words.iter().copied().take(is_wrapper.into()).collect();
        for (_, other) in all.iter().enumerate().filter(|(place, it)| *place != index && it.function == own.function) {
            if shown.iter().all(|word| other.words.contains(word)) {
                match own.words.iter().find(|word| !other.words.contains(word)) {
                    Some(word) => shown.push(word),
                    None if other.words.len() == own.words.len() => {
                        return short_name(&names[index]).to_owned();
                    }
                    None => {}
                }
            }
        }
        if shown.is_empty() { own.function.to_owned() } else { format!("{}<{}>", own.function, shown.join(", ")) }
    };
    all.iter().enumerate().map(short).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_what_tells_it_from_the_others() {
        let elementwise =
            |functor| format!("void at::native::vectorized_elementwise_kernel<4, at::native::{functor} >(int)");
        let cases = [
            (elementwise("CUDAFunctor_add<float>"), "vectorized_elementwise_kernel<CUDAFunctor_add, float>"),
            (elementwise("CUDAFunctor_add<c10::BFloat16>"), "vectorized_elementwise_kernel<CUDAFunctor_add, BFloat16>"),
            (elementwise("BinaryFunctor<float, MulFunctor<float>>"), "vectorized_elementwise_kernel<MulFunctor>"),
            (elementwise("FillFunctor<float>"), "vectorized_elementwise_kernel<FillFunctor>"),
            (
                "void at::native::(anonymous namespace)::layer_norm<(anonymous namespace)::A, 4>(int)".into(),
                "layer_norm",
            ),
            (
                "void cutlass::Kernel2<cutlass_75_gemm_align1>(cutlass_75_gemm_align1::Params)".into(),
                "Kernel2<cutlass_75_gemm_align1>",
            ),
            ("nvjet_tst_256x128".into(), "nvjet_tst_256x128"),
            ("void f<1, 2>(int)".into(), "f<1, 2>(int)"),
            ("void f<2, 1>(int)".into(), "f<2, 1>(int)"),
            ("Memcpy HtoD".into(), "Memcpy HtoD"),
        ];
        let (names, expected): (Vec<String>, Vec<_>) = cases.into_iter().unzip();
        assert_eq!(shortened(&names), expected);
    }
}
