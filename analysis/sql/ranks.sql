-- Where each rank's time went, with its GPUs taken as one: a rank is idle only while all of them are.
SELECT rank, sum(process_compute_ns) AS compute_ns, sum(process_exposed_comm_ns) AS exposed_comm_ns,
    sum(process_exposed_copy_ns) AS exposed_copy_ns, sum(process_idle_ns) AS idle_ns
FROM gpu_totals
GROUP BY rank ORDER BY rank
