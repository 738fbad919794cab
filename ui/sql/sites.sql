-- Each call site once, with what a label or a search needs.
SELECT DISTINCT call_site, file, line, function, module, operator, model_file, model_line FROM call_sites LIMIT 100000
