-- Where the median step's time went, on each process's busiest GPU. The parts add up to the median of step_percentiles.
-- They are the means of the steps within 2% of that median, or else those of the nearest step. With no steps, each process
-- counts as one. Short gaps are those under a millisecond, as between launches; in long ones the host did something else.
-- Of a job with more than 100,000 steps on all its GPUs, about that many are looked at. The left side of a join is held in memory.
WITH traced AS (
    SELECT gpu_time.*, p50_ns, abs(duration_ns - p50_ns) AS distance_ns
    FROM step_percentiles CROSS JOIN gpu_time
    WHERE p50_ns IS NULL OR (step IS NOT NULL AND partial IS NULL)
),
nearest AS (
    SELECT min(distance_ns) AS nearest_ns, min(CASE WHEN distance_ns = 0 THEN step END) AS nearest_step, count(*) AS traced_rows,
        CAST(floor(count(*) / 1e5) AS BIGINT) + 1 AS stride FROM traced
),
chosen AS (
    SELECT run, pid, CASE WHEN p50_ns IS NOT NULL THEN step END AS step, max(p50_ns) AS p50_ns, max(traced_rows) AS traced_rows,
        sum(duration_ns) AS duration_ns, sum(kernels + copies) AS pieces, sum(compute_ns) AS compute_ns,
        sum(exposed_comm_ns) AS exposed_comm_ns, sum(exposed_copy_ns) AS exposed_copy_ns, sum(idle_ns) AS idle_ns,
        sum(short_gaps_ns) AS short_gaps_ns, max(CASE WHEN p50_ns IS NOT NULL THEN idle_before_ns END) AS idle_before_ns
    FROM nearest CROSS JOIN traced
    WHERE p50_ns IS NULL OR (distance_ns <= 0.02 * p50_ns AND (step % stride + pid % stride) % stride = 0)
        OR (distance_ns = nearest_ns AND (nearest_ns > 0 OR step = nearest_step))
    GROUP BY run, pid, 3, device
),
busiest AS (
    SELECT *, row_number() OVER (PARTITION BY run, pid, step ORDER BY idle_ns) AS place FROM chosen
),
means AS (
    SELECT CASE WHEN max(p50_ns) IS NULL THEN count(*) ELSE max(traced_rows) END AS steps,
        coalesce(max(p50_ns), avg(duration_ns)) AS step_ns,
        least(coalesce(max(p50_ns) / nullif(avg(duration_ns), 0), 1e0), 1e0) AS scale, avg(pieces) AS pieces,
        avg(compute_ns) AS compute_ns, avg(exposed_comm_ns) AS exposed_comm_ns, avg(exposed_copy_ns) AS exposed_copy_ns,
        avg(short_gaps_ns) AS short_gaps_ns, median(idle_before_ns * 1e0) AS between_steps_ns
    FROM busiest WHERE place = 1
),
parts AS (
    SELECT steps, CAST(round(pieces) AS BIGINT) AS pieces, CAST(round(step_ns) AS BIGINT) AS step_ns,
        CAST(floor(scale * compute_ns) AS BIGINT) AS compute_ns, CAST(floor(scale * exposed_comm_ns) AS BIGINT) AS exposed_comm_ns,
        CAST(floor(scale * exposed_copy_ns) AS BIGINT) AS exposed_copy_ns,
        CAST(floor(scale * short_gaps_ns) AS BIGINT) AS short_gaps_ns, CAST(round(between_steps_ns) AS BIGINT) AS between_steps_ns
    FROM means
)
SELECT steps, pieces, compute_ns + exposed_comm_ns + exposed_copy_ns AS busy_ns, compute_ns, exposed_comm_ns, exposed_copy_ns,
    step_ns - compute_ns - exposed_comm_ns - exposed_copy_ns AS idle_ns, short_gaps_ns,
    step_ns - compute_ns - exposed_comm_ns - exposed_copy_ns - short_gaps_ns AS long_gaps_ns, between_steps_ns
FROM parts
