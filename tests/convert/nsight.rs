//! Recordings of Nsight Systems, made up here after the layout of its exports.

use std::os::unix::fs::PermissionsExt;

use gputap_tables::{ApiCall, CallSite, Device, Kernel, Marker, Process, Step, Transfer};

use super::convert;
use crate::answers::report;
use crate::support::{Outcome, Scratch, files, tally};

const START_NS: i64 = 1_790_000_000_000_000_000;

/// Two processes with the same correlation ids. The one with the higher pid has the first GPU.
const EXPORT: &str = "
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
    INSERT INTO StringIds VALUES (1, 'void gemm<float>(int)'), (2, 'gemm'), (3, 'cudaLaunchKernel_v7000'), (4, 'step'),
        (5, 'cudaGraphLaunch_ptsz_v10000'), (6, 'PASSWORD=hunter2');
    CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT 1790000000000000000 utcEpochNs;
    CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' name, 'node7' value UNION SELECT 'DeviceEnvironment', 'hunter2';
    CREATE TABLE TARGET_INFO_GPU AS SELECT 0 id, 'NVIDIA H100' name, 9 computeMajor, 0 computeMinor UNION SELECT 1, 'NVIDIA H200', 9, 0;
    CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 1 gpuId, 0 cudaId, 200 pid UNION SELECT 0, 1, 100;
    CREATE TEMP TABLE ranks AS SELECT 200 pid, (1 << 48) + (200 << 24) id, 0 gpu UNION SELECT 100, (1 << 48) + (100 << 24), 1;
    CREATE TEMP TABLE steps AS SELECT *, id + 7 tid, n * 1000000 t FROM ranks, (SELECT 1 n UNION SELECT 2 UNION SELECT 3);
    CREATE TABLE PROCESSES AS SELECT id globalPid, '/bin/python --key hunter2' name FROM ranks UNION SELECT 1 << 24, 'init';
    CREATE TABLE NVTX_EVENTS AS
        SELECT tid globalTid, t start, t + 900000 end, 59 eventType, NULL text, 4 textId, 0 domainId FROM steps
        UNION SELECT tid, t + 10, t + 500, 59, 'aten::mm, seq = 5, op_id = ' || n, NULL, 0 FROM steps
        UNION SELECT tid, t + 700, NULL, 34, 'here', NULL, 1 FROM steps
        UNION SELECT id + 7, 0, NULL, 75, 'mine', NULL, 1 FROM ranks;
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
        SELECT tid globalTid, t + 100 start, t + 200 end, n correlationId, 3 nameId FROM steps
        UNION SELECT tid, t + 800, t + 900, 10 + n, 5 FROM steps;
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT id globalPid, t + 1000 start, t + 3000 + gpu end, n correlationId,
        gpu deviceId, 7 streamId, 1 demangledName, 2 shortName, 4 gridX, 128 blockX, 16 staticSharedMemory FROM steps;
    CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT id globalPid, t + 5000 start, t + 9000 end,
        10 + n correlationId, gpu deviceId, 7 streamId, 2 graphId FROM steps;
    CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS SELECT id globalPid, t + 20000 start, t + 21000 end, 1 copyKind, 64 bytes,
        0 srcKind, 2 dstKind, gpu deviceId, 7 streamId FROM steps;
    CREATE TABLE OSRT_API AS SELECT t start FROM steps;
";

fn export(scratch: &Scratch) {
    rusqlite::Connection::open(scratch.path("a.sqlite")).unwrap().execute_batch(EXPORT).unwrap();
}

