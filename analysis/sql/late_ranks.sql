-- The ranks that keep the others waiting, with the waiting that each has caused, added up over all ranks. That includes
-- what others have passed on: those that waited for it, those that waited for them, and so on for four links.
WITH links AS (
    SELECT standouts.rank AS origin, waited_for.rank, last_rank
    FROM standouts JOIN waited_for ON wait_ns >= 0.1 * own_ns
),
one AS (
    SELECT origin, rank FROM links WHERE last_rank = origin
),
two AS (
    SELECT DISTINCT links.origin, links.rank FROM one JOIN links ON one.origin = links.origin AND one.rank = last_rank
),
three AS (
    SELECT DISTINCT links.origin, links.rank FROM two JOIN links ON two.origin = links.origin AND two.rank = last_rank
),
four AS (
    SELECT DISTINCT links.origin, links.rank FROM three JOIN links ON three.origin = links.origin AND three.rank = last_rank
),
reached AS (
    SELECT * FROM one UNION SELECT * FROM two UNION SELECT * FROM three UNION SELECT * FROM four
),
-- A rank passes on no more than the origins were late, and what every rank passes on is the job's shape.
passed AS (
    SELECT origin, passed_wait_ns / passed_ns * least(passed_ns - usual_ns, sum(standouts.own_ns) OVER by_rank)
        * standouts.own_ns / sum(standouts.own_ns) OVER by_rank AS wait_ns
    FROM reached JOIN standouts ON origin = standouts.rank JOIN blame ON reached.rank = blame.rank
        CROSS JOIN (SELECT median(passed_ns) AS usual_ns FROM blame) usual
    WHERE reached.rank <> origin AND passed_ns > usual_ns
    WINDOW by_rank AS (PARTITION BY reached.rank)
)
SELECT rank, CAST(round(own_wait_ns + coalesce(sum(wait_ns), 0)) AS BIGINT) AS wait_caused_ns,
    CAST(round(coalesce(sum(wait_ns), 0)) AS BIGINT) AS passed_on_ns, CAST(round(own_ns) AS BIGINT) AS late_ns,
    times_last
FROM standouts LEFT JOIN passed ON rank = origin
GROUP BY rank, own_wait_ns, own_ns, times_last ORDER BY wait_caused_ns DESC, rank
