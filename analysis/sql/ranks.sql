-- Each rank's time on the GPU. Compute is the union of its kernels, less NCCL's. Exposed communication is NCCL's
-- kernels outside that, exposed copy is copies and memsets outside both, and idle is the rest.
SELECT rank, sum(compute_ns) AS compute_ns, sum(exposed_comm_ns) AS exposed_comm_ns,
    sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
FROM timeline
GROUP BY rank ORDER BY rank
