-- Each counter's mean for a dispatch, for the kernels that ran longest.
SELECT name, counter, count(*) AS dispatches, avg(value) AS mean
FROM counters
GROUP BY name, counter ORDER BY sum(duration_ns) DESC NULLS LAST, name, counter LIMIT 40
