-- Each process's idle time by cause and line, in the periods `start`, `steady` and `end`. Where no process has steps, all is
-- steady. Where some have, those that have none are helpers, and all their time is `start`.
-- A stall is a millisecond at one line in one step. Past 200,000 steps on all ranks, it is one at one call site, which needs no
-- group for each step.
WITH placed AS (
    SELECT it.*, began_ns IS NOT NULL OR (stepping.pid IS NULL AND stepped.processes > 0) AS has_startup,
        CASE WHEN stepping.pid IS NULL THEN CASE WHEN stepped.processes > 0 THEN 'start' ELSE 'steady' END
            WHEN step > last_step OR (step IS NULL AND start_ns >= end_ns) THEN 'end'
            WHEN step >= warm_step OR start_ns >= warm_ns THEN 'steady' ELSE 'start' END AS period,
        CASE WHEN step IS NULL AND stepping.pid IS NOT NULL THEN idle_ns ELSE 0 END AS between_steps_ns,
        CASE WHEN coalesce(stepped.steps, 0) <= 200000 THEN start_ns END AS window_ns
    FROM stepping RIGHT JOIN idle_rows it ON stepping.run = it.run AND stepping.pid = it.pid
        CROSS JOIN (SELECT count(*) AS processes, sum(all_steps) AS steps FROM stepping) stepped
),
windows AS (
    SELECT run, pid, rank, period, has_startup, cause, file, line, function, host_range,
        CASE WHEN cause = 'operator' THEN operator END AS operator, weight, sum(idle_ns) AS idle_ns, sum(between_steps_ns) AS between_steps_ns,
        sum(new_shapes_ns) AS new_shapes_ns, sum(pageable_ns) AS pageable_ns, sum(pageable_bytes) AS pageable_bytes,
        sum(calls) AS calls, sum(host_ns) AS host_ns,
        CASE WHEN window_ns IS NULL THEN count(CASE WHEN idle_ns + pageable_ns >= 1000000 THEN 1 END)
            WHEN sum(idle_ns + pageable_ns) >= 1000000 THEN 1 ELSE 0 END AS stalls
    FROM sites RIGHT JOIN placed ON sites.call_site = placed.call_site
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, window_ns
)
SELECT run, pid, rank, period, has_startup, cause, file, line, function, host_range, operator,
    sum(idle_ns + coalesce(CAST(idle_ns * (weight * scale - 1) AS BIGINT), 0)) AS idle_ns,
    sum(between_steps_ns + coalesce(CAST(between_steps_ns * (weight * scale - 1) AS BIGINT), 0)) AS between_steps_ns,
    sum(new_shapes_ns + coalesce(CAST(new_shapes_ns * (weight * scale - 1) AS BIGINT), 0)) AS new_shapes_ns,
    sum(pageable_ns + coalesce(CAST(pageable_ns * (weight * scale - 1) AS BIGINT), 0)) AS pageable_ns,
    sum(pageable_bytes + coalesce(CAST(pageable_bytes * (weight * scale - 1) AS BIGINT), 0)) AS pageable_bytes,
    sum(calls + coalesce(CAST(calls * (weight * scale - 1) AS BIGINT), 0)) AS calls,
    sum(host_ns + coalesce(CAST(host_ns * (weight * scale - 1) AS BIGINT), 0)) AS host_ns,
    sum(stalls * coalesce(weight * scale, 1)) AS stalls
FROM (
    SELECT windows.*, coalesce(step_scale, slice_scale) AS scale
    FROM step_scales RIGHT JOIN windows ON step_weight = weight CROSS JOIN scaling
) with_scale GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
