-- Where each GPU's time went, as each rank used it. `is_shared` says that another rank keeps the same GPU busier.
WITH totals AS (
    SELECT run, pid, rank, device, sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns,
        sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
    FROM gpu_totals GROUP BY run, pid, rank, device
),
named AS (
    SELECT run, pid, device, max(uuid) AS uuid FROM devices GROUP BY run, pid, device
),
by_rank AS (
    SELECT rank, totals.device, max(uuid) AS uuid, sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns,
        sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
    FROM totals LEFT JOIN named ON totals.run = named.run AND totals.pid = named.pid AND totals.device = named.device
    GROUP BY rank, totals.device
)
SELECT rank, device, compute_ns, exposed_comm_ns, exposed_copy_ns, idle_ns,
    uuid IS NOT NULL AND compute_ns < max(compute_ns) OVER (PARTITION BY uuid) AS is_shared
FROM by_rank ORDER BY rank, device
