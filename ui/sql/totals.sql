-- Goes on from `work`. The 200 largest of each kind in a selection, and how much there is of that kind in all.
places AS (
    SELECT DISTINCT call_site, regexp_replace(file, '.*/', '') || ':' || CAST(line AS VARCHAR) AS place FROM call_sites
),
parts AS (
    SELECT kind, name, calls, total_ns FROM work WHERE kind <> 'site'
    UNION ALL
    SELECT 'line', place, calls, total_ns FROM places JOIN work ON places.call_site = work.call_site WHERE place IS NOT NULL
    UNION ALL
    SELECT 'cause', concat_ws(' at ', cause, place), calls, idle_ns
    FROM places RIGHT JOIN idle_stats ON places.call_site = idle_stats.call_site WHERE idle_ns > 0
    UNION ALL
    SELECT 'step', name, 1, duration_ns FROM steps WHERE duration_ns IS NOT NULL
),
summed AS (
    SELECT kind, name, sum(calls) AS calls, sum(total_ns) AS total_ns FROM parts GROUP BY kind, name
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY kind ORDER BY total_ns DESC, name) AS place,
        sum(calls) OVER (PARTITION BY kind) AS all_calls, sum(total_ns) OVER (PARTITION BY kind) AS all_ns
    FROM summed
)
SELECT kind, left(name, 2000) AS name, calls, total_ns, all_calls, all_ns FROM ranked WHERE place <= 200 ORDER BY kind, place
