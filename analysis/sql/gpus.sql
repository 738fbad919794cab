-- The models of GPU that the job could use.
SELECT DISTINCT name FROM devices ORDER BY name LIMIT 5
