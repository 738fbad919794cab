-- The ranks that are late by their own doing far more than the others. Each one's worst operation is left out, so that a
-- single hiccup names nobody. Some rank is always the latest, so it must be beyond both the ranks' spread and chance.
WITH placed AS (
    SELECT *, row_number() OVER (ORDER BY repeated_ns, rank) - 1 AS place, count(*) OVER () - 1 AS last_place FROM blame
),
usual AS (
    SELECT max(CASE WHEN place <= 0.25 * last_place THEN repeated_ns END) AS lower_ns,
        max(CASE WHEN place <= 0.75 * last_place THEN repeated_ns END) AS upper_ns,
        median(chance_ns) * (1.5 + sqrt(2 * ln(greatest(count(*), 1)))) AS by_chance_ns
    FROM placed
)
SELECT rank, times_last, own_ns, own_wait_ns
FROM blame CROSS JOIN usual
WHERE times_last >= 3 AND repeated_ns > greatest(0.01 * working_ns, by_chance_ns, upper_ns + 3 * (upper_ns - lower_ns))
ORDER BY own_ns DESC, rank LIMIT 32
