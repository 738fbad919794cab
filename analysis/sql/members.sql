-- The ranks of each communicator that there is data for, each with its number there, and the communicator's size.
WITH told AS (
    SELECT communicator, rank, member, size, split_key FROM communicators
    UNION ALL
    SELECT DISTINCT communicator, rank, CAST(NULL AS INT), CAST(NULL AS INT), CAST(NULL AS INT) FROM collectives
),
each_rank AS (
    SELECT communicator, rank, max(member) AS member, max(size) AS size, max(split_key) AS split_key
    FROM told WHERE communicator IS NOT NULL GROUP BY communicator, rank
)
SELECT communicator, rank,
    coalesce(member, row_number() OVER (PARTITION BY communicator ORDER BY split_key, rank) - 1) AS member,
    coalesce(max(size) OVER (PARTITION BY communicator), count(*) OVER (PARTITION BY communicator)) AS size
FROM each_rank
