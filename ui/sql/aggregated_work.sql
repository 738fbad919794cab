-- The work of a selection, from the aggregates whose windows begin in it.
SELECT 'kernel' AS kind, name, CAST(NULL AS BIGINT) AS call_site, sum(calls) AS calls, sum(total_ns) AS total_ns
FROM kernel_stats GROUP BY name
UNION ALL
SELECT 'site', NULL, call_site, sum(kernels + copies), sum(total_ns) FROM call_site_stats GROUP BY call_site
UNION ALL
SELECT 'range', name, NULL, sum(calls), sum(host_ns) FROM range_stats GROUP BY name
