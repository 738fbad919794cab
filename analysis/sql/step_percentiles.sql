-- Step time over all ranks. Steps are first counted by the microsecond, so that a long run takes little memory.
WITH counted AS (
    SELECT max(duration_ns) AS duration_ns, count(*) AS steps, min(duration_ns) AS min_ns, sum(duration_ns) AS total_ns
    FROM steps WHERE duration_ns IS NOT NULL
    GROUP BY duration_ns - duration_ns % 1000
),
ranked AS (
    SELECT *, 100.0 * sum(steps) OVER (ORDER BY duration_ns) / sum(steps) OVER () AS percent FROM counted
)
SELECT coalesce(sum(steps), 0) AS count, sum(total_ns) * 1e0 / sum(steps) AS mean_ns, min(min_ns) AS min_ns,
    min(CASE WHEN percent >= 50 THEN duration_ns END) AS p50_ns,
    min(CASE WHEN percent >= 90 THEN duration_ns END) AS p90_ns,
    min(CASE WHEN percent >= 99 THEN duration_ns END) AS p99_ns, max(duration_ns) AS max_ns
FROM ranked
