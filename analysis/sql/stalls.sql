-- The instructions in the thread traces that stalled for the most cycles.
SELECT kernel, instruction, file, line, sum(hits) AS hits, sum(stall) AS stall_cycles
FROM instructions
GROUP BY kernel, "offset", instruction, file, line HAVING sum(stall) > 0
ORDER BY stall_cycles DESC, kernel, instruction LIMIT 10
