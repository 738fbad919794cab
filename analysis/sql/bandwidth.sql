-- Bus bandwidth by communicator, operation and size, as nccl-tests defines it. An operation's time is its shortest kernel,
-- which has the least waiting. Those that share a kernel are left out.
WITH operations AS (
    SELECT it.communicator, name, max(size) AS size, max(bytes) AS bytes, min(duration_ns) AS duration_ns
    FROM members JOIN collectives it ON members.communicator = it.communicator AND members.rank = it.rank
    WHERE duration_ns > 0 AND bytes > 0 AND sequence IS NOT NULL AND coalesce(together, 1) = 1
    GROUP BY it.communicator, name, sequence, peer
)
SELECT communicator, name, size, bytes, count(*) AS calls, avg(duration_ns) AS mean_ns,
    1e9 * bytes / avg(duration_ns) * CASE
        WHEN name = 'all_reduce' THEN 2e0 * (size - 1) / size
        WHEN name IN ('all_gather', 'reduce_scatter', 'all_to_all', 'gather', 'scatter') THEN size - 1
        ELSE 1
    END AS bus_bytes_per_second
FROM operations
GROUP BY communicator, name, size, bytes ORDER BY sum(duration_ns) DESC, communicator, name, bytes LIMIT 20
