-- The rows of idle_stats. A process that has none gets them from gpu_time, which knows only short gaps and pageable copies.
WITH explained AS (
    SELECT DISTINCT run, pid FROM idle_stats
),
others AS (
    SELECT it.run, it.pid, rank, start_ns, step, coalesce(process_idle_ns, idle_ns) AS idle_ns,
        least(coalesce(short_gaps_ns, 0), coalesce(process_idle_ns, idle_ns)) AS short_ns, pageable_ns, pageable_bytes, weight
    FROM explained RIGHT JOIN gpu_time it ON explained.run = it.run AND explained.pid = it.pid WHERE explained.pid IS NULL
)
SELECT run, pid, rank, start_ns, step, cause, call_site, host_range, idle_ns, new_shapes_ns, pageable_ns, pageable_bytes, calls, host_ns, weight
FROM idle_stats
UNION ALL
SELECT run, pid, rank, start_ns, step, 'launch_overhead', NULL, NULL, short_ns, 0, 0, 0, 0, 0, weight FROM others WHERE short_ns > 0
UNION ALL
SELECT run, pid, rank, start_ns, step, 'unknown', NULL, NULL, idle_ns - short_ns, 0, 0, 0, 0, 0, weight FROM others WHERE idle_ns > short_ns
UNION ALL
SELECT run, pid, rank, start_ns, step, 'synchronize', NULL, NULL, 0, 0, pageable_ns, pageable_bytes, 0, 0, weight FROM others WHERE pageable_ns > 0
