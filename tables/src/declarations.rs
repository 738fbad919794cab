//! Every table's columns. `docs/tables.md` is made from this file.
//!
//! Stored files must open in every later release: a column is never removed, renamed or retyped, and a new one is
//! optional. Integers are signed, since Spark misreads unsigned ones.

use crate::declare::{origin, tables};
use crate::value::Text;

origin! {
    /// The columns that every table starts with.
    Origin {
        /// Joins the runs of all hosts and restarts: `--job`, else the launcher's id, else `run`.
        job: Text,
        /// The gputap process that recorded the row.
        run: Text,
        /// The host's name.
        host: Text,
        /// The process, as gputap's PID namespace numbers it.
        pid: i64,
        /// The process's global rank, from its framework or its launcher.
        rank: i32,
    }
}

tables! {
    /// Where work was launched from. Each process describes its own, so join on `run`, `pid` and `call_site`.
    small CallSites = call_sites of CallSite {
        /// A hash of the other columns, so it is the same on every rank and in every run of the same code.
        call_site: i64,
        /// The file of the innermost frame that is the user's own. For the backward pass, it is that of the forward pass.
        file: Option<Text>,
        /// That frame's line.
        line: Option<i32>,
        /// That frame's function.
        function: Option<Text>,
        /// The frames from the innermost, each on a line of its own as `function (file:line)`.
        stack: Option<Text>,
        /// The path of the innermost module, such as `blocks.3.mlp`. In JAX, the compiled function.
        module: Option<Text>,
        /// The innermost operator, such as `aten::addmm`. In JAX, the HLO operation.
        operator: Option<Text>,
        /// `forward`, `backward` or `optimizer`. Recomputation is `backward`.
        phase: Option<Text>,
        /// The operands of a matrix product, a convolution or attention, as `[[128, 768], [768, 3072]]`. Null where they are not known to be current.
        shapes: Option<Text>,
        /// The operands' types, as `bfloat16, bfloat16`.
        dtypes: Option<Text>,
        /// The FLOPs of the operator's call, for its first kernel. Its other kernels have 0, so a sum over kernels is right.
        flops: Option<i64>,
        /// Where the model is in an installed package, the file of the innermost frame in that package.
        model_file: Option<Text>,
        /// That frame's line.
        model_line: Option<i32>,
        /// That frame's function.
        model_function: Option<Text>,
    }

    /// A kernel dispatch, or the execution of a workload in Arm NN.
    detail Kernels = kernels of Kernel {
        /// The demangled name, or in Arm NN the layer's, unless a `rename` stage gave it another.
        name: Text,
        /// When it began on the GPU; where that is unknown, when it was launched.
        start_ns: i64,
        /// Null where the vendor's library gave no usable times, as for a kernel that was still running at exit.
        duration_ns: Option<i64>,
        /// The name as it stands in the binary.
        mangled_name: Option<Text>,
        /// Runs from 1 in each process: on NVIDIA in the order of delivery, and on AMD in that of dispatch.
        dispatch_id: Option<i64>,
        /// Its launch in `api_calls`, within the process. All kernels of one graph launch share it. It never wraps.
        correlation_id: Option<i64>,
        /// The GPU, as numbered in `devices` for this process.
        device: Option<i32>,
        /// The stream.
        stream: Option<i64>,
        /// The hardware queue: on NVIDIA, the channel.
        queue: Option<i64>,
        /// The launching thread. Null if the launch was not seen; so are `marker` and `launch_ns`, and `step` unless steps come from the kernels.
        tid: Option<i64>,
        /// The innermost pushed range on the launching thread at launch time.
        marker: Option<Text>,
        /// The step at launch time, from 0 in each process.
        step: Option<i64>,
        /// When the launch call began. The clocks differ a little, so this may be after `start_ns`.
        launch_ns: Option<i64>,
        /// The CUDA graph that it is a node of, or Arm NN's network.
        graph_id: Option<i64>,
        /// The grid's width in threads, not in blocks.
        grid_threads_x: Option<i64>,
        /// The grid's height in threads.
        grid_threads_y: Option<i64>,
        /// The grid's depth in threads.
        grid_threads_z: Option<i64>,
        /// A block's width in threads.
        block_x: Option<i32>,
        /// A block's height in threads.
        block_y: Option<i32>,
        /// A block's depth in threads.
        block_z: Option<i32>,
        /// Registers for each thread.
        registers: Option<i32>,
        /// Shared memory for each block, static and dynamic.
        shared_bytes: Option<i64>,
        /// Local memory for each thread.
        scratch_bytes: Option<i64>,
        /// What `name` was before the first `rename` stage. Null if it went through none.
        original_name: Option<Text>,
        /// On AMD, accumulation registers for each thread. `registers` counts the vector ones.
        accum_registers: Option<i32>,
        /// On AMD, scalar registers for each wave.
        scalar_registers: Option<i32>,
        /// In Arm NN, the back end that ran it, such as `CpuRef`.
        backend: Option<Text>,
        /// True if it had to be handed over before it had ended, at a hang or at exit. Else null.
        unfinished: Option<bool>,
        /// Where only samples are traced, a number that is the same within one sample of a process. Else null.
        sample: Option<i64>,
        /// Where it was launched from, in `call_sites`.
        call_site: Option<i64>,
        /// In a sample, for how many like it it stands in an estimate of the whole run. It is 0 in a sample's first step. Null counts as 1.
        weight: Option<i32>,
    }

    /// A copy or a memset. Columns that `kernels` has too mean the same.
    detail Copies = copies of Transfer {
        /// `Memcpy HtoD`, `Memcpy DtoH`, `Memcpy DtoD`, `Memcpy HtoH`, `Memcpy PtoP`, `Memcpy` or `Memset`.
        name: Text,
        /// When it began on the GPU.
        start_ns: i64,
        /// Null where there were no usable times.
        duration_ns: Option<i64>,
        /// `host_to_device`, `device_to_host`, `device_to_device`, `host_to_host`, `peer_to_peer` or `memset`.
        direction: Option<Text>,
        /// The bytes moved or set.
        bytes: Option<i64>,
        /// The kind of memory copied from: `pageable`, `pinned`, `device` or `managed`.
        source_memory: Option<Text>,
        /// The kind of memory copied to, with the values of `source_memory`.
        target_memory: Option<Text>,
        /// Its launch in `api_calls`.
        correlation_id: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// The stream.
        stream: Option<i64>,
        /// The hardware queue.
        queue: Option<i64>,
        /// The launching thread.
        tid: Option<i64>,
        /// The innermost pushed range at launch time.
        marker: Option<Text>,
        /// The step at launch time.
        step: Option<i64>,
        /// When the launch call began.
        launch_ns: Option<i64>,
        /// The CUDA graph that it is a node of.
        graph_id: Option<i64>,
        /// The GPU that it went to, where that is known to be another.
        target_device: Option<i32>,
        /// The sample that it is in.
        sample: Option<i64>,
        /// Where it was launched from, in `call_sites`.
        call_site: Option<i64>,
        /// For how many like it it stands.
        weight: Option<i32>,
    }

    /// An allocation or a free, as the driver sees it: a framework's caching allocator makes few.
    detail Allocations = allocations of Allocation {
        /// `allocate` or `free`.
        name: Text,
        /// When it happened.
        start_ns: i64,
        /// Null on NVIDIA, where it is an instant.
        duration_ns: Option<i64>,
        /// The size.
        bytes: Option<i64>,
        /// The address, which pairs a free with its allocation.
        address: Option<i64>,
        /// `pageable`, `pinned`, `device`, `managed`, or on AMD a queue's `scratch`.
        memory: Option<Text>,
        /// The call in `api_calls`, where all calls are traced.
        correlation_id: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// The thread that asked for it. Null on NVIDIA.
        tid: Option<i64>,
    }

    /// A call of the runtime or the driver, or a framework's operator. Driver calls that a recorded runtime call makes are left out.
    detail ApiCalls = api_calls of ApiCall {
        /// The function.
        name: Text,
        /// When it was called.
        start_ns: i64,
        /// How long it took.
        duration_ns: Option<i64>,
        /// `cuda_runtime`, `cuda_driver`, `hip_runtime`, `hsa_core`, `hsa_amd_ext`, `rccl` and the like; from PyTorch, `cpu_op`.
        domain: Text,
        /// Ties it to the work that it launched, within the process.
        correlation_id: Option<i64>,
        /// The calling thread.
        tid: Option<i64>,
        /// The innermost pushed range on that thread.
        marker: Option<Text>,
        /// The step that was open.
        step: Option<i64>,
        /// For a launch or a wait for the GPU, its row in `call_sites`.
        call_site: Option<i64>,
    }

    /// A range or a mark, or an inference in Arm NN.
    detail Markers = markers of Marker {
        /// Its message.
        name: Text,
        /// When it was opened.
        start_ns: i64,
        /// 0 for a mark. Null for a range that was never closed, as when the job was killed inside it.
        duration_ns: Option<i64>,
        /// `range` (push and pop), `span` (start and end, from any thread), `mark`, or the `pause` or `resume` of the capture.
        kind: Text,
        /// Its NVTX domain; null for the default one.
        domain: Option<Text>,
        /// The thread that opened it.
        tid: Option<i64>,
        /// How many pushed ranges, of any domain, were around it on that thread. Null for a span.
        depth: Option<i32>,
        /// The step that was open, or that it began.
        step: Option<i64>,
        /// Whether this range is the step itself.
        is_step: bool,
    }

    /// One rank's part in an operation of NCCL's or RCCL's. Columns that `kernels` has too are those of its kernel.
    detail Collectives = collectives of Collective {
        /// `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast`, `reduce`, `gather`, `scatter`, `send`, `recv` and the like.
        name: Text,
        /// When its kernel began; where that is unknown, when it was called.
        start_ns: i64,
        /// Its kernel's time, with the waiting for other ranks. Null where it has none, or cannot be tied to one.
        duration_ns: Option<i64>,
        /// The communicator's id, which is the same on every rank; from PyTorch's traces, the process group's name.
        communicator: Option<Text>,
        /// Its number in the communicator, from 0 and the same on every rank. Sends and receives are counted for each peer.
        sequence: Option<i64>,
        /// What one rank gives or gets; in an all-to-all, what it gives to one other.
        bytes: Option<i64>,
        /// For a send or a receive, the other side's `member` in `communicators`.
        peer: Option<i32>,
        /// How many operations share its kernel.
        together: Option<i32>,
        /// Its kernel's launch.
        correlation_id: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// The stream.
        stream: Option<i64>,
        /// The graph that replayed it.
        graph_id: Option<i64>,
        /// The calling thread.
        tid: Option<i64>,
        /// The step at the call.
        step: Option<i64>,
        /// When it was called.
        launch_ns: Option<i64>,
        /// Where its kernel was launched from, in `call_sites`.
        call_site: Option<i64>,
    }

    /// What a thread was doing while its GPU was idle, or in a slow step. What is recorded exactly is kept at any time.
    detail HostSamples = host_samples of HostSample {
        /// When it began, or when the stack was read.
        start_ns: i64,
        /// How long it lasted, or the time that the sample stands for. What lasts long has a row for each half second.
        duration_ns: i64,
        /// The thread.
        tid: Option<i64>,
        /// The step in whose time it began.
        step: Option<i64>,
        /// Where the thread was, in `call_sites`.
        call_site: Option<i64>,
        /// `data_loading`, `synchronize`, `garbage_collection`, `compile`, `checkpoint`, `operator` or `python`.
        cause: Text,
        /// True if its start and end were recorded, and false for a sample of the stack.
        is_exact: bool,
    }

    /// One hardware counter of one dispatch.
    detail Counters = counters of Counter {
        /// The kernel.
        name: Text,
        /// When it began.
        start_ns: Option<i64>,
        /// How long it ran.
        duration_ns: Option<i64>,
        /// Its row in `kernels`.
        dispatch_id: i64,
        /// The counter.
        counter: Text,
        /// Its value, summed over the hardware's units.
        value: f64,
        /// The kernel's launch in `api_calls`.
        correlation_id: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// The kernel's step.
        step: Option<i64>,
        /// When it was launched.
        launch_ns: Option<i64>,
    }

    /// Samples of the program counter at one instruction.
    detail PcSamples = pc_samples of PcSample {
        /// The kernel, or a function that it called and that was not inlined.
        kernel: Option<Text>,
        /// When they were taken; on NVIDIA, when they were read, up to a second later.
        start_ns: Option<i64>,
        /// The instruction's offset: on AMD in its code object, and on NVIDIA in its function.
        offset: Option<i64>,
        /// The disassembled instruction.
        instruction: Option<Text>,
        /// Why the wave did not issue it, such as `waitcnt`. Null if it did, or if that is unknown.
        stall_reason: Option<Text>,
        /// How many samples.
        count: i64,
        /// Its source file.
        file: Option<Text>,
        /// Its line in the source file.
        line: Option<i32>,
        /// The kernel's row in `kernels`.
        dispatch_id: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// The kernel's step.
        step: Option<i64>,
        /// When it was launched.
        launch_ns: Option<i64>,
        /// The function's name as it stands in the binary.
        mangled_name: Option<Text>,
        /// A hash of the cubin or the code object.
        code_object: Option<i64>,
    }

    /// One instruction in the thread trace of one dispatch, added up over the traced waves. Times are in shader cycles.
    detail Instructions = instructions of Instruction {
        /// The kernel, or the function that the instruction is in.
        kernel: Option<Text>,
        /// The dispatch's row in `kernels`.
        dispatch_id: Option<i64>,
        /// The code object's id in its process.
        code_object_id: i64,
        /// The instruction's address in the code object.
        offset: i64,
        /// The disassembled instruction.
        instruction: Text,
        /// How often it ran.
        hits: i64,
        /// The cycles that it took, with its stalls.
        latency: i64,
        /// The cycles in which it could not issue.
        stall: i64,
        /// The cycles between the end of the instruction before it and its start.
        idle: i64,
        /// Its source file.
        file: Option<Text>,
        /// Its line in the source file.
        line: Option<i32>,
    }

    /// One wave in a thread trace. Columns that `instructions` has too are added up over the wave's instructions.
    detail Waves = waves of Wave {
        /// The function of its first instruction.
        kernel: Option<Text>,
        /// The dispatch's row in `kernels`.
        dispatch_id: Option<i64>,
        /// The shader engine that it ran on.
        shader_engine: i32,
        /// The compute unit within the shader engine.
        compute_unit: i32,
        /// The SIMD within the compute unit.
        simd: i32,
        /// The slot within the SIMD.
        slot: i32,
        /// The cycle at which it began.
        begin_cycle: i64,
        /// The cycle at which it ended.
        end_cycle: i64,
        /// How many instructions it ran.
        hits: i64,
        /// The cycles that its instructions took, with their stalls.
        latency: i64,
        /// The cycles in which its instructions could not issue.
        stall: i64,
        /// The cycles between its instructions.
        idle: i64,
    }

    /// A raw thread trace that gputap saved: one shader engine's, of one dispatch.
    small ThreadTraces = thread_traces of ThreadTrace {
        /// The name of its `.att` file.
        name: Text,
        /// The dispatch's row in `kernels`.
        dispatch_id: i64,
        /// The GPU.
        device: Option<i32>,
        /// The shader engine.
        shader_engine: i32,
        /// The name of the folder beside it that it was decoded into. Null if it could not be.
        folder: Option<Text>,
    }

    /// One kernel's calls on one GPU in one window of time. Calls that came after the row was written get a further row.
    small KernelStats = kernel_stats of KernelStat {
        /// The kernel.
        name: Text,
        /// The start of the window in which the calls began.
        start_ns: i64,
        /// The window's length.
        duration_ns: Option<i64>,
        /// The GPU.
        device: Option<i32>,
        /// How many calls there were, less those that have no duration.
        calls: i64,
        /// The sum of their durations.
        total_ns: i64,
        /// The shortest duration.
        min_ns: i64,
        /// The longest duration.
        max_ns: i64,
        /// The median, within 1%.
        p50_ns: i64,
        /// The 90th percentile.
        p90_ns: i64,
        /// The 99th percentile.
        p99_ns: i64,
        /// The durations as `bucket:count` pairs, parted by spaces, which add up over rows. Bucket `i` ends at 2^((i + 1) / 128) seconds.
        histogram: Text,
        /// True where only samples are traced: it has only the calls that fell into one. Else null.
        sampled: Option<bool>,
        /// As in `kernels`. Multiply by it for an estimate of the whole run.
        weight: Option<i32>,
    }

    /// A step of training or of inference.
    small Steps = steps of Step {
        /// The name of its range, else `step` or `token`.
        name: Text,
        /// When it began: when its range opened or, if that is later, when the previous step ended on the GPU.
        start_ns: i64,
        /// Its wall time, until its range has closed and its work on the GPU has ended. Null if its range never closed, in a `late` row, and where the optimizer's kernels were not traced in part of it or had not finished.
        duration_ns: Option<i64>,
        /// Its number, as in the other tables.
        step: i64,
        /// What made it: `marker`, `optimizer`, `token` or `period`. A `late` row is no step, and holds work that came after the step's own row.
        rule: Text,
        /// How many kernels it launched.
        launches: Option<i64>,
        /// The sum of their durations.
        kernel_ns: Option<i64>,
        /// How long at least one of its kernels or copies was running.
        busy_ns: Option<i64>,
        /// Where only samples are traced, whether it fell into one. If not, `launches`, `kernel_ns` and `busy_ns` are null.
        sampled: Option<bool>,
        /// The `weight` of its kernels.
        weight: Option<i32>,
        /// In an inference server, what it did: `prefill`, `decode`, `mixed`, `draft`, `verify`, `idle` or `other`.
        kind: Option<Text>,
        /// How many tokens that was for, if the server says. For `draft` and `verify`, how many requests.
        tokens: Option<i64>,
    }

    /// Where one GPU's time went in one step, or in one second outside any step. It is worked out before any filter.
    small GpuTime = gpu_time of GpuTime {
        /// The GPU.
        device: Option<i32>,
        /// The step. Null for the part of a second that is in no step.
        step: Option<i64>,
        /// When the time that the row covers begins.
        start_ns: i64,
        /// The time that the row covers, which is the sum of the next four columns. Time that was not traced is left out.
        duration_ns: i64,
        /// The time in which a kernel ran that is not NCCL's or RCCL's.
        compute_ns: i64,
        /// The time in which NCCL's or RCCL's kernels ran, and no other kernel.
        exposed_comm_ns: i64,
        /// The time in which copies or memsets ran, and no kernel.
        exposed_copy_ns: i64,
        /// The time in which the GPU ran nothing for this process.
        idle_ns: i64,
        /// The part of `idle_ns` that is in gaps under a millisecond, as between launches.
        short_gaps_ns: Option<i64>,
        /// The GPU's idle time between the previous step and this one. It is counted in rows that have no step.
        idle_before_ns: Option<i64>,
        /// How many kernels began.
        kernels: Option<i64>,
        /// How many copies and memsets began.
        copies: Option<i64>,
        /// How many kernels have no duration, because they had not finished at a hang or at exit.
        unfinished_kernels: Option<i64>,
        /// How many of the copies were from or to pageable memory.
        pageable_copies: Option<i64>,
        /// The bytes of those copies.
        pageable_bytes: Option<i64>,
        /// The sum of the durations of those copies.
        pageable_ns: Option<i64>,
        /// True if part of the step or second was not traced: in a pause, or between two samples. Else null.
        partial: Option<bool>,
        /// `compute_ns` for all of the process's GPUs as if they were one. One GPU's row has it, and the others have 0. Null while the process has used one GPU.
        process_compute_ns: Option<i64>,
        /// `exposed_comm_ns` for all of the process's GPUs, given as `process_compute_ns` is.
        process_exposed_comm_ns: Option<i64>,
        /// `exposed_copy_ns` for all of the process's GPUs, given as `process_compute_ns` is.
        process_exposed_copy_ns: Option<i64>,
        /// The time in which none of the process's GPUs ran anything, given as `process_compute_ns` is.
        process_idle_ns: Option<i64>,
        /// As in `kernels`. Multiply by it for an estimate of the whole run.
        weight: Option<i32>,
    }

    /// A gap of a millisecond or more in which none of a process's GPUs worked. The ten longest of every ten seconds are kept.
    small Gaps = gaps of Gap {
        /// When it began.
        start_ns: i64,
        /// How long it lasted.
        duration_ns: i64,
        /// The step of the work that ended it.
        step: Option<i64>,
        /// The shortest range on the host that covers half of it.
        host_range: Option<Text>,
        /// The shortest API call or operator that covers half of it.
        host_call: Option<Text>,
        /// The cause of most of it, as in `idle_stats`.
        cause: Option<Text>,
        /// Where that cause is, in `call_sites`.
        call_site: Option<i64>,
    }

    /// One cause at one place, in one step or in one second outside any step. It is worked out before any filter.
    small IdleStats = idle_stats of IdleStat {
        /// When the step or the second begins.
        start_ns: i64,
        /// The step.
        step: Option<i64>,
        /// One of those of `host_samples`, `launch_overhead` or `unknown`.
        cause: Text,
        /// Where the cause is, in `call_sites`.
        call_site: Option<i64>,
        /// For `python` and `unknown`, the shortest range on the host that covers half of the gap.
        host_range: Option<Text>,
        /// The time in which none of the process's GPUs ran anything for this cause. The rows add up to the idle time of `gpu_time`.
        idle_ns: i64,
        /// The part of `idle_ns` in which an operator was slow at a shape that was new to it.
        new_shapes_ns: i64,
        /// The time in which only a copy from or to pageable memory ran.
        pageable_ns: i64,
        /// The bytes that were copied in that time.
        pageable_bytes: i64,
        /// How many exact rows of `host_samples` began.
        calls: i64,
        /// The sum of their durations.
        host_ns: i64,
        /// As in `kernels`. It is null for checkpoints, compiles and garbage collections, which are seen between samples too, and 0 for the other causes of a slow step there.
        weight: Option<i32>,
    }

    /// What a process did in place of steps. Of the time between two steps, each name gets one row, from a millisecond.
    small Phases = phases of Phase {
        /// `startup`, `compile`, `checkpoint`, `evaluation`, `other`, or `unrecorded` for a pause or for missing steps.
        name: Text,
        /// When the step before it ended. For `startup`, when the command or the process began.
        start_ns: i64,
        /// Its part of the time until the next step. For `startup`, the time until the process connected.
        duration_ns: i64,
        /// The step before it.
        step: Option<i64>,
        /// For `other`, the shortest range on the host that covers half of it.
        host_range: Option<Text>,
    }

    /// The state of PyTorch's allocator at the end of a step, or when it ran out of memory.
    small Memory = memory of MemoryReading {
        /// When it was read.
        start_ns: i64,
        /// The step. With steps under 25 ms, or where only samples are traced, there is at most one row in 100 ms.
        step: Option<i64>,
        /// The GPU, as PyTorch numbers it.
        device: i32,
        /// What tensors take.
        allocated_bytes: i64,
        /// What the allocator has from the driver.
        reserved_bytes: i64,
        /// The most that tensors have taken, since the process began or the job reset the peak.
        peak_bytes: i64,
        /// The most that the allocator may reserve.
        limit_bytes: i64,
        /// The request that failed. Null at the end of a step.
        requested_bytes: Option<i64>,
        /// Where that request was made, in `call_sites`.
        call_site: Option<i64>,
    }

    /// What sampling has cost a process so far. There is a row after each sample, and whenever the job is a tenth older. All figures are shares of the time: 0.01 is 1%.
    small Overhead = overhead of Overhead {
        /// When it was measured.
        time_ns: i64,
        /// The step at that time.
        step: Option<i64>,
        /// By how much the steps are slower. It is measured, except for `unseen`.
        ratio: f64,
        /// The lower end of its 95% interval.
        low: f64,
        /// The upper end.
        high: f64,
        /// The part of `ratio` that is an estimate of what the job pays between samples.
        unseen: f64,
        /// By how much a traced step is slower than an untraced one, with the switching.
        tracing: f64,
        /// The part of the time that was traced.
        traced: f64,
        /// `max_overhead`.
        budget: Option<f64>,
        /// What the vendor's library does between samples: `off`, `idle` or `tracing`.
        between_samples: Text,
    }

    /// A finding about a running job. It gets a row when it is found, every five minutes while it holds, and when it no longer does.
    small Findings = findings of Finding {
        /// When it was judged.
        time_ns: i64,
        /// Its `id` in the report.
        finding: Text,
        /// False in the row that says that it no longer holds.
        is_active: bool,
        /// What was found.
        title: Text,
        /// The figures behind it.
        evidence: Text,
        /// What to change.
        advice: Text,
        /// The file to blame.
        file: Option<Text>,
        /// The line to blame.
        line: Option<i32>,
        /// That line's function.
        function: Option<Text>,
        /// The share of the job's time that it costs.
        share: Option<f64>,
        /// The time that it costs a step.
        cost_ns: Option<i64>,
    }

    /// The calls of one range in about ten seconds. Steps' own ranges are left out. It is worked out before any filter.
    small RangeStats = range_stats of RangeStat {
        /// The range's message.
        name: Text,
        /// When the first of the ranges or of their kernels began.
        start_ns: i64,
        /// How many of the ranges closed.
        calls: i64,
        /// The sum of their durations on the host.
        host_ns: i64,
        /// The sum of the durations of the kernels that were launched directly in such a range, each times its `weight`.
        kernel_ns: i64,
    }

    /// The work of one call site in about ten seconds. It is worked out before any filter.
    small CallSiteStats = call_site_stats of CallSiteStat {
        /// Its row in `call_sites`. Null for the work that has none.
        call_site: Option<i64>,
        /// When the first of the work began.
        start_ns: i64,
        /// How many kernels it launched, less those that have no duration.
        kernels: i64,
        /// How many copies and memsets it launched.
        copies: i64,
        /// The sum of the durations of both.
        total_ns: i64,
        /// The name of the first of the kernels.
        kernel: Option<Text>,
        /// As in `kernels`. Multiply by it for an estimate of the whole run.
        weight: Option<i32>,
    }

    /// A reading of a GPU, or of a counter of Arm NN's, at one time.
    small Metrics = metrics of Metric {
        /// What was read. Our own names end in their unit.
        name: Text,
        /// When it was read.
        time_ns: i64,
        /// The reading.
        value: f64,
        /// The value in words, where it is a set of flags; or the unit that another profiler gave.
        detail: Option<Text>,
        /// The GPU.
        device: Option<i32>,
        /// Its `uuid` in `devices`.
        uuid: Option<Text>,
    }

    /// A rank is a member of a communicator. It can have a second row, from when the communicator was destroyed.
    small Communicators = communicators of Communicator {
        /// As in `collectives`. `world` stands for all ranks of a PyTorch trace.
        communicator: Text,
        /// How many members it has. Null for one that was split from another.
        size: Option<i32>,
        /// This rank's number in the communicator. Null for one that was split from another.
        member: Option<i32>,
        /// The communicator that it was split from.
        parent: Option<Text>,
        /// The key that orders the members of a communicator that was split from another.
        split_key: Option<i32>,
        /// The global ranks of all members, parted by spaces, where a trace lists them.
        ranks: Option<Text>,
    }

    /// A process has finished no work on a GPU for `hang_after`. If it comes back, a second row has the same `start_ns`.
    small Hangs = hangs of Hang {
        /// The kernel that is stuck, else the last one.
        name: Text,
        /// When its last work ended.
        start_ns: i64,
        /// From then until this row.
        duration_ns: Option<i64>,
        /// `silent` for a hang, or `idle` for a rank that waits for nothing. In the second row, `resumed`, or `exited` if it ended without going on.
        state: Text,
        /// Whether `name` is a kernel that has not ended. On AMD that is never known.
        is_stuck: bool,
        /// The operation that it waits in, else the last that it called.
        collective: Option<Text>,
        /// The communicator of `collective`.
        communicator: Option<Text>,
        /// The number of `collective` in its communicator.
        sequence: Option<i64>,
        /// The other member, if `collective` is a send or a receive.
        peer: Option<i32>,
        /// Whether the process waits in `collective`.
        is_in_collective: bool,
        /// The pushed ranges that are open, a line each, by thread and from the outermost.
        open_ranges: Option<Text>,
        /// The Python stacks, as in `call_sites`, with an empty line between two threads. The thread that launches work is first.
        stack: Option<Text>,
    }

    /// A name that the job gave to one of its threads.
    small Threads = threads of Thread {
        /// The name.
        name: Text,
        /// The thread.
        tid: i64,
    }

    /// A GPU that a process could use.
    small Devices = devices of Device {
        /// The model.
        name: Text,
        /// Its number in this process's other rows.
        device: i32,
        /// The same for a GPU in every process and on every run.
        uuid: Option<Text>,
        /// Such as `sm_90` or `gfx942`.
        architecture: Option<Text>,
        /// Its memory.
        memory_bytes: Option<i64>,
        /// Its multiprocessors.
        compute_units: Option<i32>,
        /// The SIMD units of all of them. On NVIDIA, these are the warp schedulers.
        simds: Option<i32>,
        /// The most waves or warps that one of those holds.
        waves_per_simd: Option<i32>,
        /// The threads of a wave or a warp.
        wave_size: Option<i32>,
    }

    /// A process that was profiled. The row is written when it ends.
    small Processes = processes of Process {
        /// The base name of its program. Its arguments and environment are never stored.
        name: Text,
        /// When it connected.
        start_ns: i64,
        /// From then until its end was seen.
        duration_ns: Option<i64>,
        /// `unix` where its times are nanoseconds since 1970; else `source`.
        clock: Text,
        /// How often torchrun or Slurm had restarted it.
        attempt: i32,
        /// `exit`; `signal`; `abrupt` (a descendant that was killed, or called `_exit` without having used a GPU); `exec`; or `running`, if it outlived the run.
        ended: Option<Text>,
        /// Its exit status. Known only for the process that gputap started.
        exit_code: Option<i32>,
        /// The signal that killed it. Known only for the process that gputap started.
        signal: Option<i32>,
        /// Its kernels and copies that found no launch, and so have no `tid`, `marker` or `step`.
        unjoined: i64,
        /// The logical cores of its host.
        cpu_cores: Option<i32>,
    }

    /// Records that did not arrive.
    small Losses = losses of Loss {
        /// Where they were lost: `job`, `ring`, `socket`, `file`, `stage`, `sink` or `store`. Where the number of rows is unknown, it is `process`, with a `count` of processes, or `run`, with a `count` of 1.
        place: Text,
        /// Why they were lost.
        reason: Text,
        /// How many were lost.
        count: i64,
        /// The table that lacks them. Null where that is unknown, or they would not have been rows.
        table_name: Option<Text>,
        /// The one sink that lacks them. Null where every sink does.
        sink: Option<Text>,
        /// When gputap learnt of the first of them.
        time_ns: i64,
        /// Whether the sink that stored this row lacks the records. False where only another sink does.
        missing_here: Option<bool>,
    }
}

impl Table {
    /// Whether `one_step_in`, `keep_raw = false` and the flight recorder leave out its rows. They keep `collectives`,
    /// which cannot be rolled up on one host: the late rank is found by matching each operation across all hosts.
    #[doc(hidden)]
    pub fn is_thinned(self) -> bool {
        self.is_detail() && self != Self::Collectives
    }
}

impl Step {
    /// Whether an `aggregate` stage has added up its work.
    pub fn is_added_up(&self) -> bool {
        self.launches.is_some() || self.sampled.is_some()
    }
}
