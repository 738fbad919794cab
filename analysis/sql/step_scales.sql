-- The weights that samples of steps have, with their scale. Any other is that of a slice of time.
SELECT step_weight, scale AS step_scale
FROM (SELECT DISTINCT weight AS step_weight FROM steps WHERE step > 0 AND weight IS NOT NULL) weights CROSS JOIN scaling
