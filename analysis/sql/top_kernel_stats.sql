-- The kernels with the most time on the GPU, from the aggregates. Those are quick to read, and whole where detail was dropped.
WITH scaled AS (
    SELECT name, sum(calls + coalesce(CAST(calls * (weight * scale - 1) AS BIGINT), 0)) AS calls, max(max_ns) AS max_ns,
        sum(total_ns + coalesce(CAST(total_ns * (weight * scale - 1) AS BIGINT), 0)) AS total_ns
    FROM (
        SELECT kernel_stats.*, coalesce(step_scale, slice_scale) AS scale
        FROM step_scales RIGHT JOIN kernel_stats ON step_weight = weight CROSS JOIN scaling
    ) with_scale GROUP BY name
)
SELECT name, calls, total_ns, max_ns, total_ns * 1e0 / nullif(sum(total_ns) OVER (), 0) AS share
FROM scaled ORDER BY total_ns DESC, name LIMIT 20
