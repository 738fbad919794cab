-- The cause and the line at which each late rank's GPU waited most, beyond the mean of the other ranks.
WITH each_line AS (
    SELECT rank, cause, coalesce(file, '') AS file, coalesce(line, 0) AS line, max(function) AS function, sum(idle_ns + pageable_ns) AS idle_ns
    FROM idle_totals WHERE period = 'steady' GROUP BY 1, 2, 3, 4
),
compared AS (
    SELECT *, idle_ns - (sum(idle_ns) OVER (PARTITION BY cause, file, line) - idle_ns) * 1e0 / greatest(ranks - 1, 1) AS extra_ns
    FROM each_line CROSS JOIN (SELECT count(DISTINCT rank) AS ranks FROM each_line) counted
),
ranked AS (
    SELECT compared.*, row_number() OVER (PARTITION BY compared.rank ORDER BY extra_ns DESC, cause, file, line) AS place
    FROM standouts JOIN compared ON standouts.rank = compared.rank
)
SELECT rank, cause, nullif(file, '') AS file, nullif(line, 0) AS line, function, CAST(round(extra_ns) AS BIGINT) AS extra_ns
FROM ranked WHERE place = 1 ORDER BY rank
