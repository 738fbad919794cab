-- The ranges with the most time on the host, with the time of the kernels that were launched directly in each.
SELECT name, sum(calls) AS calls, sum(host_ns) AS host_ns,
    sum(kernel_ns + coalesce(CAST(kernel_ns * (scale - 1) AS BIGINT), 0)) AS kernel_ns
FROM range_stats CROSS JOIN scaling
GROUP BY name HAVING sum(calls) > 0 ORDER BY host_ns DESC, name LIMIT 10
