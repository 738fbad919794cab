-- The job's processes, by their program and how they ended. One that is still running has no row.
SELECT name, ended, exit_code, signal, count(*) AS processes, min(rank) AS first_rank
FROM processes
GROUP BY name, ended, exit_code, signal ORDER BY processes DESC, first_rank, name LIMIT 20
