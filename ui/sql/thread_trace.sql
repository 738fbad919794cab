-- The instructions in the thread traces that took the most cycles.
SELECT kernel, "offset", instruction, file, line, sum(hits) AS hits, sum(latency) AS latency, sum(stall) AS stall, sum(idle) AS idle
FROM instructions GROUP BY 1, 2, 3, 4, 5 HAVING sum(hits) > 0 ORDER BY latency DESC, kernel, "offset" LIMIT 2000
