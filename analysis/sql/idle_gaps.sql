-- The longest idle gaps of a GPU, with the shortest range and the shortest call on the host that cover most of each.
-- Gaps before and in a process's first step are its start, and are left out where there are later steps.
WITH gaps AS (
    SELECT rank, pid, step, gap_end_ns - idle_ns AS start_ns, idle_ns
    FROM timeline
    WHERE gap_end_ns IS NOT NULL AND (step > 0 OR (SELECT coalesce(max(step), 0) FROM timeline) = 0)
    ORDER BY idle_ns DESC, start_ns LIMIT 10
),
host AS (
    SELECT rank, pid, 'range' AS kind, name, start_ns, duration_ns FROM markers WHERE duration_ns >= 500000
    UNION ALL
    SELECT rank, pid, 'call', name, start_ns, duration_ns FROM api_calls WHERE duration_ns >= 500000
),
covering AS (
    SELECT gaps.rank, gaps.start_ns, kind, name,
        row_number() OVER (PARTITION BY gaps.rank, gaps.start_ns, kind ORDER BY duration_ns, name) AS place
    FROM gaps JOIN host ON gaps.rank = host.rank AND gaps.pid = host.pid
    WHERE least(gaps.start_ns + idle_ns, host.start_ns + duration_ns) - greatest(gaps.start_ns, host.start_ns)
        >= idle_ns / 2
)
SELECT gaps.rank, step, gaps.start_ns, idle_ns, max(CASE WHEN kind = 'range' THEN name END) AS host_range,
    max(CASE WHEN kind = 'call' THEN name END) AS host_call
FROM gaps LEFT JOIN covering ON gaps.rank = covering.rank AND gaps.start_ns = covering.start_ns AND place = 1
GROUP BY gaps.rank, step, gaps.start_ns, idle_ns ORDER BY idle_ns DESC, gaps.start_ns
