//! Traces of inference servers, whose steps are of several kinds.

use gputap_tables::Step;
use serde_json::{Value, json};

use super::convert;
use crate::answers::{each, report, said};
use crate::support::{Scratch, corpus};

/// Each tenth step is a prefill, of 100 or 8,000 tokens in turn. The GPU's work far outlasts each range.
fn trace(ranges: impl Fn(i64, Option<i64>) -> Vec<String>) -> Value {
    let (mut events, mut now_us) = (Vec::new(), 1_000_000);
    for step in 0..80 {
        let prompt = (step % 10 == 0).then_some(if step % 20 == 0 { 100 } else { 8000 });
        let work_us = prompt.map_or(2000, |tokens| 10_000 + 50 * tokens) * if [37, 50].contains(&step) { 3 } else { 1 };
        let event = |cat, name: &str, after_us, dur| json!({"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": 9, "ts": now_us + after_us, "dur": dur, "args": {"correlation": step}});
        events.extend(
            ranges(step, prompt)
                .iter()
                .zip(0..)
                .map(|(name, depth)| event("user_annotation", name, depth, 500 - 2 * depth)),
        );
        events.extend([event("cuda_runtime", "cudaLaunchKernel", 10, 5), event("kernel", "layers", 20, work_us)]);
        now_us += work_us + 100;
    }
    json!({"traceEvents": events})
}

#[test]
fn prefill_is_judged_apart_from_decode_and_from_prefill_of_another_size() {
    fn sglang(prompt: Option<i64>) -> String {
        prompt.map_or("step[DECODE bs=4]".into(), |tokens| format!("step[EXTEND bs=1 toks={tokens}]"))
    }
    fn vllm(prompt: Option<i64>) -> String {
        prompt.map_or("execute_context_0(0)_generation_4(4)".into(), |it| {
            format!("execute_context_1({it})_generation_0(0)")
        })
    }
    let tensorrt = |step, prompt: Option<i64>| {
        let (requests, tokens, decoded) = prompt.map_or((0, 0, 4), |tokens| (1, tokens, 0));
        vec![format!("[Executor] _forward_step {step}: {requests} ctx reqs, {tokens} ctx tokens, {decoded} gen reqs")]
    };
    for trace in [
        trace(|_, prompt| vec![sglang(prompt)]),
        trace(|_, prompt| vec![vllm(prompt), "gpu_model_runner: forward".into()]),
        trace(|step, prompt| vec![format!("ProfilerStep#{step}"), vllm(prompt)]),
        trace(tensorrt),
    ] {
        let scratch = Scratch::new();
        std::fs::write(scratch.path("a.json"), trace.to_string()).unwrap();
        convert(&scratch, "-i a.json").success();
        let report = report(&scratch, "");
        let (kinds, slow) = (&report["step_kinds"], &report["slow_steps"]);
        assert_eq!([each(kinds, "kind"), each(kinds, "count")], [json!(["prefill", "decode"]), json!([8, 72])]);
        assert_eq!([each(slow, "step"), each(slow, "median_ns")], [json!([50, 37]), json!([410_020_000, 2_020_000])]);
        assert!(said(&scratch, "report").contains("prefill"));
    }
}

#[test]
fn a_running_servers_own_ranges_are_steps() {
    let scratch = Scratch::new();
    scratch.run("", "cuda push=execute_context_1(9)_generation_0(0) kernel=k pop push=execute_context_0(0)_generation_1(1) kernel=k pop");
    let mut steps = Vec::from_iter(scratch.rows::<Step>().into_iter().map(|it| (it.step, it.kind, it.tokens)));
    steps.sort();
    assert_eq!(steps, [(0, Some("prefill".into()), Some(9)), (1, Some("decode".into()), Some(1))]);
}

#[test]
#[ignore = "needs the corpus"]
fn a_real_step_of_vllm_is_one_step_as_long_as_its_work_and_not_one_for_each_layer() {
    let scratch = Scratch::new();
    convert(&scratch, &format!("-i {}", corpus("kineto/vllm-graph").display())).success();
    let [step] = &scratch.rows::<Step>()[..] else { panic!("there is not one step") };
    assert_eq!((step.kind.as_deref(), step.tokens), (Some("decode"), Some(32)));
    assert_eq!(step.duration_ns.map(|ns| (ns + 50_000) / 100_000), Some(107), "{:?}", step.duration_ns);
}
