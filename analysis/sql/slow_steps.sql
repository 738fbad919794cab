-- The slowest steps that took over 1.5 times the median, each on the rank where it took longest. First steps are left out.
-- An inference server's step is held against the median of its own kind and size.
WITH judged AS (
    SELECT run, pid, rank, step, steps.kind, start_ns, duration_ns, coalesce(alike.p50_ns, whole.p50_ns) AS median_ns, launches,
        busy_ns
    FROM step_classes alike RIGHT JOIN steps ON alike.kind = steps.kind
        AND alike.size = CAST(floor(2 * log2(coalesce(tokens, 0) + 5e-1)) AS BIGINT)
    CROSS JOIN step_percentiles whole
    WHERE step > 0 AND (steps.kind IS NOT NULL OR duration_ns > 1.5 * whole.p50_ns)
),
slow AS (
    SELECT *, row_number() OVER (PARTITION BY step ORDER BY duration_ns DESC, rank) AS place
    FROM judged WHERE duration_ns > 1.5 * median_ns
)
SELECT run, pid, rank, step, kind, start_ns, duration_ns, median_ns, launches, busy_ns
FROM slow WHERE place = 1
ORDER BY duration_ns DESC, step LIMIT 10
