//! The rows of `host_samples` that a trace holds. Its scopes are sampled as a running job's stacks are.

use gputap_core::call_sites::of_sample;
use gputap_tables::{AnyRow, Cause, HostSample, has_blocked};

use super::{Kind, MAX_THREADS, Scopes, place_of};

const SAMPLE_EVERY_NS: i64 = 1_000_000;
const MAX_SAMPLES_OF_A_STRETCH: i64 = 100;

/// The events by which PyTorch marks a cause.
fn marked_cause(name: &str) -> Option<Cause> {
    let is_compile = name.ends_with("(dynamo_timed)") && name.contains("compile") && !name.contains("graph_");
    match name {
        "Python GC" => Some(Cause::GarbageCollection),
        _ if name.starts_with("enumerate(DataLoader)") => Some(Cause::DataLoading),
        _ => is_compile.then_some(Cause::Compile),
    }
}

impl Scopes {
    /// What the host did up to the start of a row, and in that row if it shows a cause. New call sites come first.
    pub(crate) fn host_rows_before(&mut self, row: &AnyRow) -> Vec<AnyRow> {
        let (name, start_ns, duration_ns, tid) = match row {
            AnyRow::ApiCall(row) => (&row.name, row.start_ns, row.duration_ns.unwrap_or(0), row.tid),
            AnyRow::Marker(row) => (&row.name, row.start_ns, row.duration_ns.unwrap_or(0), row.tid),
            _ => return Vec::new(),
        };
        let mut rows = Vec::new();
        self.sample_until(tid, start_ns, &mut rows);
        let blocks = matches!(row, AnyRow::ApiCall(_)) && has_blocked(name, duration_ns);
        if let Some(cause) = blocks.then_some(Cause::Synchronize).or_else(|| marked_cause(name)) {
            let call_site = self.described_site(tid, start_ns, &mut rows);
            let cause = cause.name();
            rows.push(HostSample { start_ns, duration_ns, tid, step: None, call_site, cause, is_exact: true }.into());
        }
        rows
    }

    fn described_site(&mut self, tid: Option<i64>, time_ns: i64, rows: &mut Vec<AnyRow>) -> Option<i64> {
        let (call_site, new) = self.site_at(tid, time_ns, false)?;
        rows.extend(new.map(AnyRow::from));
        Some(call_site)
    }

    /// No scope opens on the thread before `until_ns`, so its stack changes only where one closes.
    fn sample_until(&mut self, tid: Option<i64>, until_ns: i64, rows: &mut Vec<AnyRow>) {
        if self.threads.get(&tid).is_none_or(Vec::is_empty) {
            self.sampled_until_ns.remove(&tid);
            return;
        }
        if self.sampled_until_ns.len() == MAX_THREADS {
            self.sampled_until_ns.clear();
        }
        let on_grid = |time_ns: i64| time_ns.saturating_add(time_ns.wrapping_neg().rem_euclid(SAMPLE_EVERY_NS));
        let opened_ns = self.threads[&tid].last().map_or(until_ns, |scope| scope.start_ns);
        let mut start_ns = on_grid(self.sampled_until_ns.insert(tid, until_ns).unwrap_or(opened_ns));
        while start_ns < until_ns {
            self.close_before(tid, start_ns);
            let scopes = &self.threads[&tid];
            let Some(innermost) = scopes.last() else { break };
            let end_ns = on_grid(scopes.iter().map(|scope| scope.end_ns).fold(until_ns, i64::min));
            let is_in_operator = matches!(innermost.kind, Kind::Operator { .. } | Kind::Node(_));
            let (cause, site) = of_sample(&place_of(scopes).frames.join("\n"));
            let (cause, call_site) = if is_in_operator && cause >= Cause::Operator {
                (Cause::Operator, self.described_site(tid, start_ns, rows))
            } else {
                let id = site.call_site;
                rows.extend(self.is_new(id).then(|| site.into()));
                (cause, Some(id))
            };
            // The GPU may fall idle within the stretch, and only the samples that begin in a gap explain it.
            let length_ns = end_ns.saturating_sub(start_ns);
            let duration_ns = SAMPLE_EVERY_NS.max(length_ns / MAX_SAMPLES_OF_A_STRETCH);
            for start_ns in (0..length_ns / duration_ns).map(|index| start_ns + index * duration_ns) {
                rows.push(
                    HostSample { start_ns, duration_ns, tid, call_site, cause: cause.name(), ..Default::default() }
                        .into(),
                );
            }
            start_ns = end_ns;
        }
    }
}
