-- When each process that made steps began and ended, and by how much its first step and its slow ones were too long. Only
-- time in which the GPU did not compute is a stall, so a step with a larger batch is none. Checkpoints and compiles are left out.
WITH unusual AS (
    SELECT run, pid, step, duration_ns - p50_ns AS extra_ns
    FROM steps CROSS JOIN step_percentiles WHERE duration_ns > CASE WHEN step = 0 THEN 1 ELSE 1.5 END * p50_ns
),
computed AS (
    SELECT it.run, it.pid, it.step, max(compute_ns) AS compute_ns
    FROM unusual JOIN gpu_time it ON unusual.step = it.step AND unusual.pid = it.pid AND unusual.run = it.run GROUP BY 1, 2, 3
),
named AS (
    SELECT it.run, it.pid, it.step, sum(idle_ns + pageable_ns) AS named_ns
    FROM unusual JOIN idle_rows it ON unusual.step = it.step AND unusual.pid = it.pid AND unusual.run = it.run
    WHERE cause IN ('checkpoint', 'compile') GROUP BY 1, 2, 3
),
excess AS (
    SELECT it.run, it.pid, sum(CASE WHEN it.step = 0 THEN greatest(extra_ns - coalesce(named_ns, 0), 0) ELSE 0 END) AS warm_up_ns,
        sum(CASE WHEN it.step = 0 THEN 0
            ELSE greatest(extra_ns - coalesce(named_ns, 0) - greatest(coalesce(computed.compute_ns - usual.compute_ns, 0), 0), 0) END) AS stall_ns
    FROM unusual it CROSS JOIN typical_step usual
        LEFT JOIN computed ON it.step = computed.step AND it.pid = computed.pid AND it.run = computed.run
        LEFT JOIN named ON it.step = named.step AND it.pid = named.pid AND it.run = named.run
    GROUP BY it.run, it.pid
),
last_seen AS (
    SELECT run, pid, max(seen_ns) AS seen_ns FROM (
        SELECT run, pid, start_ns + duration_ns AS seen_ns FROM processes
        UNION ALL SELECT run, pid, start_ns + duration_ns FROM hangs
        UNION ALL SELECT run, pid, time_ns FROM metrics
    ) signs GROUP BY run, pid
)
SELECT it.run, it.pid, rank, began_ns, first_ns, end_ns, greatest(coalesce(seen_ns, end_ns), end_ns) AS seen_ns, all_steps_ns,
    last_step - first_step + 1 - all_steps AS missing_steps, warm_up_ns, stall_ns
FROM stepping it LEFT JOIN excess ON it.run = excess.run AND it.pid = excess.pid
    LEFT JOIN last_seen ON it.run = last_seen.run AND it.pid = last_seen.pid
ORDER BY rank, first_ns, it.run, it.pid
