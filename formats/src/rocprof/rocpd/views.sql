-- The views that AMD's tools and their users' queries read, with the columns that they have in rocprofv3's databases.
-- A database that gputap writes has one GUID, and a process's id is its pid, so these need fewer joins.

CREATE VIEW gputap_events AS SELECT e.*, s.string AS category FROM rocpd_event e JOIN rocpd_string s ON s.id = e.category_id;

CREATE VIEW gputap_agents AS
SELECT id, name AS agent_name, absolute_index AS agent_abs_index, logical_index AS agent_log_index,
       type_index AS agent_type_index, type AS agent_type
FROM rocpd_info_agent;

CREATE VIEW processes AS
SELECT nid, machine_id, system_name, hostname, release AS system_release, version AS system_version,
       p.guid, ppid, pid, init, start, "end", fini, command
FROM rocpd_info_process p JOIN rocpd_info_node n ON n.id = nid;

CREATE VIEW threads AS
SELECT p.nid, machine_id, system_name, hostname, system_release, system_version, p.guid, p.ppid, pid, tid, t.start, t."end", name
FROM rocpd_info_thread t JOIN processes p USING (pid);

CREATE VIEW code_objects AS
SELECT id, guid, nid, pid, agent_id AS agent_abs_index, uri, load_base, load_size, load_delta, storage_type AS storage_type_str,
       NULL AS code_object_size, NULL AS storage_type, NULL AS memory_base, NULL AS memory_size
FROM rocpd_info_code_object;

CREATE VIEW kernel_symbols AS
SELECT id, guid, nid, pid, code_object_id, kernel_name, display_name, kernel_object, kernarg_segment_size,
       kernarg_segment_alignment, group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count,
       NULL AS kernel_symbol_size, id AS kernel_id, NULL AS kernel_code_entry_byte_offset, display_name AS formatted_kernel_name,
       display_name AS demangled_kernel_name, display_name AS truncated_kernel_name, NULL AS kernel_address
FROM rocpd_info_kernel_symbol;

CREATE VIEW regions AS
SELECT r.id, r.guid, category, string AS name, r.nid, r.pid, t.tid, r.start, r."end", r."end" - r.start AS duration,
       event_id, stack_id, parent_stack_id, correlation_id AS corr_id, e.extdata, call_stack, line_info
FROM rocpd_region r JOIN gputap_events e ON e.id = event_id JOIN rocpd_string s ON s.id = name_id JOIN rocpd_info_thread t ON t.id = r.tid;

CREATE VIEW samples AS
SELECT r.id, r.guid, category, string AS name, k.nid, k.pid, t.tid, timestamp,
       event_id, stack_id, parent_stack_id, correlation_id AS corr_id, e.extdata, call_stack, line_info
FROM rocpd_sample r JOIN gputap_events e ON e.id = event_id JOIN rocpd_track k ON k.id = track_id
JOIN rocpd_string s ON s.id = name_id JOIN rocpd_info_thread t ON t.id = k.tid;

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "end", 0 AS duration,
       event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW region_args AS
SELECT r.id, r.guid, nid, pid, type, name, value FROM rocpd_region r JOIN rocpd_arg USING (event_id);

CREATE VIEW events_args AS
SELECT event_id, category, stack_id, parent_stack_id, correlation_id, position AS arg_position, type AS arg_type,
       name AS arg_name, value AS arg_value, call_stack, line_info, a.extdata
FROM rocpd_arg a JOIN gputap_events e ON e.id = event_id;

CREATE VIEW stream_args AS
SELECT a.id AS argument_id, event_id, position AS arg_position, type AS arg_type, value AS arg_value, s.id AS stream_id,
       nid, pid, s.name AS stream_name, s.extdata
FROM rocpd_arg a JOIN rocpd_info_stream s ON s.id = json_extract(a.extdata, '$.stream_id');

CREATE VIEW kernels AS
SELECT r.id, r.guid, t.tid, category, string AS region, display_name AS name, r.nid, r.pid,
       agent_abs_index, agent_log_index, agent_type_index, agent_type, code_object_id, kernel_id, dispatch_id,
       stream_id, queue_id, q.name AS queue, m.name AS stream, r.start, r."end", r."end" - r.start AS duration,
       grid_size_x AS grid_x, grid_size_y AS grid_y, grid_size_z AS grid_z,
       workgroup_size_x AS workgroup_x, workgroup_size_y AS workgroup_y, workgroup_size_z AS workgroup_z,
       r.group_segment_size AS lds_size, r.private_segment_size AS scratch_size,
       arch_vgpr_count AS vgpr_count, accum_vgpr_count, sgpr_count,
       k.group_segment_size AS static_lds_size, k.private_segment_size AS static_scratch_size,
       stack_id, parent_stack_id, correlation_id AS corr_id
FROM rocpd_kernel_dispatch r JOIN gputap_events e ON e.id = event_id JOIN gputap_agents a ON a.id = agent_id
JOIN rocpd_info_kernel_symbol k ON k.id = kernel_id JOIN rocpd_string s ON s.id = region_name_id
JOIN rocpd_info_queue q ON q.id = queue_id JOIN rocpd_info_stream m ON m.id = stream_id JOIN rocpd_info_thread t ON t.id = r.tid;

