-- Each slow step with a weight of 1, and the usual steps within 10 of it with weights that add up to -1.
-- A weighted sum over them is then what the slow step had more of.
WITH near AS (
    SELECT slow.step AS slow_step, steps.run, steps.pid, steps.step, steps.duration_ns, steps.busy_ns, steps.launches,
        steps.sampled
    FROM slow_steps slow JOIN steps ON slow.run = steps.run AND slow.pid = steps.pid
    WHERE steps.step = slow.step
        OR (abs(steps.step - slow.step) <= 10 AND steps.step > 0 AND steps.duration_ns <= 1.5 * slow.median_ns
            AND coalesce(steps.kind, '') = coalesce(slow.kind, ''))
),
-- A step in a sample is compared with others in it, and one outside with others outside.
alike AS (
    SELECT near.* FROM near JOIN near own ON near.slow_step = own.slow_step AND own.step = own.slow_step
    WHERE near.duration_ns IS NOT NULL AND own.duration_ns IS NOT NULL
        AND coalesce(near.sampled, true) = coalesce(own.sampled, true)
),
weighed AS (
    SELECT *, count(*) OVER (PARTITION BY slow_step) - 1 AS usual_steps FROM alike
)
SELECT slow_step, run, pid, step, duration_ns, busy_ns, launches,
    CASE WHEN step = slow_step THEN 1e0 ELSE -1e0 / usual_steps END AS weight
FROM weighed WHERE usual_steps > 0
