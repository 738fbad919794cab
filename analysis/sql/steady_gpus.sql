-- Where each GPU's time went from its process's second step to its last. A process with no steps has all its time.
SELECT it.rank, device, sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns,
    sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
FROM stepping RIGHT JOIN gpu_time it ON stepping.run = it.run AND stepping.pid = it.pid
WHERE stepping.pid IS NULL OR step BETWEEN warm_step AND last_step OR (step IS NULL AND start_ns >= warm_ns AND start_ns < end_ns)
GROUP BY it.rank, device ORDER BY it.rank, device
