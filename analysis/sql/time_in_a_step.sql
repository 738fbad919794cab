-- The time of each kernel, copy and range in a step, by the steps whose detail is stored. The first tenth of the steps
-- up to the last traced one warms up, and is left out. A job with no steps counts as one.
WITH bounds AS (
    SELECT ceil(coalesce(max(CASE WHEN sampled THEN step END), max(step)) / 10e0) AS first_step, max(step) AS last_step
    FROM steps WHERE duration_ns IS NOT NULL
),
spans AS (
    SELECT 'kernel' AS kind, name, run, pid, step, duration_ns FROM kernels
    UNION ALL
    SELECT 'copy', name, run, pid, step, duration_ns FROM copies
    UNION ALL
    SELECT 'range', name, run, pid, step, duration_ns FROM markers WHERE kind IN ('range', 'span') AND NOT is_step
),
steady AS (
    SELECT kind, name, run, pid, CASE WHEN first_step IS NOT NULL THEN step END AS step, duration_ns
    FROM spans CROSS JOIN bounds
    WHERE duration_ns IS NOT NULL AND (first_step IS NULL OR step BETWEEN first_step AND last_step)
),
stored AS (
    SELECT count(*) * 1e0 AS steps, sum(has_work) * 1e0 AS traced_steps
    FROM (SELECT max(CASE WHEN kind = 'range' THEN 0 ELSE 1 END) AS has_work FROM steady GROUP BY run, pid, step) each_step
),
-- The light preset has all steps' ranges, and the work of a few.
divided AS (
    SELECT steady.*, CASE WHEN kind = 'range' THEN steps ELSE traced_steps END AS steps FROM steady CROSS JOIN stored
)
SELECT kind, name, count(*) / max(steps) AS calls, sum(duration_ns) / max(steps) AS total_ns
FROM divided
GROUP BY kind, name ORDER BY total_ns DESC, name LIMIT 20000
