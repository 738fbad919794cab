-- The last request that failed in each process, the latest first. `has_gone_on` says that a whole step followed it.
WITH failed AS (
    SELECT *, row_number() OVER (PARTITION BY run, pid ORDER BY start_ns DESC) AS place FROM memory WHERE requested_bytes IS NOT NULL
),
last_read AS (
    SELECT run, pid, max(start_ns) AS read_ns FROM memory WHERE requested_bytes IS NULL GROUP BY run, pid
),
stepped AS (
    SELECT run, pid, max(start_ns) AS stepped_ns FROM steps WHERE duration_ns IS NOT NULL GROUP BY run, pid
)
SELECT rank, device, start_ns, step, file, line, function, requested_bytes, allocated_bytes, reserved_bytes, limit_bytes,
    coalesce(read_ns > start_ns OR stepped_ns > start_ns, false) AS has_gone_on
FROM failed LEFT JOIN sites ON failed.call_site = sites.call_site
    LEFT JOIN last_read ON failed.run = last_read.run AND failed.pid = last_read.pid
    LEFT JOIN stepped ON failed.run = stepped.run AND failed.pid = stepped.pid
WHERE place = 1 ORDER BY has_gone_on, start_ns DESC, rank LIMIT 20
