-- The ranges with the most time on the host, with the time of the kernels that were launched directly in each.
-- Steps' own ranges are left out.
WITH parts AS (
    SELECT name, 1 AS calls, duration_ns AS host_ns, 0 AS kernel_ns
    FROM markers WHERE kind IN ('range', 'span') AND NOT is_step AND duration_ns IS NOT NULL
    UNION ALL
    SELECT marker, 0, 0, duration_ns FROM kernels WHERE marker IS NOT NULL
)
SELECT name, sum(calls) AS calls, sum(host_ns) AS host_ns, sum(kernel_ns) AS kernel_ns
FROM parts
GROUP BY name HAVING sum(calls) > 0 ORDER BY host_ns DESC, name LIMIT 10
