//! The files of `sql/`. One may read those before it as tables.

macro_rules! analyses {
    ($($name:ident)*) => { &[$((stringify!($name), include_str!(concat!("../sql/", stringify!($name), ".sql"))),)*] };
}

const ALL: &[(&str, &str)] = analyses! {
    extent processes_by_end gpus lost pauses
    step_percentiles step_times step_kinds step_classes slow_steps
    neighbours stored_neighbours stored_slow_steps slow_step_causes
    scaling step_scales highest_overhead stepping gpu_totals ranks each_gpu typical_step
    top_kernels top_kernel_stats top_ranges
    site_extent sites site_times stored_site_times peaks site_totals attribution
    top_lines top_model_lines line_parts top_operators matrix_products stack_times
    steady_gpus idle_gaps idle_rows idle_totals idle_causes dearest_causes slow_step_idle
    interruptions lives memory_bins failed_allocations
    pageable_copies throttling counter_means hot_lines stalls
    members waits blame waited_for standouts late_ranks late_causes late_idle bandwidth ranks_seen silences hang_members
    step_bins time_in_a_step stats_in_a_step sites_in_a_step site_stats_in_a_step lines_in_a_step
};

pub(crate) fn sql(name: &str) -> Option<&'static str> {
    ALL.iter().find(|known| known.0 == name).map(|known| known.1)
}

/// Those that an analysis reads, directly or not, each after its own.
pub(crate) fn inputs(name: &str) -> Vec<(&'static str, &'static str)> {
    let (mut readers, mut found) = (Vec::from_iter(sql(name)), Vec::new());
    for &(other, text) in ALL.iter().rev().skip_while(|known| known.0 != name).skip(1) {
        let reads = |reader: &&str| {
            let code = reader.lines().filter(|line| !line.starts_with("--"));
            let words: Vec<_> = code.flat_map(|line| line.split([' ', ')'])).collect();
            words.windows(2).any(|pair| ["FROM", "JOIN"].contains(&pair[0]) && pair[1] == other)
        };
        if readers.iter().any(reads) {
            readers.push(text);
            found.insert(0, (other, text));
        }
    }
    found
}

/// Each one's name, and the first sentence of its comment.
pub fn listed() -> impl Iterator<Item = (&'static str, String)> {
    ALL.iter().map(|&(name, text)| {
        let comment = text.lines().map_while(|line| line.strip_prefix("-- ")).collect::<Vec<_>>().join(" ");
        (name, comment.split(". ").next().unwrap_or_default().trim_end_matches('.').to_owned())
    })
}

/// An analysis as one statement that needs only the tables.
pub fn whole_sql(name: &str) -> Option<String> {
    let (own, inputs) = (sql(name)?, inputs(name));
    if inputs.is_empty() {
        return Some(own.to_owned());
    }
    let named: Vec<_> = inputs.iter().map(|(name, text)| format!("{name} AS (\n{text})")).collect();
    let (comment, code) = own.split_at(own.lines().take_while(|it| it.starts_with("--")).map(|it| it.len() + 1).sum());
    let rest = code.strip_prefix("WITH ").map_or(format!("\n{code}"), |rest| format!(",\n{rest}"));
    Some(format!("{comment}WITH {}{rest}", named.join(",\n")))
}
