// What HIP, HSA and ROCTx do for a job, as the SDK sees it.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../standin.h"
#include "sdk.h"

enum { LAUNCH, GRAPH, COPY, ALLOCATE, FREE, SYNCHRONIZE };
const char* const HIP_FUNCTIONS[] = {"hipLaunchKernel", "hipGraphLaunch", "hipMemcpyAsync", "hipMalloc", "hipFree", "hipDeviceSynchronize", NULL};

const char* const RCCL_FUNCTIONS[] = {"ncclAllReduce", "ncclSend", "ncclRecv", "ncclGroupStart", "ncclGroupEnd",
                                      "ncclCommInitRankConfig", "ncclCommSplit", NULL};

const char* standin_node = "node";
uint64_t standin_entry, standin_tensor_percent, last_object;
_Atomic int untraced_dispatches;
uint32_t standin_correlation = 1;
_Thread_local uint32_t standin_stream = 7;
_Thread_local uint64_t standin_duration = 1000;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, ending = PTHREAD_MUTEX_INITIALIZER;
static struct work* newest;
static uint64_t last_dispatch, last_span;
static char *symbols[512], *modules[8];

static uint64_t fresh_id(void) { return __atomic_fetch_add(&standin_correlation, 1, __ATOMIC_RELAXED); }

// Runs the statement that follows inside a call, with `id` set.
#define CALL(kind, operation, payload) \
  for (uint64_t id = fresh_id(), once = (report(kind, operation, 1, id, payload), 1); once; once = 0, report(kind, operation, 2, id, payload))
#define ON_STREAM CALL(STREAMS, 3, ((uint64_t[]){24, standin_stream, 0}))

void wait_for_the_gpu(void) {
  pthread_mutex_lock(&ending);
  for (struct work *work = __atomic_exchange_n(&newest, NULL, __ATOMIC_ACQ_REL), *older; work; free(work), work = older)
    older = work->older, after_dispatch(work), trace(DISPATCHES, &work->record);
  pthread_mutex_unlock(&ending);
}

static void* be_the_gpu(void* nothing) {
  for (;; usleep(2000)) wait_for_the_gpu();
  return NULL;
}

static void report_symbol(uint64_t kernel, uint32_t phase) {
  uint64_t symbol[11] = {88, kernel, 100, (uintptr_t)symbols[kernel], [7] = 16 | 32ull << 32, 4};
  report(CODE, 2, phase, 0, symbol);
}

// The odd ones are in memory, and the others in a file.
static void report_module(uint64_t id, uint32_t phase) {
  static char bytes[1 << 20], uri[4096];
  FILE* file = fopen(modules[id], "r");
  size_t size = fread(bytes, 1, sizeof bytes, file);
  sprintf(uri, "file://%%2e/%s#offset=0x0&size=%zu", modules[id], size);
  report(CODE, 1, phase, 0, (uint64_t[]){88, id, GPU_AGENT, 0, (uintptr_t)uri, LOADED_AT, 1 << 20, LOADED_AT, 1 + id % 2, id % 2 * (uintptr_t)bytes, size});
  fclose(file);
}

void report_code(uint32_t phase) {
  pthread_mutex_lock(&lock);
  for (int kernel = 1; symbols[kernel]; kernel++) report_symbol(kernel, phase);
  for (uint64_t id = 1; id <= last_object; id++) report_module(id, phase);
  if (phase == 2) report(CODE, 1, phase, 0, (uint64_t[11]){88, 100});
  pthread_mutex_unlock(&lock);
}

void standin_load_module(const char* path) { modules[last_object + 1] = strdup(path), report_module(++last_object, 1); }

static uint64_t kernel_named(const char* name) {
  uint64_t kernel = 1;
  pthread_mutex_lock(&lock);
  while (symbols[kernel] && (strncmp(symbols[kernel], name, strlen(name)) || strcmp(symbols[kernel] + strlen(name), ".kd"))) kernel++;
  if (!symbols[kernel] && asprintf(&symbols[kernel], "%s.kd", name) > 0) report_symbol(kernel, 1);
  pthread_mutex_unlock(&lock);
  return kernel;
}

static void dispatch(const char* name) {
  uint64_t kernel = kernel_named(name);
  untraced_dispatches += !active;
  CALL(HSA, 0, NULL) if (active) {
    struct work* work = calloc(1, sizeof *work);
    struct launch launch = {128, GPU_AGENT, 2, kernel, __atomic_add_fetch(&last_dispatch, 1, __ATOMIC_RELAXED), 16, 1024, {256, 1, 1}, {1024, 1, 1}};
    uint64_t start = now();
    work->record = (typeof(work->record)){184, DISPATCHES, 2, id, ask_for_stamp(11, id), gettid(), start, start + standin_duration, launch};
    work->object = last_object, work->entry = standin_entry;
    before_dispatch(work);
    for (work->older = newest; !__atomic_compare_exchange_n(&newest, &work->older, work, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);) continue;
  }
}

