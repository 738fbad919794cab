-- Of the traced steps within 2% of the median, the one nearest to $step. A sample's first step may hold untraced work.
WITH traced AS (
    SELECT step, start_ns, duration_ns, sampled FROM steps
    WHERE step > 0 AND step <> $step AND duration_ns IS NOT NULL AND coalesce(sampled, true) AND coalesce(weight, 1) > 0
)
SELECT traced.* FROM traced CROSS JOIN (SELECT median(duration_ns * 1e0) AS median_ns FROM traced) usual
ORDER BY greatest(abs(duration_ns - median_ns), 0.02 * median_ns), abs(step - $step), start_ns LIMIT 1
