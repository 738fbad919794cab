-- What these files lack. What only a sink of another kind lacks is left out.
SELECT place, reason, table_name, sum(count) AS count
FROM losses WHERE sink IS NULL OR sink LIKE 'parquet%'
GROUP BY place, reason, table_name ORDER BY count DESC, reason LIMIT 20
