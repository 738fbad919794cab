// A stand-in for libcupti, for tests with no GPU. It shows nothing about real hardware.
//
// Like the real one, it asks for buffers on the job's threads, keeps a buffer back while a record in it is
// unfinished, and delivers late (a plain flush gives only what was there at the flush before) and out of order
// (streams have separate buffers, and the newest goes first). Records are written by offset, as NVIDIA's headers
// lay them out, and have the sizes of release MAJOR. Where NVIDIA's release notes name a leak or a deadlock in that
// release, it aborts.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "standin.h"

enum { MEMCPY = 1, MEMSET = 2, DEVICE = 8, KERNEL = 10, MEMORY = 49 };
enum { DRIVER = 1, RUNTIME = 2, RESOURCE = 3, CONTEXT_CREATED = 1, MODULE_LOADED = 6, NODE_CREATED = 13, NODE_CLONED = 20, INVALID_PARAMETER = 1, NO_MORE = 12, ALREADY_SUBSCRIBED = 39 };
#define PUT(record, offset, type, value) (*(type*)((record) + (offset)) = (value))

static size_t size_of(uint32_t kind) {
  switch (kind) {
    case KERNEL: return MAJOR == 12 ? 208 : 224;
    case MEMCPY: return MAJOR == 12 ? 88 : 96;
    case MEMSET: return 88;
    case MEMORY: return 128;
    default: return 184;
  }
}

static const char* const DRIVER_FUNCTIONS[] = {
    NULL, "cuMemAlloc_v2", "cuMemFree_v2", "cuLaunchKernel", "cuGraphLaunch", "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async", "cuCtxSynchronize", "cuProfilerStart", "cuProfilerStop", "cuStreamBeginCapture_v2",
    "cuStreamEndCapture"};
enum { FUNCTIONS = sizeof DRIVER_FUNCTIONS / sizeof *DRIVER_FUNCTIONS, OPEN_BUFFERS = 3 };

struct call {
  uint32_t site;
  const char* function;
  const void *parameters, *result, *symbol, *context;
  uint32_t context_id;
  uint64_t* data;
  uint32_t correlation;
};

struct buffer {
  uint8_t* bytes;
  size_t size, used;
  bool unfinished, ripe;
  struct buffer* older;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*subscriber)(void*, uint32_t, uint32_t, const void*);
static void* passed_back;
static _Thread_local const char* symbol;
static _Thread_local bool is_returning;
static void (*requested)(uint8_t**, size_t*, size_t*);
static void (*completed)(void*, uint32_t, uint8_t*, size_t, size_t);
static bool subscribed, kinds[64], callbacks[4][32];
static struct buffer *newest, *open_buffers[OPEN_BUFFERS];
static size_t dropped;
static uint64_t stream_ends[1024];

uint32_t standin_correlation = 1;
_Thread_local uint32_t standin_stream = 7;
_Thread_local uint64_t standin_duration = 1000;

static uint64_t read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint64_t (*tools_clock)(void);
static clockid_t own_clock = CLOCK_REALTIME;
__attribute__((constructor)) static void choose_clock(void) { if (getenv("STANDIN_WSL")) own_clock = CLOCK_MONOTONIC_RAW; }
static uint64_t now(void) { return tools_clock ? tools_clock() : read_clock(own_clock); }

// Appends a record, if its kind is enabled.
static void add(uint32_t kind, uint8_t* record, bool unfinished) {
  if (!kinds[kind]) return;
  PUT(record, 0, uint32_t, kind);
  pthread_mutex_lock(&lock);
  struct buffer** open = &open_buffers[standin_stream % OPEN_BUFFERS];
  if (!*open || (*open)->used + size_of(kind) > (*open)->size) {
    size_t most;
    *open = calloc(1, sizeof **open);
    requested(&(*open)->bytes, &(*open)->size, &most);
    for (size_t i = 0; i < (*open)->size; i += 64)
      if ((*open)->bytes[i]) abort();  // it was promised to be zeroed
    (*open)->older = newest;
    newest = *open;
  }
  memcpy((*open)->bytes + (*open)->used, record, size_of(kind));
  (*open)->used += size_of(kind);
  (*open)->unfinished |= unfinished;
  pthread_mutex_unlock(&lock);
}

