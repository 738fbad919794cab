//! Makes the rows of `call_sites`, for live jobs and for traces alike, and finds them again by their ids.

mod flops;
mod frames;
mod native;
mod samples;

use gputap_tables::{Batch, CallSite, Text};

use crate::cache::GenerationalCache;
pub use flops::Product;
pub use frames::{Frame, Owner, frames_of};
pub use native::NativeFrames;
pub use samples::of_sample;

/// A stack is shared by the sites of all layers, so each is charged a part of it.
const SITES_PER_STACK: usize = 8;
const LOOKUP_BYTES: usize = 8 << 20;

/// Fills in the columns that follow from `stack`.
pub fn locate(site: &mut CallSite) {
    let stack = site.stack.clone().unwrap_or_default();
    let located = |frame: Frame<'_>| (Some(frame.file.into()), frame.line, Some(frame.function.into()));
    let frames = frames_of(&stack);
    let own = frames.clone().find(|frame| frame.owner == Owner::User);
    let innermost = frames.clone().find(|frame| frame.owner != Owner::Framework);
    // A job that is all in packages, such as a server, has only their lines.
    (site.file, site.line, site.function) = own.or(innermost).map(located).unwrap_or_default();
    let model = innermost.filter(|frame| frame.owner == Owner::Package && site.module.is_some());
    (site.model_file, site.model_line, site.model_function) = model.map(located).unwrap_or_default();
}

/// Fills in the columns of a product. Only its first kernel has its FLOPs, so that a sum over kernels is right.
pub fn add_product(site: &mut CallSite, product: &Product, is_first_kernel: bool) {
    (site.shapes, site.dtypes) = (Some(product.shapes().into()), Some(product.dtypes().into()));
    site.flops = product.flops().map(|flops| if is_first_kernel { flops } else { 0 });
}

/// A site's file and line, as `model.py:88` with the whole path.
pub fn place_of(site: &CallSite) -> Option<Text> {
    let file = site.file.as_ref()?;
    Some(site.line.map_or(file.clone(), |line| format!("{file}:{line}").into()))
}

/// The call sites that a sink or a stage has been given. They come before the rows that refer to them.
pub struct CallSiteLookup(GenerationalCache<i64, CallSite>);

impl Default for CallSiteLookup {
    fn default() -> Self {
        Self(GenerationalCache::new(LOOKUP_BYTES))
    }
}

impl CallSiteLookup {
    /// Takes the rows of a batch of `call_sites`, and ignores any other batch.
    pub fn add(&mut self, batch: &Batch) {
        for (_, site) in batch.rows::<CallSite>() {
            let bytes = site.stack.as_ref().map_or(0, |stack| stack.len() / SITES_PER_STACK);
            self.0.keep(site.call_site, site, bytes);
        }
    }

    /// The row with this id, unless it has been unused for long.
    pub fn get(&mut self, id: Option<i64>) -> Option<&CallSite> {
        self.0.get(&id?).map(|site| &*site)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(frames: &[&str], module: Option<&str>) -> (Option<Text>, Option<Text>) {
        let mut site =
            CallSite { stack: Some(frames.join("\n").into()), module: module.map(Into::into), ..Default::default() };
        locate(&mut site);
        (place_of(&site), site.model_file)
    }

    const LINEAR: &str = "forward (/venv/lib/python3.12/site-packages/torch/nn/modules/linear.py:134)";
    const LLAMA: &str = "forward (/venv/lib/python3.12/site-packages/transformers/modeling_llama.py:9)";
    const THREADING: &str = "run (/usr/lib/python3.12/threading.py:1010)";

    #[test]
    fn the_users_line_is_the_innermost_outside_packages_and_a_packaged_model_has_its_own() {
        let own = "main (/home/a (b)/train.py:88)";
        assert_eq!(
            located(&[LINEAR, own, "<module> (/x.py:1)"], Some("0")),
            (Some("/home/a (b)/train.py:88".into()), None)
        );
        let (line, model) = located(&[LINEAR, LLAMA, own], Some("0"));
        assert!(line.unwrap().ends_with("train.py:88") && model.unwrap().ends_with("modeling_llama.py"));
        assert_eq!(located(&[LLAMA, own], None).1, None);
    }

    #[test]
    fn a_job_with_no_code_of_its_own_gets_the_line_of_its_package() {
        assert!(located(&[LINEAR, LLAMA, THREADING], None).0.unwrap().ends_with("modeling_llama.py:9"));
        assert_eq!(located(&[LINEAR, THREADING], None).0, None);
    }
}
