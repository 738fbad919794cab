-- Copies from or to host memory that is not pinned. Those of a process's start are left out where it has later steps.
SELECT count(*) AS copies, sum(bytes) AS bytes, sum(duration_ns) AS total_ns
FROM copies
WHERE (source_memory = 'pageable' OR target_memory = 'pageable')
    AND (step > 0 OR (SELECT coalesce(max(step), 0) FROM steps) = 0)
