-- The slowest steps that took over 1.5 times the median, each on the rank where it took longest. First steps are left out.
WITH slow AS (
    SELECT run, pid, rank, step, start_ns, duration_ns, p50_ns AS median_ns, launches, busy_ns,
        row_number() OVER (PARTITION BY step ORDER BY duration_ns DESC, rank) AS place
    FROM steps CROSS JOIN step_percentiles
    WHERE step > 0 AND duration_ns > 1.5 * p50_ns
)
SELECT run, pid, rank, step, start_ns, duration_ns, median_ns, launches, busy_ns
FROM slow WHERE place = 1
ORDER BY duration_ns DESC, step LIMIT 10
