-- Step time over the run, in at most 240 equal stretches of time. Each process's first step warms up, and is left out.
WITH warm AS (
    SELECT step, start_ns, duration_ns FROM steps WHERE duration_ns IS NOT NULL AND step > 0
),
span AS (
    SELECT min(start_ns) AS first_ns, max(start_ns) - min(start_ns) + 1 AS length_ns FROM warm
)
SELECT min(start_ns) AS start_ns, min(step) AS first_step, max(step) AS last_step, count(*) AS steps,
    min(duration_ns) AS min_ns, avg(duration_ns) AS mean_ns, max(duration_ns) AS max_ns
FROM warm CROSS JOIN span
GROUP BY floor((start_ns - first_ns) * 240e0 / length_ns) ORDER BY start_ns
