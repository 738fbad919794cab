-- The allocator's state over each process's steps after its first, in at most 32 parts.
WITH readings AS (
    SELECT * FROM memory WHERE step > 0 AND requested_bytes IS NULL
),
spans AS (
    SELECT run, pid, min(step) AS first_step, max(step) - min(step) + 1 AS steps FROM readings GROUP BY run, pid
)
SELECT it.run, it.pid, rank, min(step) AS step, max(step) AS last_step, min(start_ns) AS start_ns,
    min(allocated_bytes) AS allocated_bytes, max(reserved_bytes) AS reserved_bytes, max(peak_bytes) AS peak_bytes, max(limit_bytes) AS limit_bytes
FROM spans JOIN readings it ON spans.run = it.run AND spans.pid = it.pid
GROUP BY it.run, it.pid, rank, floor((step - first_step) * 32e0 / steps) ORDER BY it.run, it.pid, 4
