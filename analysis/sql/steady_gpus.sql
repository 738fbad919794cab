-- Where each GPU's time went from its process's second step to its last. A process with no steps has all its time.
SELECT rank, device, sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns,
    sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
FROM gpu_totals WHERE is_steady GROUP BY rank, device ORDER BY rank, device
