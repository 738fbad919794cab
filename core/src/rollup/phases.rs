//! Names the time between a process's steps: the rows of `phases`.

use gputap_tables::{Cause, Phase, text};

use super::breakdown::LONG_GAP_NS;
use super::idle::Surroundings;
use super::untraced::Stretches;

/// Where they overlap, the earlier one counts. Each comes with the words that show it in the name of a range.
const NAMED: [(Cause, &[&str]); 3] = [
    (Cause::Checkpoint, &["checkpoint", "ckpt", "save"]),
    (Cause::Compile, &["compil"]),
    (Cause::Evaluation, &["eval", "valid"]),
];

#[derive(Default)]
pub(super) struct Phases {
    /// For each of [`NAMED`], the time in it or in one before it.
    unions: [Stretches; NAMED.len()],
    pub(super) rows: Vec<Phase>,
}

impl Phases {
    pub(super) fn add(&mut self, cause: Cause, start_ns: i64, duration_ns: i64) {
        let first = NAMED.iter().position(|named| named.0 == cause).unwrap_or(NAMED.len());
        self.unions[first..].iter_mut().for_each(|union| union.add(start_ns, start_ns.saturating_add(duration_ns)));
    }

    pub(super) fn add_range(&mut self, name: &str, start_ns: i64, duration_ns: i64) {
        let name = name.to_lowercase();
        let has = |start: &&str| name.split(|it: char| !it.is_alphabetic()).any(|word| word.starts_with(start));
        if let Some((cause, _)) = NAMED.iter().find(|(_, starts)| starts.iter().any(has)) {
            self.add(*cause, start_ns, duration_ns);
        }
    }

    fn write(&mut self, row: Phase) {
        self.rows.extend((row.duration_ns >= LONG_GAP_NS).then_some(row));
    }

    /// Writes what is named of the time from `from_ns` to `to_ns`, and returns how much that is.
    pub(super) fn write_named(&mut self, (from_ns, to_ns): (i64, i64), row: &Phase) -> i64 {
        let mut named_ns = 0;
        for (index, (cause, _)) in NAMED.iter().enumerate() {
            let duration_ns = (self.unions[index].overlap(from_ns, to_ns) - named_ns).max(0);
            named_ns += duration_ns;
            self.write(Phase { name: cause.name(), duration_ns, ..row.clone() });
        }
        named_ns
    }

    pub(super) fn write_unrecorded(&mut self, start_ns: i64, duration_ns: i64, step: i64) {
        self.write(Phase { name: text!("unrecorded"), start_ns, duration_ns, step: Some(step), host_range: None });
    }

    /// Writes the time from the end of `step` to the start of the next, of which `unrecorded_ns` was not recorded.
    pub(super) fn write_between(
        &mut self,
        step: i64,
        bounds: (i64, i64),
        unrecorded_ns: i64,
        around: &Surroundings<'_>,
    ) {
        let (start_ns, length_ns) = (bounds.0, bounds.1.saturating_sub(bounds.0) - unrecorded_ns);
        self.write_unrecorded(start_ns, unrecorded_ns, step);
        if length_ns >= LONG_GAP_NS {
            let row = Phase { name: text!("other"), start_ns, step: Some(step), ..Phase::default() };
            let duration_ns = length_ns - self.write_named(bounds, &row);
            let host_range = (duration_ns > length_ns / 2).then(|| around.range_around(bounds.0, bounds.1)).flatten();
            self.write(Phase { duration_ns, host_range, ..row });
        }
    }
}
