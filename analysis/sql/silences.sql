-- Each time that a process went silent, with when that was noticed, and when it came back or exited. The latest are first.
WITH each_one AS (
    SELECT run, pid, rank, start_ns, max(CASE WHEN state IN ('silent', 'idle') THEN start_ns + duration_ns END) AS noticed_ns,
        max(CASE WHEN state NOT IN ('silent', 'idle') THEN start_ns + duration_ns END) AS back_ns,
        count(CASE WHEN state = 'resumed' THEN 1 END) > 0 AS has_resumed, count(CASE WHEN state = 'idle' THEN 1 END) > 0 AS is_idle,
        name, is_stuck, collective, communicator, sequence, peer, is_in_collective, open_ranges, max(stack) AS stack
    FROM hangs
    GROUP BY run, pid, rank, start_ns, name, is_stuck, collective, communicator, sequence, peer, is_in_collective,
        open_ranges
    ORDER BY start_ns DESC, rank LIMIT 50000
),
-- Between samples no kernel says where a rank is. If it has called more than another silent rank, it waits in the first
-- operation that the other has not called.
untraced AS (
    SELECT * FROM each_one WHERE name = '' AND NOT is_in_collective AND peer IS NULL
),
behind AS (
    SELECT communicator, sequence, min(start_ns) AS start_ns, max(coalesce(back_ns, 9223372036854775807)) AS back_ns
    FROM untraced GROUP BY communicator, sequence
),
ahead AS (
    SELECT run, pid, it.start_ns, min(behind.sequence) + 1 AS awaited
    FROM untraced it JOIN behind ON it.communicator = behind.communicator
    WHERE behind.sequence < it.sequence AND noticed_ns BETWEEN behind.start_ns AND behind.back_ns
    GROUP BY run, pid, it.start_ns
)
SELECT rank, it.start_ns, noticed_ns, back_ns, has_resumed, is_idle, name, is_stuck,
    CASE WHEN awaited IS NULL THEN collective ELSE 'collective' END AS collective, communicator,
    coalesce(awaited, sequence) AS sequence, peer, is_in_collective OR awaited IS NOT NULL AS is_in_collective, open_ranges,
    stack
FROM each_one it LEFT JOIN ahead ON it.run = ahead.run AND it.pid = ahead.pid AND it.start_ns = ahead.start_ns
ORDER BY it.start_ns DESC, rank
