-- Where each rank's time on the GPU went, from its first kernel or copy to its last. There is a row for each step, and
-- one more for each idle gap of a millisecond or longer. A gap belongs to the step of the work that ends it.
-- The time between two samples of the light preset is in no row.
WITH work AS (
    SELECT rank, pid, "sample" AS period, step, start_ns, start_ns + duration_ns AS end_ns,
        CASE WHEN coalesce(original_name, name) LIKE '%nccl%' OR name LIKE 'rccl%' THEN 1 ELSE 0 END AS kind
    FROM kernels WHERE duration_ns IS NOT NULL
    UNION ALL
    SELECT rank, pid, "sample", step, start_ns, start_ns + duration_ns, 2 FROM copies WHERE duration_ns IS NOT NULL
),
-- How far the work before each piece reaches: that of compute, of all kernels, and of everything.
reach AS (
    SELECT *,
        max(CASE WHEN kind = 0 THEN end_ns END) OVER earlier AS compute_reach,
        max(CASE WHEN kind <= 1 THEN end_ns END) OVER earlier AS kernel_reach,
        max(end_ns) OVER earlier AS work_reach
    FROM work
    WINDOW earlier AS (PARTITION BY rank, period ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
-- What each piece adds to those three unions.
added AS (
    SELECT rank, pid, step, start_ns,
        CASE WHEN kind = 0 THEN greatest(end_ns - greatest(start_ns, compute_reach), 0) ELSE 0 END AS compute_ns,
        CASE WHEN kind <= 1 THEN greatest(end_ns - greatest(start_ns, kernel_reach), 0) ELSE 0 END AS kernel_ns,
        greatest(end_ns - greatest(start_ns, work_reach), 0) AS busy_ns,
        greatest(start_ns - work_reach, 0) AS idle_ns,
        CASE WHEN start_ns - work_reach >= 1000000 THEN start_ns END AS gap_end_ns
    FROM reach
)
SELECT rank, pid, step, gap_end_ns, count(*) AS pieces, sum(compute_ns) AS compute_ns,
    sum(kernel_ns - compute_ns) AS exposed_comm_ns, sum(busy_ns - kernel_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns
FROM added
GROUP BY rank, pid, step, gap_end_ns
