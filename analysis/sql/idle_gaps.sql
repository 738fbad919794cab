-- The longest gaps in which none of a process's GPUs worked, with the cause, the range and the call on the host that cover
-- most of each. Gaps before and in a process's first step are its start, and are left out where there are later steps.
SELECT rank, step, start_ns, duration_ns AS idle_ns, host_range, host_call, cause, file, line
FROM sites RIGHT JOIN gaps ON sites.call_site = gaps.call_site
WHERE step > 0 OR (SELECT coalesce(max(step), 0) FROM gpu_time) = 0
ORDER BY idle_ns DESC, start_ns, rank LIMIT 10
