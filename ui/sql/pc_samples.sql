-- The instructions with the most samples, each with its commonest reason to stall.
WITH reasons AS (
    SELECT kernel, "offset", instruction, file, line, stall_reason, sum(count) AS hits FROM pc_samples GROUP BY 1, 2, 3, 4, 5, 6
),
placed AS (
    SELECT *, sum(hits) OVER (PARTITION BY kernel, "offset", instruction, file, line) AS samples,
        row_number() OVER (PARTITION BY kernel, "offset", instruction, file, line ORDER BY hits DESC, stall_reason) AS place
    FROM reasons
)
SELECT kernel, "offset", instruction, file, line, stall_reason, samples, samples * 1e0 / nullif(sum(samples) OVER (), 0) AS share
FROM placed WHERE place = 1 ORDER BY samples DESC, kernel, "offset" LIMIT 2000
