//! What a sample of a thread's stack says: what the thread did, and at which of the job's lines.

use std::hash::BuildHasher;

use gputap_tables::{CallSite, Cause};

use super::frames::{Frame, Owner, frames_of};
use super::locate;

/// A part of a file's path, and the functions in it that show a cause to all that they call.
const SIGNS: &[(Cause, &str, &[&str])] = &[
    (Cause::Checkpoint, "torch/serialization.py", &["save"]),
    (Cause::Checkpoint, "torch/distributed/checkpoint/", &["save", "async_save", "save_state_dict"]),
    (Cause::Checkpoint, "safetensors/", &["save_file", "save_model"]),
    (Cause::Checkpoint, "orbax/checkpoint/", &["save"]),
    (Cause::Checkpoint, "", &["save_pretrained", "save_checkpoint", "_save_checkpoint", "save_state"]),
    (Cause::Compile, "torch/_dynamo/convert_frame.py", &["_compile"]),
    (Cause::Compile, "torch/_inductor/", &["compile_fx_inner", "autotune_to_one_config", "precompile"]),
    (Cause::Compile, "triton/", &["compile", "_bench"]),
    (Cause::Compile, "jax/_src/", &["compile_or_get_cached", "lower_jaxpr_to_module", "trace_to_jaxpr_dynamic"]),
    (Cause::DataLoading, "torch/utils/data/dataloader.py", &["__next__", "__iter__"]),
    (Cause::DataLoading, "accelerate/data_loader.py", &["__iter__"]),
];
/// Where the innermost frame is in one of these, it has called into PyTorch's C++.
const OPERATOR_FILES: [&str; 4] =
    ["torch/autograd/graph.py", "torch/autograd/__init__.py", "torch/_ops.py", "torch/nn/functional.py"];

fn cause_of(frames: &[Frame<'_>]) -> Cause {
    let shows = |(_, path, functions): &&(Cause, &str, &[&str])| {
        frames.iter().any(|it| it.owner != Owner::User && functions.contains(&it.function) && it.file.contains(path))
    };
    let is_in_operator = frames.first().is_some_and(|it| OPERATOR_FILES.iter().any(|file| it.file.ends_with(file)));
    SIGNS.iter().find(shows).map_or(if is_in_operator { Cause::Operator } else { Cause::Python }, |sign| sign.0)
}

/// The cause and the call site of a sample. The framework's innermost frames are left out of the call site, since they
/// would make thousands of call sites of one line.
pub fn of_sample(stack: &str) -> (Cause, CallSite) {
    let frames = frames_of(stack);
    let inner = frames.as_slice().iter().position(|frame| frame.owner != Owner::Framework).unwrap_or(0);
    let line = |frame: &Frame<'_>| format!("{} ({}:{})", frame.function, frame.file, frame.line.unwrap_or(0));
    let stack = frames.as_slice()[inner..].iter().map(line).collect::<Vec<_>>().join("\n");
    let call_site = foldhash::quality::FixedState::default().hash_one(&stack) as i64;
    let mut site = CallSite { call_site, stack: Some(stack.into()), ..CallSite::default() };
    locate(&mut site);
    (cause_of(frames.as_slice()), site)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frameworks_function_gives_the_cause_and_the_users_frame_the_line() {
        let sample = |inner: &str| of_sample(&format!("{inner}\nmain (/home/train.py:7)"));
        let (cause, site) = sample("write (/usr/lib/python3.12/zipfile.py:1)\nsave (torch/serialization.py:9)");
        assert_eq!((cause, site.stack.as_deref()), (Cause::Checkpoint, Some("main (/home/train.py:7)")));
        let (cause, site) = sample("__getitem__ (/home/data.py:3)\n__next__ (torch/utils/data/dataloader.py:9)");
        assert_eq!((cause, site.line), (Cause::DataLoading, Some(3)));
        assert_eq!(sample("_engine_run_backward (torch/autograd/graph.py:8)").0, Cause::Operator);
        assert_eq!(sample("save_checkpoint (/home/train.py:2)").0, Cause::Python);
    }
}
