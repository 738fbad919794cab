-- The kernels with the most time on the GPU, over all ranks.
SELECT name, count(*) AS calls, sum(duration_ns) AS total_ns, max(duration_ns) AS max_ns,
    sum(duration_ns) * 1e0 / nullif(sum(sum(duration_ns)) OVER (), 0) AS share
FROM kernels WHERE duration_ns IS NOT NULL
GROUP BY name ORDER BY total_ns DESC, name LIMIT 20