void standin_launch(const char* name, enum standin_manner manner) {
  if (manner == UNANNOUNCED) return dispatch(name);
  ON_STREAM CALL(HIP, LAUNCH, NULL) {
    if (manner == STUCK) ask_for_stamp(11, id);
    else dispatch(name);
  }
}

void standin_launch_graph(int kernels) {
  ON_STREAM CALL(HIP, GRAPH, NULL) while (kernels--) dispatch(standin_node);
}

void standin_copy(uint64_t bytes) {
  ON_STREAM CALL(HIP, COPY, NULL) if (active)
    trace(COPIES, (uint64_t[]){96, COPIES | 2ull << 32, id, ask_for_stamp(10, id), gettid(), now(), now() + 500, GPU_AGENT, CPU_AGENT, bytes, 0, 0});
}

void standin_allocate_and_free(uint64_t bytes) {
  CALL(HIP, ALLOCATE, NULL) trace(ALLOCATIONS, (uint64_t[]){88, ALLOCATIONS | 1ull << 32, id, 0, 0, gettid(), now(), now() + 9, GPU_AGENT, 4096, bytes});
  CALL(HIP, FREE, NULL) trace(ALLOCATIONS, (uint64_t[]){88, ALLOCATIONS | 3ull << 32, id, 0, 0, gettid(), now(), now() + 9, 0, 4096, 0});
  trace(SCRATCHES, (uint64_t[]){96, SCRATCHES | 1ull << 32, 0, 0, 0, GPU_AGENT, 2, gettid(), now(), now() + 9, 0, 2 * bytes});
}

void standin_call(const char* runtime, const char* driver) {
  uint64_t marker[4] = {32};
  if (!driver) CALL(RCCL, 0, NULL) standin_launch(runtime, PLAIN);
  else if (strstr(driver, "Profiler")) CALL(CONTROL, !strcmp(driver, "cuProfilerStart"), marker) continue;
  else CALL(HIP, SYNCHRONIZE, NULL) wait_for_the_gpu();
}

// The arguments are at the offsets of AMD's header. A communicator is an address, which differs from rank to rank.
static uint64_t rccl_call, communicator, made;
static void report_rccl(const char* function, uint64_t number, uint32_t phase) {
  enum { BYTE = 0, FLOAT = 7 };
  uint64_t rank = standin_variable("RANK"), operation = 0, data[24] = {sizeof data};
  while (strcmp(RCCL_FUNCTIONS[operation], function)) operation++;
  if (operation == 0) data[3] = number, data[4] = BYTE, data[5] = communicator;
  if (operation == 1 || operation == 2) data[2] = 16, data[3] = FLOAT | number << 32, data[4] = communicator;
  if (operation == 5) data[1] = (uintptr_t)&made, data[2] = standin_variable("WORLD_SIZE") | number << 32, data[18] = rank << 32;
  if (operation == 6) data[1] = communicator, data[2] = number | rank << 32, data[3] = (uintptr_t)&made;
  if (operation >= 5 && phase == 2) communicator = made = (uintptr_t)malloc(8) + 8 * rank;
  report(RCCL, operation, phase, rccl_call, data);
}

void standin_enter_nccl(const char* function, uint64_t number) { rccl_call = fresh_id(), report_rccl(function, number, 1); }
void standin_leave_nccl(const char* function, uint64_t number) { report_rccl(function, number, 2); }

static uint64_t roctx(uint32_t operation, uint64_t argument) {
  uint64_t marker[4] = {32, argument};
  CALL(MARKERS, operation, marker) marker[3] = __atomic_add_fetch(&last_span, 1, __ATOMIC_RELAXED);
  return marker[3];
}

void get_thread_id(void) { roctx(5, 0); }

// One call of each API that the job has no verb for.
void other_calls(void) {
  for (const uint32_t* kind = (uint32_t[]){HSA_AMD, HIP_COMPILER, ROCDECODE, ROCJPEG, 0}; *kind; kind++) CALL(*kind, 0, NULL) continue;
  get_thread_id();
  CALL(NAMING, 2, ((uint64_t[4]){32, (uintptr_t)"gpu"})) continue;
}

void standin_mark(const char* name) { roctx(0, (uintptr_t)name); }
void standin_push(const char* name) { roctx(1, (uintptr_t)name); }
void standin_pop(void) { roctx(2, 0); }
uint64_t standin_start(const char* name) { return roctx(3, (uintptr_t)name); }
void standin_end(uint64_t span) { roctx(4, span); }
bool standin_is_traced(void) { return active; }
void standin_start_process(void) { start_sdk(); }
void standin_start_gpu(void) { pthread_create(&(pthread_t){0}, NULL, be_the_gpu, NULL); }

// These are CUDA's alone.
void standin_memset(uint64_t bytes) { abort(); }
void standin_capture_graph(int kernels) { abort(); }
bool standin_another_tool(bool subscribes) { abort(); }
