-- The time of each process's GPUs, scaled up where only samples were traced. `is_steady` is from its second step to its last,
-- or all the time of a process with no steps. The columns that begin with `process` take its GPUs as one.
WITH weighed AS (
    SELECT it.run, it.pid, it.rank, device, weight,
        stepping.pid IS NULL OR coalesce(step BETWEEN warm_step AND last_step, start_ns >= warm_ns AND start_ns < end_ns) AS is_steady,
        sum(compute_ns) AS compute_ns, sum(coalesce(process_compute_ns, compute_ns)) AS process_compute_ns,
        sum(exposed_comm_ns) AS exposed_comm_ns, sum(coalesce(process_exposed_comm_ns, exposed_comm_ns)) AS process_exposed_comm_ns,
        sum(exposed_copy_ns) AS exposed_copy_ns, sum(coalesce(process_exposed_copy_ns, exposed_copy_ns)) AS process_exposed_copy_ns,
        sum(idle_ns) AS idle_ns, sum(coalesce(process_idle_ns, idle_ns)) AS process_idle_ns
    FROM stepping RIGHT JOIN gpu_time it ON stepping.run = it.run AND stepping.pid = it.pid GROUP BY 1, 2, 3, 4, 5, 6
)
SELECT run, pid, rank, device, is_steady,
    sum(compute_ns + coalesce(CAST(compute_ns * (weight * scale - 1) AS BIGINT), 0)) AS compute_ns,
    sum(exposed_comm_ns + coalesce(CAST(exposed_comm_ns * (weight * scale - 1) AS BIGINT), 0)) AS exposed_comm_ns,
    sum(exposed_copy_ns + coalesce(CAST(exposed_copy_ns * (weight * scale - 1) AS BIGINT), 0)) AS exposed_copy_ns,
    sum(idle_ns + coalesce(CAST(idle_ns * (weight * scale - 1) AS BIGINT), 0)) AS idle_ns,
    sum(process_compute_ns + coalesce(CAST(process_compute_ns * (weight * scale - 1) AS BIGINT), 0)) AS process_compute_ns,
    sum(process_exposed_comm_ns + coalesce(CAST(process_exposed_comm_ns * (weight * scale - 1) AS BIGINT), 0)) AS process_exposed_comm_ns,
    sum(process_exposed_copy_ns + coalesce(CAST(process_exposed_copy_ns * (weight * scale - 1) AS BIGINT), 0)) AS process_exposed_copy_ns,
    sum(process_idle_ns + coalesce(CAST(process_idle_ns * (weight * scale - 1) AS BIGINT), 0)) AS process_idle_ns
FROM (
    SELECT weighed.*, coalesce(step_scale, slice_scale) AS scale
    FROM step_scales RIGHT JOIN weighed ON step_weight = weight CROSS JOIN scaling
) with_scale GROUP BY 1, 2, 3, 4, 5
