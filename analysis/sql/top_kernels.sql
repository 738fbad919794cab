-- The kernels with the most time on the GPU, over all ranks.
WITH weighed AS (
    SELECT name, weight, count(*) AS calls, sum(duration_ns) AS total_ns, max(duration_ns) AS max_ns
    FROM kernels WHERE duration_ns IS NOT NULL GROUP BY name, weight
),
scaled AS (
    SELECT name, sum(calls + coalesce(CAST(calls * (weight * scale - 1) AS BIGINT), 0)) AS calls, max(max_ns) AS max_ns,
        sum(total_ns + coalesce(CAST(total_ns * (weight * scale - 1) AS BIGINT), 0)) AS total_ns
    FROM (
        SELECT weighed.*, coalesce(step_scale, slice_scale) AS scale
        FROM step_scales RIGHT JOIN weighed ON step_weight = weight CROSS JOIN scaling
    ) with_scale GROUP BY name
)
SELECT name, calls, total_ns, max_ns, total_ns * 1e0 / nullif(sum(total_ns) OVER (), 0) AS share
FROM scaled ORDER BY total_ns DESC, name LIMIT 20
