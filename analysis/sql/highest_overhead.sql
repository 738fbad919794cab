-- The last row of overhead of the process that sampling has cost most, of those that have measured it at least half as often as any.
WITH latest AS (
    SELECT *, row_number() OVER (PARTITION BY run, pid ORDER BY time_ns DESC) AS place, count(*) OVER (PARTITION BY run, pid) AS measures
    FROM overhead
)
SELECT rank, ratio, low, high, unseen, tracing, traced, budget, between_samples
FROM latest WHERE place = 1 AND 2 * measures >= (SELECT max(measures) FROM latest) ORDER BY ratio DESC, rank LIMIT 1
