-- The work of each call site, from the aggregates.
SELECT call_site, sum(kernels + coalesce(CAST(kernels * (weight * scale - 1) AS BIGINT), 0)) AS kernels,
    sum(copies + coalesce(CAST(copies * (weight * scale - 1) AS BIGINT), 0)) AS copies,
    sum(total_ns + coalesce(CAST(total_ns * (weight * scale - 1) AS BIGINT), 0)) AS total_ns, max(kernel) AS kernel
FROM (
    SELECT call_site_stats.*, coalesce(step_scale, slice_scale) AS scale
    FROM step_scales RIGHT JOIN call_site_stats ON step_weight = weight CROSS JOIN scaling
) with_scale GROUP BY call_site
