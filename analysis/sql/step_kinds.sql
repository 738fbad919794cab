-- The step time of an inference server for each kind of step, such as prefill and decode.
WITH counted AS (
    SELECT kind, max(duration_ns) AS duration_ns, count(*) AS steps, sum(duration_ns) AS total_ns, sum(tokens) AS tokens
    FROM steps WHERE kind IS NOT NULL AND duration_ns IS NOT NULL
    GROUP BY kind, duration_ns - duration_ns % 1000
),
ranked AS (
    SELECT *, 1e2 * sum(steps) OVER (PARTITION BY kind ORDER BY duration_ns) / sum(steps) OVER (PARTITION BY kind) AS percent
    FROM counted
)
SELECT kind, sum(steps) AS count, sum(total_ns) AS total_ns, sum(tokens) AS tokens,
    min(CASE WHEN percent >= 50 THEN duration_ns END) AS p50_ns, min(CASE WHEN percent >= 90 THEN duration_ns END) AS p90_ns,
    min(CASE WHEN percent >= 99 THEN duration_ns END) AS p99_ns, max(duration_ns) AS max_ns
FROM ranked GROUP BY kind ORDER BY 3 DESC, kind
