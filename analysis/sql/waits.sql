-- How long each rank waited in each operation, and for whom. All ranks leave an operation together, so the one with the
-- shortest kernel came last, and no clocks are compared. A channel is a communicator, or two of its ranks in one direction.
WITH parts AS (
    SELECT it.communicator, sequence, it.rank, step, start_ns, duration_ns, coalesce(together, 1) AS together,
        CASE WHEN name IN ('send', 'recv') THEN 1 ELSE 0 END AS is_message,
        CASE WHEN peer IS NULL THEN -1 WHEN name = 'send' THEN member ELSE peer END AS sender,
        CASE WHEN peer IS NULL THEN -1 WHEN name = 'send' THEN peer ELSE member END AS receiver
    FROM members JOIN collectives it ON members.communicator = it.communicator AND members.rank = it.rank
    WHERE sequence IS NOT NULL AND duration_ns IS NOT NULL
),
matched AS (
    SELECT *, first_value(rank) OVER operation AS last_rank,
        (duration_ns - first_value(duration_ns) OVER operation) * 1e0 / together AS wait_ns
    FROM parts
    WINDOW operation AS (
        PARTITION BY communicator, sender, receiver, sequence ORDER BY duration_ns, rank ROWS UNBOUNDED PRECEDING
    )
)
SELECT communicator, sender, receiver, is_message, sequence, rank, step, start_ns, last_rank, wait_ns,
    sum(wait_ns) OVER (
        PARTITION BY rank ORDER BY start_ns, communicator, sender, receiver, sequence ROWS UNBOUNDED PRECEDING
    ) AS waited_so_far_ns
FROM matched
