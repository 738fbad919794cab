-- All that can name a source file.
SELECT file, stack FROM call_sites
UNION SELECT model_file, NULL FROM call_sites
UNION SELECT file, NULL FROM pc_samples
UNION SELECT file, NULL FROM instructions
LIMIT 100000
