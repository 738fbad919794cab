-- All idle time by cause and line, over all ranks. That of start-up and of first steps is apart, where gputap saw the job
-- start. Past the first 40 lines, each cause has one more row with no line.
WITH each_line AS (
    SELECT cause, file, line, function, sum(CASE WHEN period = 'start' AND has_startup THEN 0 ELSE idle_ns END) AS idle_ns,
        sum(CASE WHEN period = 'start' AND has_startup THEN idle_ns ELSE 0 END) AS startup_idle_ns
    FROM idle_totals WHERE idle_ns > 0 GROUP BY cause, file, line, function
),
ranked AS (
    SELECT *, row_number() OVER (ORDER BY idle_ns DESC, startup_idle_ns DESC, cause, file, line, function) <= 40 AS is_shown,
        sum(idle_ns) OVER () AS all_ns
    FROM each_line
)
SELECT cause, CASE WHEN is_shown THEN file END AS file, CASE WHEN is_shown THEN line END AS line,
    CASE WHEN is_shown THEN function END AS function, sum(idle_ns) AS idle_ns, sum(idle_ns) * 1e0 / nullif(max(all_ns), 0) AS share,
    sum(startup_idle_ns) AS startup_idle_ns
FROM ranked GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 7 DESC, 1, 2, 3, 4
