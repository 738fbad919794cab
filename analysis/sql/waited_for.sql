-- How long each rank has waited for each other one.
SELECT rank, last_rank, sum(wait_ns) AS wait_ns
FROM waits WHERE rank <> last_rank AND coalesce(step, 1) > 0
GROUP BY rank, last_rank