// Work on a stream follows the work before it. All three kinds of record have their times at the same offsets.
static void schedule(uint8_t* record) {
  pthread_mutex_lock(&lock);
  uint64_t *last = &stream_ends[standin_stream % 1024], start = now() > *last ? now() : *last;
  PUT(record, 16, uint64_t, start);
  PUT(record, 24, uint64_t, *last = start + standin_duration);
  pthread_mutex_unlock(&lock);
}

static void report(uint32_t domain, uint32_t id, const char* function, uint32_t site, uint32_t correlation) {
  uint32_t success = 0;
  struct call call = {.site = site, .function = function, .result = site ? &success : NULL, .correlation = correlation};
  call.symbol = symbol, call.context = &lock;
  is_returning = site;
  if (callbacks[domain][id]) subscriber(passed_back, domain, id, &call);
  is_returning = false;
}

static void announce(uint32_t id, const void* details) {
  if (callbacks[RESOURCE][id]) subscriber(passed_back, RESOURCE, id, (const void*[]){&lock, NULL, details});
}

static void create_context(void) { announce(CONTEXT_CREATED, NULL); }
static pthread_once_t context = PTHREAD_ONCE_INIT;

void standin_load_module(const char* path) {
  static char cubin[1 << 20];
  FILE* file = fopen(path, "r");
  pthread_once(&context, create_context);
  announce(MODULE_LOADED, (size_t[]){1, fread(cubin, 1, sizeof cubin, file), (size_t)cubin});
  fclose(file);
}

static uint32_t id_of(const char* driver) {
  uint32_t id = 1;
  while (strcmp(DRIVER_FUNCTIONS[id], driver)) id++;
  return id;
}

static _Thread_local bool has_called;
static uint64_t last_call;

static uint32_t enter(const char* runtime, const char* driver) {
  if (MAJOR == 12) has_called = true, last_call = read_clock(CLOCK_MONOTONIC);
  pthread_once(&context, create_context);
  uint32_t correlation = __atomic_fetch_add(&standin_correlation, 1, __ATOMIC_RELAXED);
  report(RUNTIME, id_of(driver), runtime, 0, correlation);
  report(DRIVER, id_of(driver), driver, 0, correlation);
  return correlation;
}

static void leave(const char* runtime, const char* driver, uint32_t correlation) {
  report(DRIVER, id_of(driver), driver, 1, correlation);
  report(RUNTIME, id_of(driver), runtime, 1, correlation);
}

// Runs the statement that follows inside a call, with `correlation` set.
#define CALL(runtime, driver) \
  for (uint32_t correlation = enter(runtime, driver), once = 1; once; once = 0, leave(runtime, driver, correlation))

// The one graph that can be recorded. A node's handle is its id, and the executable graph's nodes are clones.
enum { MAX_NODES = 1 << 14, CLONES = 1 << 20 };
static struct { const char* name; uint64_t duration; } nodes[MAX_NODES];
static size_t node_count;
static bool is_recording;
static _Thread_local uint64_t replayed_node;

static void kernel(const char* name, uint32_t correlation, uint32_t graph, bool stuck) {
  if (is_recording) {
    nodes[node_count].name = name, nodes[node_count++].duration = standin_duration;
    return announce(NODE_CREATED, (size_t[]){0, 0, node_count, 0});
  }
  _Alignas(8) uint8_t record[256] = {0};
  PUT(record, 144, uint64_t, replayed_node);
  if (!stuck) schedule(record);
  PUT(record, 6, uint16_t, 32);
  PUT(record, 48, uint32_t, standin_stream);
  // The grid, the block, static and dynamic shared memory, and local memory.
  memcpy(record + 52, (uint32_t[]){4, 2, 1, 256, 1, 1, 1000, 24, 16}, 36);
  PUT(record, 92, uint32_t, correlation);
  PUT(record, 104, const char*, name);
  PUT(record, 156, uint32_t, graph);
  PUT(record, 168, uint32_t, 5);
  add(KERNEL, record, stuck);
  // While counters are read, the real one gives twice as many records.
  if (standin_count_kernel()) add(KERNEL, record, stuck);
}

int cuptiActivityFlushAll(uint32_t forced);

