-- The source lines with the most samples of the program counter, each with its commonest reason to stall.
-- Without line information, the offset stands for the line.
WITH reasons AS (
    SELECT kernel, file, line, CASE WHEN line IS NULL THEN "offset" END AS address, stall_reason, sum(count) AS hits
    FROM pc_samples GROUP BY 1, 2, 3, 4, 5
),
lines AS (
    SELECT kernel, file, line, address, stall_reason, sum(hits) OVER () AS all_samples,
        sum(hits) OVER (PARTITION BY kernel, file, line, address) AS samples,
        row_number() OVER (PARTITION BY kernel, file, line, address ORDER BY hits DESC, stall_reason) AS place
    FROM reasons
)
SELECT kernel, file, line, address, stall_reason, samples, samples * 1e0 / nullif(all_samples, 0) AS share
FROM lines WHERE place = 1 ORDER BY samples DESC, kernel, line, address LIMIT 10
