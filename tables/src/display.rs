//! Names and numbers as people read them.

use crate::declarations::{Hang, Overhead};

/// A name as it may be shown on a terminal: with no control characters, and cut to `width` characters.
pub fn printable(name: &str, width: usize) -> String {
    let mut shown: String = name.chars().take(width).map(|c| if c.is_control() { '?' } else { c }).collect();
    if name.chars().nth(width).is_some() {
        shown.pop();
        shown.push('…');
    }
    shown
}

/// A count with its noun.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

/// A number with commas.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// A length of time, in the unit that suits it.
pub fn human_time(nanoseconds: f64) -> String {
    let units = [(72e11, 36e11, "h"), (6e11, 6e10, "min"), (1e9, 1e9, "s"), (1e6, 1e6, "ms")];
    let (_, size, unit) = units.into_iter().find(|unit| nanoseconds >= unit.0).unwrap_or((0.0, 1e3, "µs"));
    if nanoseconds == 0.0 { "0".into() } else { format!("{:.1} {unit}", nanoseconds / size) }
}

/// An amount of memory, in the unit that suits it.
pub fn human_bytes(bytes: f64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB")];
    let (size, unit) = units.into_iter().find(|unit| bytes >= unit.0).unwrap_or((1e3, "kB"));
    format!("{:.1} {unit}", bytes / size)
}

/// A row of `overhead` in two sentences: what it is, and what it leaves out.
pub fn describe_overhead(overhead: &Overhead) -> [String; 2] {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let Overhead { ratio, low, high, unseen, traced, budget, .. } = *overhead;
    let verdict = match budget {
        Some(_) if overhead.between_samples == "tracing" => ", so the budget cannot be met".to_owned(),
        Some(budget) if low > budget => format!(". The budget of {} is not met", percent(budget)),
        _ => String::new(),
    };
    let unseen = match overhead.between_samples.as_str() {
        "tracing" => format!("It cannot see tracing itself, which has to stay on between samples{verdict}"),
        "idle" if unseen > 0.0 => {
            format!("It cannot see the idle profiler between samples, for which {} is added{verdict}", percent(unseen))
        }
        "idle" => format!("It cannot see the idle profiler between samples, or the hooks that are always on{verdict}"),
        _ => format!("It cannot see the hooks that are always on, for which {} is added{verdict}", percent(unseen)),
    };
    let [ratio, low, high] = [ratio, low, high].map(percent);
    let measured = format!("Tracing {:.0}% of the time cost the job {ratio} ({low} to {high})", 100.0 * traced);
    [measured, format!("That compares traced steps with untraced ones. {unseen}")]
}

/// A row of `hangs` as a sentence.
pub fn describe_hang(rank: i32, hang: &Hang) -> String {
    let time = human_time(hang.duration_ns.unwrap_or(0) as f64);
    if hang.state != "silent" && hang.state != "idle" {
        return format!("rank {rank} has {} after {time} of silence", hang.state);
    }
    let kernel = match (hang.is_stuck, printable(&hang.name, 100)) {
        (true, name) => Some(format!("it is stuck in {name}")),
        (false, name) => (!name.is_empty()).then(|| format!("its last kernel was {name}")),
    };
    let collective = hang.collective.as_ref().map(|name| {
        let (sequence, place) = (hang.sequence.map(|it| format!(" {it}")), hang.communicator.as_ref());
        let which =
            format!("{name}{}{}", sequence.unwrap_or_default(), place.map_or(String::new(), |it| format!(" of {it}")));
        format!("{} {which}", if hang.is_in_collective { "it waits in" } else { "its last collective was" })
    });
    let ranges =
        hang.open_ranges.as_ref().map(|it| format!("it is inside {}", printable(&it.replace('\n', ", "), 300)));
    let verb = if hang.state == "idle" { "launched" } else { "finished" };
    let first = format!("rank {rank} has {verb} no work on the GPU for {time}");
    [Some(first), kernel, collective, ranges].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