void standin_launch(const char* name, enum standin_manner manner) {
  if (manner == UNANNOUNCED) return kernel(name, standin_correlation++, 0, false);
  symbol = name;
  CALL("cudaLaunchKernel", "cuLaunchKernel") {
    if (!strncmp(name, "nccl", 4) && standin_is_counting()) abort();  // a real collective could hang
    kernel(name, correlation, 0, manner == STUCK);
    if (manner == EARLY) cuptiActivityFlushAll(1), nanosleep(&(struct timespec){0, 50000000}, NULL);
  }
}

static bool has_graphs;
void standin_launch_graph(int kernels) {
  static int leaked;
  has_graphs = true;
  if (kinds[KERNEL] && !(kinds[MEMCPY] && kinds[MEMSET]) && ++leaked > 1000) abort();
  CALL("cudaGraphLaunch", "cuGraphLaunch") for (int i = 0; i < kernels; i++) kernel(standin_node, correlation, 3, false);
}

void standin_capture_graph(int kernels) {
  standin_call("cudaStreamBeginCapture", "cuStreamBeginCapture_v2");
  symbol = "node";
  for (int i = 0; i < kernels; i++) standin_call("cudaLaunchKernel", "cuLaunchKernel");
  standin_call("cudaStreamEndCapture", "cuStreamEndCapture");
}

void standin_begin_graph(void) { standin_call("cudaStreamBeginCapture", "cuStreamBeginCapture_v2"), is_recording = true; }

void standin_end_graph(void) {
  is_recording = false, standin_call("cudaStreamEndCapture", "cuStreamEndCapture");
  for (size_t node = 1; node <= node_count; node++) {
    announce(NODE_CREATED, (size_t[]){0, 0, CLONES + node, 0});
    announce(NODE_CLONED, (size_t[]){0, 0, CLONES + node, node});
  }
}

void standin_replay_graph(void) {
  CALL("cudaGraphLaunch", "cuGraphLaunch") for (size_t node = 0; node < node_count; node++) {
    replayed_node = CLONES + node + 1, standin_duration = nodes[node].duration;
    kernel(nodes[node].name, correlation, 3, false);
  }
  replayed_node = 0;
}

int cuptiGetGraphNodeId(size_t node, uint64_t* id) { return *id = node, 0; }

static void transfer(uint32_t kind, uint8_t* record, uint64_t bytes, uint32_t correlation) {
  schedule(record);
  PUT(record, 8, uint64_t, bytes);
  PUT(record, 40, uint32_t, standin_stream);
  PUT(record, 44, uint32_t, correlation);
  add(kind, record, false);
}

void standin_copy(uint64_t bytes) {
  _Alignas(8) uint8_t record[256] = {[4] = 1, [5] = 1, [6] = 3};  // from pageable memory to the device's
  CALL("cudaMemcpyAsync", "cuMemcpyHtoDAsync_v2") transfer(MEMCPY, record, bytes, correlation);
}

void standin_memset(uint64_t bytes) {
  _Alignas(8) uint8_t record[256] = {[50] = 3};
  CALL("cudaMemsetAsync", "cuMemsetD8Async") transfer(MEMSET, record, bytes, correlation);
}

static void memory(uint8_t operation, uint64_t bytes, uint32_t correlation) {
  _Alignas(8) uint8_t record[256] = {[4] = operation, [8] = 3};
  PUT(record, 12, uint32_t, correlation);
  memcpy(record + 16, (uint64_t[]){0x7f00000000, bytes, now()}, 24);
  add(MEMORY, record, false);
}

void standin_allocate_and_free(uint64_t bytes) {
  CALL("cudaMalloc", "cuMemAlloc_v2") memory(1, bytes, correlation);
  CALL("cudaFree", "cuMemFree_v2") memory(2, bytes, correlation);
}

void standin_call(const char* runtime, const char* driver) { CALL(runtime, driver); }
void standin_synchronize(void) {
  CALL("cudaDeviceSynchronize", "cuCtxSynchronize") while (now() < stream_ends[standin_stream % 1024]) nanosleep(&(struct timespec){0, 20000}, NULL);
}
void standin_drop(int records) { __atomic_fetch_add(&dropped, records, __ATOMIC_RELAXED); }
bool standin_another_tool(bool subscribes) {
  if (subscribes && subscribed) return false;
  return subscribed = subscribes, true;
}

