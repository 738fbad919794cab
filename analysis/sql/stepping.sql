-- Each process's steps after its first, which warms up. `wall_ns` is the time of those that were traced or that weights
-- stand for, with their share of the time between steps. A process that made only one step has that one.
WITH timed AS (
    SELECT run, pid, rank, step, start_ns, duration_ns, weight, coalesce(sampled, true) AS is_traced
    FROM steps WHERE duration_ns IS NOT NULL
),
bounds AS (
    SELECT run, pid, rank, min(start_ns) AS first_ns, max(start_ns + duration_ns) AS end_ns, min(step) AS first_step,
        max(step) AS last_step, count(*) AS all_steps, sum(duration_ns) AS all_steps_ns,
        min(CASE WHEN step > 0 THEN start_ns END) AS warm_ns, sum(CASE WHEN step > 0 THEN duration_ns END) AS warm_steps_ns,
        CASE WHEN count(weight) > 0 THEN count(CASE WHEN step > 0 THEN 1 END) ELSE count(CASE WHEN step > 0 AND is_traced THEN 1 END) END AS steps,
        CASE WHEN count(weight) > 0 THEN sum(CASE WHEN step > 0 THEN duration_ns END)
            ELSE sum(CASE WHEN step > 0 AND is_traced THEN duration_ns END) END AS traced_ns
    FROM timed GROUP BY run, pid, rank
),
phased AS (
    SELECT run, pid, min(CASE WHEN name = 'startup' THEN start_ns END) AS began_ns,
        sum(CASE WHEN name = 'unrecorded' AND step > 0 THEN duration_ns ELSE 0 END) AS unrecorded_ns
    FROM phases GROUP BY run, pid
)
SELECT bounds.run, bounds.pid, rank, began_ns, first_ns, coalesce(warm_ns, first_ns) AS warm_ns, end_ns, least(last_step, 1) AS warm_step,
    first_step, last_step, all_steps, all_steps_ns, greatest(steps, 1) AS steps,
    coalesce(greatest(end_ns - warm_ns - coalesce(unrecorded_ns, 0), warm_steps_ns) * (traced_ns * 1e0 / nullif(warm_steps_ns, 0)),
        all_steps_ns) AS wall_ns
FROM bounds LEFT JOIN phased ON bounds.run = phased.run AND bounds.pid = phased.pid
