-- The step, or the second between steps, in which the GPU waited longest for some causes. Start-up is left out.
WITH worst AS (
    SELECT start_ns, step, sum(idle_ns + pageable_ns) AS lost_ns FROM idle_stats
    WHERE cause IN ($causes) AND $at_line AND start_ns >= (SELECT coalesce(min(start_ns), 0) FROM steps WHERE step > 0)
    GROUP BY start_ns, step ORDER BY lost_ns DESC, start_ns LIMIT 1
)
SELECT worst.start_ns, coalesce(duration_ns, 1000000000) AS duration_ns
FROM worst LEFT JOIN steps ON worst.step = steps.step ORDER BY abs(steps.start_ns - worst.start_ns) LIMIT 1
