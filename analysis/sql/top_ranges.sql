-- The ranges with the most time on the host, with the time of the kernels that were launched directly in each.
-- Steps' own ranges are left out. PyTorch launches the backward pass from a thread that has no range open, so such a
-- thread's kernels of a step go to the range that another launching thread opened last, if it is open when they begin.
WITH ranges AS (
    SELECT run, pid, tid, name, kind, start_ns, duration_ns
    FROM markers WHERE kind IN ('range', 'span') AND NOT is_step AND duration_ns IS NOT NULL
),
unmarked AS (
    SELECT * FROM launched WHERE marker IS NULL AND step IS NOT NULL AND first_ns IS NOT NULL
),
launchers AS (
    SELECT DISTINCT run, pid, tid FROM launched
    WHERE marker IS NOT NULL AND pid IN (SELECT pid FROM unmarked)
),
events AS (
    SELECT ranges.run, ranges.pid, start_ns, name, start_ns + duration_ns AS end_ns, 0 AS kernel_ns
    FROM launchers it JOIN ranges ON it.run = ranges.run AND it.pid = ranges.pid AND it.tid = ranges.tid
    WHERE kind = 'range'
    UNION ALL
    SELECT run, pid, first_ns, NULL, NULL, kernel_ns FROM unmarked
),
after_a_range AS (
    SELECT start_ns, kernel_ns, lag(name) OVER in_time AS name, lag(end_ns) OVER in_time AS end_ns
    FROM events WINDOW in_time AS (PARTITION BY run, pid ORDER BY start_ns, end_ns DESC NULLS LAST)
),
parts AS (
    SELECT name, 1 AS calls, duration_ns AS host_ns, 0 AS kernel_ns FROM ranges
    UNION ALL
    SELECT marker, 0, 0, kernel_ns FROM launched WHERE marker IS NOT NULL
    UNION ALL
    SELECT name, 0, 0, kernel_ns FROM after_a_range WHERE start_ns < end_ns
)
SELECT name, sum(calls) AS calls, sum(host_ns) AS host_ns, sum(kernel_ns) AS kernel_ns
FROM parts
GROUP BY name HAVING sum(calls) > 0 ORDER BY host_ns DESC, name LIMIT 10
