-- The time that each process lost to each thing that is no step, between two steps or within one, and how often it comes.
WITH parts AS (
    SELECT run, pid, name, host_range, step, duration_ns, false AS is_in_step FROM phases WHERE name <> 'startup'
    UNION ALL
    SELECT run, pid, cause, NULL, step, sum(idle_ns + pageable_ns), true
    FROM idle_rows WHERE cause IN ('checkpoint', 'compile') AND step IS NOT NULL GROUP BY run, pid, cause, step
),
placed AS (
    SELECT parts.*, CASE WHEN step IS NULL THEN 'start' WHEN step > last_step OR (step = last_step AND NOT is_in_step) THEN 'end'
        WHEN is_in_step THEN 'step' ELSE 'between' END AS period
    FROM stepping JOIN parts ON stepping.run = parts.run AND stepping.pid = parts.pid
)
SELECT run, pid, name, host_range, period, sum(duration_ns) AS total_ns, count(CASE WHEN duration_ns >= 1000000 THEN 1 END) AS times,
    max(CASE WHEN duration_ns >= 1000000 THEN step END) - min(CASE WHEN duration_ns >= 1000000 THEN step END) AS over_steps
FROM placed GROUP BY run, pid, name, host_range, period
ORDER BY total_ns DESC, run, pid, name, host_range, period LIMIT 200000
