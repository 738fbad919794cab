-- How late each rank was, by its own doing and not. It is late by what the others in an operation waited more than it.
-- What it has itself waited more than they since the channel's last operation, it has only passed on. First steps are left out.
WITH since AS (
    SELECT *, waited_so_far_ns
        - lag(waited_so_far_ns) OVER (PARTITION BY rank, communicator, sender, receiver ORDER BY sequence) AS waited_ns
    FROM waits
),
compared AS (
    SELECT *, count(*) OVER operation - 1 AS others, sum(wait_ns) OVER operation AS all_wait_ns,
        sum(waited_ns) OVER operation AS all_waited_ns
    FROM since WHERE waited_ns IS NOT NULL AND coalesce(step, 1) > 0
    WINDOW operation AS (PARTITION BY communicator, sender, receiver, sequence)
),
parted AS (
    SELECT rank, communicator, sender, receiver, is_message, others, (all_waited_ns - waited_ns) / others - waited_ns AS own_ns,
        CASE WHEN rank = last_rank THEN all_wait_ns / others END AS last_by_ns
    FROM compared WHERE others > 0
),
channels AS (
    SELECT rank, is_message, count(last_by_ns) AS times_last, sum(own_ns) AS own_ns,
        sum(own_ns) - max(own_ns) AS repeated_ns, stddev(own_ns) * sqrt(count(*)) AS chance_ns,
        sum(last_by_ns * others) AS wait_ns, sum(least(greatest(own_ns, 0), coalesce(last_by_ns, 0)) * others) AS own_wait_ns,
        avg(others) AS others
    FROM parted GROUP BY rank, communicator, sender, receiver, is_message
),
-- One delay shows in each of a rank's channels, so the one where it is largest counts. Stages of a pipeline may differ by
-- design, so messages count only where a rank is in no group.
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY rank ORDER BY is_message, repeated_ns DESC) AS place
    FROM channels WHERE chance_ns IS NOT NULL
),
-- Where only samples were traced, only their part of the time counts.
timed AS (
    SELECT rank, count(duration_ns) * 1e0 / count(*) AS share FROM collectives WHERE coalesce(step, 1) > 0 GROUP BY rank
),
working AS (
    SELECT waits.rank, (max(start_ns) - min(start_ns)) * max(share) - sum(wait_ns) AS working_ns
    FROM timed JOIN waits ON timed.rank = waits.rank WHERE coalesce(step, 1) > 0 GROUP BY waits.rank
)
SELECT ranked.rank, working_ns, sum(times_last) AS times_last, max(CASE WHEN place = 1 THEN own_ns END) AS own_ns,
    max(CASE WHEN place = 1 THEN repeated_ns END) AS repeated_ns, max(CASE WHEN place = 1 THEN chance_ns END) AS chance_ns,
    sum(own_wait_ns) AS own_wait_ns, coalesce(sum((wait_ns - own_wait_ns) / others), 0) AS passed_ns,
    coalesce(sum(wait_ns - own_wait_ns), 0) AS passed_wait_ns
FROM working JOIN ranked ON working.rank = ranked.rank
GROUP BY ranked.rank, working_ns
