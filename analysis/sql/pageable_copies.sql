-- Copies from or to host memory that is not pinned. Those of a process's start are left out where it has later steps.
WITH warm AS (
    SELECT run, pid, min(start_ns) AS warm_ns FROM gpu_time WHERE step > 0 GROUP BY run, pid
),
with_scale AS (
    SELECT gpu_time.*, coalesce(step_scale, slice_scale) AS scale
    FROM step_scales RIGHT JOIN gpu_time ON step_weight = weight CROSS JOIN scaling
)
SELECT coalesce(sum(pageable_copies + coalesce(CAST(pageable_copies * (weight * scale - 1) AS BIGINT), 0)), 0) AS copies,
    sum(pageable_bytes + coalesce(CAST(pageable_bytes * (weight * scale - 1) AS BIGINT), 0)) AS bytes,
    sum(pageable_ns + coalesce(CAST(pageable_ns * (weight * scale - 1) AS BIGINT), 0)) AS total_ns
FROM warm RIGHT JOIN with_scale it ON warm.run = it.run AND warm.pid = it.pid
WHERE pageable_copies > 0 AND (start_ns >= warm_ns OR (SELECT count(*) FROM warm) = 0)