CREATE VIEW memory_copies AS
SELECT r.id, r.guid, category, r.nid, r.pid, t.tid, r.start, r."end", r."end" - r.start AS duration, n.string AS name,
       g.string AS region_name, stream_id, queue_id, m.name AS stream_name, q.name AS queue_name, size,
       d.agent_name AS dst_device, d.agent_abs_index AS dst_agent_abs_index, d.agent_log_index AS dst_agent_log_index,
       d.agent_type_index AS dst_agent_type_index, d.agent_type AS dst_agent_type, dst_address,
       s.agent_name AS src_device, s.agent_abs_index AS src_agent_abs_index, s.agent_log_index AS src_agent_log_index,
       s.agent_type_index AS src_agent_type_index, s.agent_type AS src_agent_type, src_address,
       stack_id, parent_stack_id, correlation_id AS corr_id
FROM rocpd_memory_copy r JOIN gputap_events e ON e.id = event_id JOIN rocpd_info_thread t ON t.id = r.tid
JOIN rocpd_string n ON n.id = name_id JOIN rocpd_string g ON g.id = region_name_id
JOIN gputap_agents d ON d.id = dst_agent_id JOIN gputap_agents s ON s.id = src_agent_id
JOIN rocpd_info_queue q ON q.id = queue_id JOIN rocpd_info_stream m ON m.id = stream_id;

CREATE VIEW memory_allocations AS
SELECT r.id, r.guid, category, r.nid, r.pid, t.tid, r.start, r."end", r."end" - r.start AS duration, type, level,
       agent_name, agent_abs_index, agent_log_index, agent_type_index, agent_type, address, size,
       queue_id, NULL AS queue_name, stream_id, NULL AS stream_name, stack_id, parent_stack_id, correlation_id AS corr_id
FROM rocpd_memory_allocate r JOIN gputap_events e ON e.id = event_id LEFT JOIN gputap_agents a ON a.id = agent_id
JOIN rocpd_info_thread t ON t.id = r.tid;

CREATE VIEW scratch_memory AS
SELECT id, guid, nid, pid, type AS operation, agent_name, agent_abs_index, agent_log_index, agent_type_index, agent_type,
       queue_id, tid, NULL AS alloc_flags, start, "end", duration, size, address, corr_id AS correlation_id,
       stack_id, parent_stack_id, corr_id, category, '{}' AS event_extdata
FROM memory_allocations WHERE level = 'SCRATCH' ORDER BY start;

CREATE VIEW pmc_info AS
SELECT p.id, guid, nid, pid, agent_abs_index, is_constant, is_derived, name, description, block, expression
FROM rocpd_info_pmc p JOIN gputap_agents a ON a.id = agent_id;

CREATE VIEW pmc_events AS
SELECT r.id, r.guid, pmc_id, event_id, category, k.name, k.nid, k.pid, k.dispatch_id, k.start, k."end", duration,
       p.name AS counter_name, value AS counter_value
FROM rocpd_pmc_event r JOIN rocpd_kernel_dispatch d USING (event_id) JOIN kernels k ON k.id = d.id JOIN rocpd_info_pmc p ON p.id = pmc_id;

CREATE VIEW counters_collection AS
SELECT r.id, r.guid, k.dispatch_id, k.kernel_id, event_id, corr_id AS correlation_id, stack_id, parent_stack_id, k.pid, k.tid,
       d.agent_id, agent_abs_index, agent_log_index, agent_type_index, agent_type, k.queue_id,
       grid_size_x, grid_size_y, grid_size_z, grid_x * grid_y * grid_z AS grid_size, k.name AS kernel_name, region AS kernel_region,
       workgroup_size_x, workgroup_size_y, workgroup_size_z, workgroup_x * workgroup_y * workgroup_z AS workgroup_size,
       lds_size AS lds_block_size, scratch_size, vgpr_count, accum_vgpr_count, sgpr_count,
       p.name AS counter_name, symbol AS counter_symbol, component, description, block, expression, value_type,
       pmc_id AS counter_id, value, k.start, k."end", is_constant, is_derived, duration, category, k.nid, r.extdata, code_object_id
FROM rocpd_pmc_event r JOIN rocpd_kernel_dispatch d USING (event_id) JOIN kernels k ON k.id = d.id JOIN rocpd_info_pmc p ON p.id = pmc_id;

-- These two are in microseconds.
CREATE VIEW top_kernels AS
SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, sum(duration) / count(*) / 1e3 AS average,
       1e2 * sum(duration) / sum(sum(duration)) OVER () AS percentage
FROM kernels GROUP BY name ORDER BY 3 DESC;

CREATE VIEW top AS
SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, sum(duration) / count(*) / 1e3 AS average,
       1e2 * sum(duration) / sum(sum(duration)) OVER () AS percentage
FROM (SELECT name, duration FROM kernels UNION ALL SELECT name, duration FROM memory_copies UNION ALL SELECT name, duration FROM regions)
GROUP BY name ORDER BY 3 DESC;

CREATE VIEW busy AS
WITH work AS (SELECT agent_id, start, "end" FROM rocpd_kernel_dispatch UNION ALL SELECT dst_agent_id, start, "end" FROM rocpd_memory_copy),
     wall AS (SELECT max("end") - min(start) AS WallTime FROM work)
SELECT agent_id, agent_type AS type, sum("end" - start) AS GpuTime, WallTime, 1.0 * sum("end" - start) / WallTime AS Busy
FROM work JOIN gputap_agents ON id = agent_id, wall GROUP BY agent_id;