bool standin_is_traced(void) { return kinds[KERNEL] && kinds[MEMSET]; }

int cuptiGetVersion(uint32_t* version) { return *version = MAJOR == 12 ? 28 : 130001, 0; }
int cuptiGetTimestamp(uint64_t* time) { return *time = read_clock(own_clock), 0; }

int cuptiActivityRegisterTimestampCallback(void* clock) {
  if (newest) abort();  // the records in that buffer would have times of either clock
  return memset(stream_ends, 0, sizeof stream_ends), tools_clock = clock, 0;
}

int cuptiGetResultString(int result, const char** text) { return *text = result ? "CUPTI_ERROR" : "CUPTI_SUCCESS", 0; }

int cuptiSubscribe(void** handle, void* callback, void* data) {
  if (subscribed) return ALREADY_SUBSCRIBED;
  return subscribed = true, subscriber = callback, passed_back = data, *handle = &subscriber, 0;
}

int cuptiSubscribe_v2(void** handle, void* callback, void* data, void* parameters) {
  return cuptiSubscribe(handle, callback, data);
}

int cuptiUnsubscribe(void* handle) { return memset(callbacks, 0, sizeof callbacks), subscribed = false; }

int cuptiFinalize(void) {
  if (!is_returning || has_graphs) abort();  // it belongs at the end of a call, and is unsafe with graphs
  return cuptiUnsubscribe(NULL);
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char** name) {
  if (domain != DRIVER || id == 0 || id >= FUNCTIONS) return INVALID_PARAMETER;
  return *name = DRIVER_FUNCTIONS[id], 0;
}

int cuptiEnableCallback(uint32_t on, void* handle, uint32_t domain, uint32_t id) { return callbacks[domain][id] = on, 0; }
int cuptiEnableDomain(uint32_t on, void* handle, uint32_t domain) { return memset(callbacks[domain], on, FUNCTIONS), 0; }
int cuptiActivitySetAttribute(uint32_t attribute, size_t* size, void* value) { return 0; }
int cuptiActivityRegisterCallbacks(void* request, void* complete) { return requested = request, completed = complete, 0; }

int cuptiActivityDisable(uint32_t kind) {
  // This races with the launches of another thread.
  if (MAJOR == 12 && kind == KERNEL && !has_called && read_clock(CLOCK_MONOTONIC) - last_call < 20000000) abort();
  return kinds[kind] = false, 0;
}

int cuptiActivityEnable(uint32_t kind) {
  kinds[kind] = true;
  if (kind == MEMSET && getenv("STANDIN_SLOW_START")) nanosleep(&(struct timespec){0, 300000000}, NULL);
  if (kind == DEVICE) {
    _Alignas(8) uint8_t record[256] = {[32] = 32, [44] = 132, [52] = 64, [104] = 9, [120] = 0xab, [135] = 0xcd, [144] = 1};
    if (getenv("STANDIN_MIG")) record[145] = 1, record[160] = 0xef;
    PUT(record, 16, uint64_t, 80ull << 30);
    PUT(record, 136, const char*, getenv("STANDIN_GPU") ?: "Stand-in GPU");
    add(DEVICE, record, false);
  }
  return 0;
}

int cuptiActivityFlushAll(uint32_t forced) {
  struct buffer *due = NULL, **last_due = &due;
  pthread_mutex_lock(&lock);
  memset(open_buffers, 0, sizeof open_buffers);
  for (struct buffer **link = &newest, *buffer; (buffer = *link);) {
    if (forced || (buffer->ripe && !buffer->unfinished)) {
      *link = buffer->older, buffer->older = NULL;
      *last_due = buffer, last_due = &buffer->older;
    } else {
      buffer->ripe = true, link = &buffer->older;
    }
  }
  pthread_mutex_unlock(&lock);
  for (struct buffer* buffer; (buffer = due); free(buffer)) {
    due = buffer->older;
    completed(NULL, 0, buffer->bytes, buffer->size, buffer->used);
  }
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, uint8_t** record) {
  *record = *record ? *record + size_of(*(uint32_t*)*record) : buffer;
  return *record < buffer + valid ? 0 : NO_MORE;
}

int cuptiActivityGetNumDroppedRecords(void* context, uint32_t stream, size_t* count) {
  return *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_RELAXED), 0;
}
