-- The median time of an inference server's steps, by their kind and size. A size is half a power of two of tokens wide.
WITH counted AS (
    SELECT kind, CAST(floor(2 * log2(coalesce(tokens, 0) + 5e-1)) AS BIGINT) AS size, max(duration_ns) AS duration_ns,
        count(*) AS steps
    FROM steps WHERE kind IS NOT NULL AND duration_ns IS NOT NULL
    GROUP BY 1, 2, duration_ns - duration_ns % 1000
),
ranked AS (
    SELECT *, 2 * sum(steps) OVER (PARTITION BY kind, size ORDER BY duration_ns) >= sum(steps) OVER (PARTITION BY kind, size)
        AS is_upper
    FROM counted
)
SELECT kind, size, min(duration_ns) AS p50_ns FROM ranked WHERE is_upper GROUP BY kind, size
