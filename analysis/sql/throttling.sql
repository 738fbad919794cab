-- The GPUs whose clocks were held back, with the share of the readings in which they were. Clocks that an
-- administrator has set are no throttle.
WITH readings AS (
    SELECT rank, device, detail, CASE WHEN name = 'compute_clock_hertz' THEN value END AS hertz,
        CASE WHEN name <> 'throttle_reasons' THEN NULL
            WHEN detail LIKE '%slowdown%' OR detail LIKE '%power%' THEN 1e0 ELSE 0e0 END AS throttled
    FROM metrics WHERE name IN ('throttle_reasons', 'compute_clock_hertz')
)
SELECT rank, device, avg(throttled) AS share, max(CASE WHEN throttled = 1 THEN detail END) AS reasons,
    avg(hertz) AS mean_hertz, max(hertz) AS max_hertz
FROM readings
GROUP BY rank, device HAVING avg(throttled) > 0 ORDER BY share DESC, rank, device LIMIT 20
