-- How much there is of the job, and how far it reaches.
WITH parts AS (
    SELECT count(duration_ns) AS kernels, count(unfinished) AS unfinished, 0 AS counted, 0 AS sampled,
        min(start_ns) AS first_ns, max(start_ns) AS last_ns
    FROM kernels
    UNION ALL
    SELECT 0, 0, sum(calls), count(sampled), NULL, NULL FROM kernel_stats
    UNION ALL
    SELECT 0, 0, 0, 0, min(start_ns), max(start_ns) FROM steps
    UNION ALL
    SELECT 0, 0, 0, 0, min(start_ns), max(start_ns) FROM markers
)
SELECT sum(kernels) AS kernels, sum(unfinished) AS unfinished_kernels, sum(counted) AS kernels_in_stats,
    sum(sampled) > 0 AS is_sampled, min(first_ns) AS first_ns, max(last_ns) AS last_ns
FROM parts
