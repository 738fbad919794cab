-- The steady rows of idle_totals, for each cause from the process that loses the largest share of its time to it. The
-- other ranks wait for that one. Operators and Python are taken together with what is unknown.
WITH worked AS (
    SELECT run, pid, sum(process_compute_ns + process_exposed_comm_ns + process_exposed_copy_ns + process_idle_ns) AS worked_ns
    FROM gpu_totals GROUP BY run, pid
),
steady AS (
    SELECT it.*, coalesce(wall_ns, worked_ns) AS wall_ns, coalesce(steps, 0) AS steps, worked_ns IS NOT NULL AS has_work,
        CASE WHEN cause IN ('operator', 'python') THEN 'unknown' ELSE cause END AS kind
    FROM idle_totals it LEFT JOIN stepping ON it.run = stepping.run AND it.pid = stepping.pid
        LEFT JOIN worked ON it.run = worked.run AND it.pid = worked.pid
    WHERE period = 'steady'
),
-- An attempt that was cut short says less than one that ran.
shares AS (
    SELECT run, pid, rank, kind, sum(idle_ns + pageable_ns) * 1e0 / max(wall_ns) AS share,
        max(wall_ns) >= 0.25 * max(max(wall_ns)) OVER () AS is_long
    FROM steady WHERE wall_ns > 0 GROUP BY run, pid, rank, kind
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY kind ORDER BY share DESC, rank, run, pid) AS place FROM shares WHERE is_long
)
SELECT it.run, it.pid, it.rank, wall_ns, steps, has_work, cause, file, line, function, host_range, operator, idle_ns, between_steps_ns,
    new_shapes_ns, pageable_ns, pageable_bytes, calls, host_ns, stalls
FROM ranked JOIN steady it ON ranked.run = it.run AND ranked.pid = it.pid AND ranked.kind = it.kind
WHERE place = 1 ORDER BY idle_ns + pageable_ns + host_ns DESC, it.run, it.pid, cause, file, line, function, operator, host_range LIMIT 20000
