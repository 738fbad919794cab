-- The steps that `diff` compares: all but the first tenth, which warms up, in ten blocks that follow each other.
WITH bounds AS (
    SELECT ceil(max(step) / 10e0) AS first_step, max(step) AS last_step FROM steps WHERE duration_ns IS NOT NULL
)
SELECT floor((step - first_step) * 10 / (last_step - first_step + 1)) AS block, min(step) AS first_step,
    max(step) AS last_step, count(*) AS steps, avg(duration_ns) AS mean_ns, avg(busy_ns) AS busy_ns
FROM steps CROSS JOIN bounds
WHERE duration_ns IS NOT NULL AND step >= first_step
GROUP BY 1 ORDER BY block
