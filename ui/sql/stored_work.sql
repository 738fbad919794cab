-- The work of a selection, from the detail.
SELECT 'kernel' AS kind, name, call_site, count(*) AS calls, sum(duration_ns) AS total_ns
FROM kernels WHERE duration_ns IS NOT NULL GROUP BY name, call_site
UNION ALL
SELECT 'copy', name, call_site, count(*), sum(duration_ns) FROM copies WHERE duration_ns IS NOT NULL GROUP BY name, call_site
UNION ALL
SELECT 'range', name, NULL, count(*), sum(duration_ns) FROM markers WHERE NOT is_step AND duration_ns > 0 GROUP BY name