#[test]
fn an_export_fills_the_tables_and_its_environment_stays_behind() {
    let scratch = Scratch::new();
    export(&scratch);
    convert(&scratch, "-i a.sqlite").success().says("6 rows of `OSRT_API`");

    let (graphs, kernels): (Vec<_>, Vec<_>) =
        scratch.rows::<Kernel>().into_iter().partition(|it| it.graph_id.is_some());
    let placed = |kernel: &Kernel| (kernel.device, kernel.duration_ns, kernel.step, kernel.start_ns - START_NS);
    let of = |gpu: i32, step| (Some(gpu), Some(2000 + i64::from(gpu)), Some(step), (step + 1) * 1_000_000 + 1000);
    assert_eq!(
        tally(kernels.iter().map(placed)),
        tally([0, 1].into_iter().flat_map(|gpu| [0, 1, 2].map(|it| of(gpu, it))))
    );
    let kernel = &kernels[0];
    assert_eq!((kernel.name.as_str(), kernel.tid), ("void gemm<float>(int)", Some(7)));
    assert_eq!((kernel.grid_threads_x, kernel.shared_bytes, kernel.registers), (Some(512), Some(16), None));
    let site = scratch.rows::<CallSite>().into_iter().find(|site| Some(site.call_site) == kernel.call_site);
    assert_eq!(site.unwrap().operator.as_deref(), Some("aten::mm"));
    assert!(graphs.len() == 6 && graphs.iter().all(|graph| graph.name == "CUDA graph" && graph.step.is_some()));

    let calls = tally(scratch.rows::<ApiCall>().into_iter().map(|call| call.name.to_string()));
    assert_eq!(calls, ["aten::mm", "cudaGraphLaunch", "cudaLaunchKernel"].map(|name| (name.to_owned(), 6)));
    let copy = &scratch.rows::<Transfer>()[0];
    assert_eq!(
        (copy.name.as_str(), copy.source_memory.as_deref(), copy.bytes),
        ("Memcpy HtoD", Some("pageable"), Some(64))
    );
    let marks =
        scratch.rows::<Marker>().into_iter().filter(|it| it.kind == "mark" && it.domain.as_deref() == Some("mine"));
    assert_eq!((marks.count(), scratch.rows::<Step>().len()), (6, 6));
    let devices = tally(scratch.rows::<Device>().into_iter().map(|gpu| (gpu.device, gpu.name.to_string())));
    assert_eq!(devices, [((0, "NVIDIA H200".to_owned()), 1), ((1, "NVIDIA H100".to_owned()), 1)]);
    assert!(scratch.rows::<Process>().iter().map(|process| process.name.as_str()).eq(["python"; 2]));

    convert(&scratch, "-i a.sqlite --ranks 0 -f jsonl -d text").success();
    let text: String = files(&scratch.path("text")).iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    assert!(text.contains("node7") && text.contains("H200") && !text.contains("H100") && !text.contains("hunter2"));
    assert_eq!(report(&scratch, "a.sqlite")["steps"], report(&scratch, "gputap-out")["steps"]);
}

#[test]
fn work_that_names_only_its_node_belongs_to_that_nodes_graph() {
    let scratch = Scratch::new();
    export(&scratch);
    let nodes = "DROP TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
        ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD graphNodeId; ALTER TABLE CUPTI_ACTIVITY_KIND_MEMCPY ADD graphNodeId;
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET graphNodeId = (2 << 32) + 68 WHERE correlationId > 1;
        UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET graphNodeId = 5 << 32;";
    rusqlite::Connection::open(scratch.path("a.sqlite")).unwrap().execute_batch(nodes).unwrap();
    convert(&scratch, "-i a.sqlite").success();
    assert_eq!(tally(scratch.rows::<Kernel>().iter().map(|it| it.graph_id)), [(None, 2), (Some(2), 4)]);
    assert_eq!(tally(scratch.rows::<Transfer>().iter().map(|it| it.graph_id)), [(Some(5), 6)]);
}

#[test]
fn a_kernel_has_the_name_that_gputap_gives_it_so_that_diff_can_match_them() {
    let scratch = Scratch::new();
    export(&scratch);
    let spelling = "UPDATE StringIds SET value = 'void fill<(unsigned int)4>(float *)' WHERE id = 1;
        INSERT INTO StringIds VALUES (7, '_Z4fillILj4EEvPf');
        ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD mangledName DEFAULT 7;
        DROP TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE; DROP TABLE CUPTI_ACTIVITY_KIND_MEMCPY;";
    rusqlite::Connection::open(scratch.path("a.sqlite")).unwrap().execute_batch(spelling).unwrap();
    scratch.run("", "cuda duration=5000 repeat=3 { push=step kernel=_Z4fillILj4EEvPf sleep=1 pop }");
    let diff = Outcome::of(&mut scratch.gputap("diff a.sqlite gputap-out --format json")).success().stdout;
    let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
    let [kernel] = &diff["kernels"].as_array().unwrap()[..] else { panic!("{diff}") };
    assert_eq!(kernel["name"], "void fill<4u>(float*)");
    assert_eq!(
        ["before_calls", "after_calls", "after_ns"].map(|key| kernel[key].as_f64().unwrap()),
        [1.0, 1.0, 5000.0]
    );
}

#[test]
fn a_report_is_exported_by_nsys_and_without_that_the_command_is_given() {
    let scratch = Scratch::new();
    export(&scratch);
    std::fs::write(scratch.path("a.nsys-rep"), "NVIDIA Tegra Profiler Report 2026@1").unwrap();
    let convert = |input| Outcome::of(scratch.gputap(&format!("convert -i {input}")).env("PATH", scratch.path("")));
    assert!(!convert("a.nsys-rep").says("nsys export --type sqlite").status.success());
    let stand_in = "#!/bin/sh\n[ \"$1 $2 $3 $4\" = 'export --type sqlite --output' ] && /bin/cp a.sqlite \"$5\"\n";
    std::fs::write(scratch.path("nsys"), stand_in).unwrap();
    std::fs::set_permissions(scratch.path("nsys"), std::fs::Permissions::from_mode(0o755)).unwrap();
    convert("a.nsys-rep -d .hidden").success().says("12 kernels");
    convert(". -d both").success().says("12 kernels").says("read only if it is named");
}
