//! What the name of an inference server's range says of its step, so that only steps that are alike are compared.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use gputap_tables::{Text, text};
use regex::Regex;

/// SGLang's, which gputap's own hooks write too.
static BY_MODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^step\[([A-Z_0-9]+) (?:raw_)?bs=(\d+)(?: toks=(\d+))?"));
/// vLLM's and TensorRT-LLM's: the requests in prefill, their tokens if it says, and the tokens in decode.
static BY_REQUESTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        pattern(r"^execute_(?:\d+_)?context_(\d+)\((?:sq)?(\d+)[^)]*\)_generation_\d+\((?:sq)?(\d+)"),
        pattern(r"^\[Executor\] _forward_step[ \d]*: (\d+) ctx reqs,(?: (\d+) ctx tokens,)? (\d+) gen reqs"),
    ]
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The columns `kind` and `tokens` of a step.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    pub(crate) kind: Text,
    pub(crate) tokens: Option<i64>,
}

impl Workload {
    pub(crate) fn named(range: &str) -> Option<Self> {
        let number = |found: Option<regex::Match<'_>>| found?.as_str().parse::<i64>().ok();
        if let Some(found) = BY_MODE.captures(range) {
            let kind = match &found[1] {
                mode if mode.contains("DRAFT") => text!("draft"),
                mode if mode.contains("VERIFY") => text!("verify"),
                mode if mode.contains("EXTEND") || mode.contains("PREFILL") => text!("prefill"),
                "DECODE" => text!("decode"),
                "MIXED" => text!("mixed"),
                "IDLE" => text!("idle"),
                _ => text!("other"),
            };
            let has_one_each = kind != "prefill" && kind != "mixed";
            return Some(Self { kind, tokens: number(found.get(3)).or(number(found.get(2)).filter(|_| has_one_each)) });
        }
        let found = BY_REQUESTS.iter().find_map(|pattern| pattern.captures(range))?;
        let (prefills, decoded) = (number(found.get(1))?, number(found.get(3))?);
        let kind = match (prefills, decoded) {
            (0, 0) => text!("idle"),
            (0, _) => text!("decode"),
            (_, 0) => text!("prefill"),
            _ => text!("mixed"),
        };
        let prefilled = number(found.get(2)).or((prefills == 0).then_some(0));
        Some(Self { kind, tokens: prefilled.and_then(|tokens| tokens.checked_add(decoded)) })
    }
}

/// Steps of one kind whose tokens are within the same half of a power of two, as in `analysis/sql/step_classes.sql`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct StepClass(u64);

impl StepClass {
    pub(crate) fn of(kind: Option<&Text>, tokens: Option<i64>) -> Self {
        let size = (2.0 * (tokens.unwrap_or(0).max(0) as f64 + 0.5).log2()).floor() as i64;
        Self(kind.map_or(0, |kind| foldhash::quality::FixedState::default().hash_one((kind, size))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_names_give_the_kind_and_the_tokens() {
        for (name, kind, tokens) in [
            ("step[DECODE bs=32]", "decode", Some(32)),
            ("step[EXTEND bs=15 toks=15360]", "prefill", Some(15360)),
            ("step[MIXED bs=15]", "mixed", None),
            ("step[TARGET_VERIFY bs=4]", "verify", Some(4)),
            ("step[DRAFT_LOOP raw_bs=3 bs=4 topk=1]", "draft", Some(3)),
            ("execute_context_2(900)_generation_0(0)", "prefill", Some(900)),
            ("execute_8192_context_9(sq8155sk8430)_generation_37(sq37sk34489)", "mixed", Some(8192)),
            ("execute_context_0(0)_generation_0(0)", "idle", Some(0)),
            ("[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", "prefill", None),
            ("[Executor] _forward_step: 0 ctx reqs, 7 gen reqs", "decode", Some(7)),
            ("[Executor] _forward_step 6: 2 ctx reqs, 100 ctx tokens, 32 gen reqs", "mixed", Some(132)),
        ] {
            assert_eq!(Workload::named(name), Some(Workload { kind: kind.into(), tokens }), "{name}");
        }
        assert_eq!(["step", "step[3]", "ProfilerStep#4"].map(Workload::named), [None, None, None]);
    }
}
