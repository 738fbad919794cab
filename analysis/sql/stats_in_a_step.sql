-- The kernels' part of time_in_a_step, from the aggregates. Those know no steps, so the warm-up is in it.
SELECT 'kernel' AS kind, name, sum(calls) / max(steps) AS calls, sum(total_ns) / max(steps) AS total_ns
FROM kernel_stats
    CROSS JOIN (SELECT greatest(count(duration_ns), 1) * 1e0 AS steps FROM steps WHERE coalesce(sampled, true)) traced
GROUP BY name ORDER BY total_ns DESC, name LIMIT 20000
