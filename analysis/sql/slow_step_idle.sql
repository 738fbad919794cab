-- The causes and lines that made the GPU wait longer in each slow step than in the steps around it.
WITH grown AS (
    SELECT slow_step, cause, file, line, function, sum(near.weight * (idle_ns + pageable_ns)) AS extra_ns
    FROM neighbours near JOIN idle_rows it ON near.step = it.step AND near.pid = it.pid AND near.run = it.run
        LEFT JOIN sites ON it.call_site = sites.call_site
    GROUP BY slow_step, cause, file, line, function
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY slow_step ORDER BY extra_ns DESC, cause, file, line) AS place FROM grown
)
SELECT slow_step AS step, cause, file, line, function, CAST(round(extra_ns) AS BIGINT) AS extra_ns
FROM ranked WHERE place <= 3 AND extra_ns > 0 ORDER BY slow_step, place
