-- Pauses, hangs and losses. A loss has only the time at which it was noticed, so it gets the second on each side of that.
WITH marks AS (
    SELECT rank, kind, start_ns, lead(start_ns) OVER (PARTITION BY run, pid ORDER BY start_ns) AS end_ns, run, pid
    FROM markers WHERE kind IN ('pause', 'resume')
),
ends AS (
    SELECT run, pid, max(start_ns + duration_ns) AS end_ns FROM processes GROUP BY run, pid
)
SELECT rank, start_ns, coalesce(marks.end_ns, ends.end_ns) AS end_ns, 'pause' AS kind, 'The capture was paused' AS text
FROM ends RIGHT JOIN marks ON ends.run = marks.run AND ends.pid = marks.pid WHERE kind = 'pause'
UNION ALL
SELECT rank, start_ns, max(start_ns + duration_ns), 'hang', 'The rank finished no work'
FROM hangs GROUP BY rank, start_ns HAVING bool_or(state = 'silent')
UNION ALL
SELECT rank, time_ns - 1000000000, time_ns + 1000000000, 'loss',
    concat('Lost near here: ', count, ' of ', coalesce(table_name, 'any table'), ' (', reason, ')')
FROM losses WHERE coalesce(missing_here, sink IS NULL OR sink LIKE 'parquet%')
ORDER BY start_ns LIMIT 100000
