-- Each time that a process went silent, with when that was noticed, and when it came back or exited. The latest are first.
SELECT rank, start_ns, max(CASE WHEN state = 'silent' THEN start_ns + duration_ns END) AS noticed_ns,
    max(CASE WHEN state <> 'silent' THEN start_ns + duration_ns END) AS back_ns,
    count(CASE WHEN state = 'resumed' THEN 1 END) > 0 AS has_resumed,
    name, is_stuck, collective, communicator, sequence, peer, is_in_collective, open_ranges
FROM hangs
GROUP BY run, pid, rank, start_ns, name, is_stuck, collective, communicator, sequence, peer, is_in_collective, open_ranges
ORDER BY start_ns DESC, rank LIMIT 50000
