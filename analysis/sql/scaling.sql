-- What makes the weights of a sampled job cover its time after the last sample too. `scale` is null where there are none.
-- An amount `x` with a `weight` stands for `x * weight * scale`, and one with none for itself. `slice_scale` takes
-- its place for slices of time. In a job that has steps, those are from before them, and stand for none of them.
WITH stepped AS (
    SELECT run, pid, count(*) AS whole, sum(weight) AS weighed FROM steps WHERE step > 0 AND duration_ns IS NOT NULL GROUP BY run, pid
),
sliced AS (
    SELECT run, pid, max(CASE WHEN weight IS NULL THEN start_ns + duration_ns END) AS first_ns,
        sum(weight * 1e0 * coalesce(process_compute_ns + process_exposed_comm_ns + process_exposed_copy_ns + process_idle_ns, duration_ns)) AS weighed
    FROM gpu_time GROUP BY run, pid
),
by_time AS (
    SELECT sum(greatest(start_ns + duration_ns - first_ns, weighed)) / sum(weighed) AS scale
    FROM sliced JOIN processes ON sliced.run = processes.run AND sliced.pid = processes.pid WHERE weighed > 0
),
scales AS (
    SELECT (SELECT sum(whole) * 1e0 / sum(weighed) FROM stepped WHERE weighed > 0) AS of_steps,
        coalesce((SELECT max(scale) FROM by_time), (SELECT CASE WHEN max(weighed) IS NOT NULL THEN 1e0 END FROM sliced)) AS of_slices
)
SELECT coalesce(of_steps, of_slices) AS scale, CASE WHEN of_steps IS NULL THEN of_slices ELSE 1e0 END AS slice_scale FROM scales
