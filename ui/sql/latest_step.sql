-- The step in which a rank spent longest on anything but waiting for the others.
SELECT start_ns, duration_ns FROM gpu_time WHERE step > 0 ORDER BY duration_ns - exposed_comm_ns DESC, start_ns LIMIT 1
