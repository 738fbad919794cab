-- site_times from the detail, for a run whose last aggregates are not written yet.
WITH weighed AS (
    SELECT call_site, weight, count(kernel) AS kernels, count(*) - count(kernel) AS copies, sum(duration_ns) AS total_ns,
        max(kernel) AS kernel
    FROM (
        SELECT call_site, weight, duration_ns, name AS kernel FROM kernels
        UNION ALL
        SELECT call_site, weight, duration_ns, NULL FROM copies
    ) work
    WHERE duration_ns IS NOT NULL GROUP BY call_site, weight
)
SELECT call_site, sum(kernels + coalesce(CAST(kernels * (weight * scale - 1) AS BIGINT), 0)) AS kernels,
    sum(copies + coalesce(CAST(copies * (weight * scale - 1) AS BIGINT), 0)) AS copies,
    sum(total_ns + coalesce(CAST(total_ns * (weight * scale - 1) AS BIGINT), 0)) AS total_ns, max(kernel) AS kernel
FROM (
    SELECT weighed.*, coalesce(step_scale, slice_scale) AS scale
    FROM step_scales RIGHT JOIN weighed ON step_weight = weight CROSS JOIN scaling
) with_scale GROUP BY call_site
