-- How often the capture was paused, and for how long, on the process with the most of each.
WITH marks AS (
    SELECT run, pid, kind, lead(start_ns) OVER (PARTITION BY run, pid ORDER BY start_ns) - start_ns AS length_ns
    FROM markers WHERE kind IN ('pause', 'resume')
),
each_process AS (
    SELECT count(*) AS pauses, sum(length_ns) AS paused_ns FROM marks WHERE kind = 'pause' GROUP BY run, pid
)
SELECT coalesce(max(pauses), 0) AS count, coalesce(max(paused_ns), 0) AS paused_ns FROM each_process
