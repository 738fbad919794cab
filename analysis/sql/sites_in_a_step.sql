-- The time of each call site in a step, by the same steps as time_in_a_step.
WITH bounds AS (
    SELECT ceil(coalesce(max(CASE WHEN sampled THEN step END), max(step)) / 10e0) AS first_step, max(step) AS last_step
    FROM steps WHERE duration_ns IS NOT NULL
),
steady AS (
    SELECT call_site, run, pid, CASE WHEN first_step IS NOT NULL THEN step END AS step, duration_ns
    FROM (
        SELECT call_site, run, pid, step, duration_ns FROM kernels
        UNION ALL
        SELECT call_site, run, pid, step, duration_ns FROM copies
    ) work CROSS JOIN bounds
    WHERE duration_ns IS NOT NULL AND (first_step IS NULL OR step BETWEEN first_step AND last_step)
)
SELECT call_site, sum(duration_ns) / max(steps) AS total_ns
FROM steady CROSS JOIN (SELECT count(*) * 1e0 AS steps FROM (SELECT DISTINCT run, pid, step FROM steady) each_step) stored
GROUP BY call_site
