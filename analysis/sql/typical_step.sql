-- The median step's time on the GPU, over all ranks. With no steps, each process counts as one.
-- Short gaps are those under a millisecond, as between launches; in long ones the host was doing something else.
WITH each_step AS (
    SELECT sum(pieces) AS pieces, sum(compute_ns + exposed_comm_ns + exposed_copy_ns) AS busy_ns,
        sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns, sum(exposed_copy_ns) AS exposed_copy_ns,
        sum(CASE WHEN gap_end_ns IS NULL THEN idle_ns ELSE 0 END) AS short_gaps_ns,
        sum(CASE WHEN gap_end_ns IS NULL THEN 0 ELSE idle_ns END) AS long_gaps_ns
    FROM timeline
    WHERE step > 0 OR (SELECT coalesce(max(step), 0) FROM timeline) = 0
    GROUP BY rank, pid, step
)
SELECT count(*) AS steps, median(pieces) AS pieces, median(busy_ns) AS busy_ns, median(compute_ns) AS compute_ns,
    median(exposed_comm_ns) AS exposed_comm_ns, median(exposed_copy_ns) AS exposed_copy_ns,
    median(short_gaps_ns + long_gaps_ns) AS idle_ns, median(short_gaps_ns) AS short_gaps_ns,
    median(long_gaps_ns) AS long_gaps_ns
FROM each_step
