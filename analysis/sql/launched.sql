-- The time of the kernels that each thread launched in each range. Those in none have a row for each step.
SELECT run, pid, tid, marker, CASE WHEN marker IS NULL THEN step END AS step, min(launch_ns) AS first_ns,
    sum(duration_ns) AS kernel_ns
FROM kernels
GROUP BY 1, 2, 3, 4, 5
