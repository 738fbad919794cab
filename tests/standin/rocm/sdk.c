// Its tools, their contexts and callbacks, and attaching.
#define _GNU_SOURCE
#include "sdk.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

struct event { uint64_t context, tid, correlation, related[2]; uint32_t kind, operation, phase; void* payload; };
struct hooks { size_t size; int (*start)(); void (*end)(); void* data; };
typedef struct hooks* configure(uint32_t, const char*, uint32_t, void*);

bool configuring, active, is_counting, is_visited;
static bool started;
static uint64_t last_context;
static _Atomic uint64_t active_contexts;
static pid_t first_process;
static struct hooks *tool, *visits;
static struct { void (*callback)(struct event, uint64_t*, void*); uint32_t operations, context; } followed[KINDS];
static int (*stamper)(uint64_t, uint64_t, uint32_t, int, uint64_t, uint64_t*, void*);

uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void finalize(void) {
  while (is_counting && getpid() != first_process) pause();
  wait_for_the_gpu();
  report_code(2);
  active = false, active_contexts = 0;
  if (tool && tool->end) tool->end(NULL);
}

static void initialize(configure* first, configure* second) {
  uint64_t client[3] = {sizeof client};
  uint32_t version = getenv("STANDIN_VERSION") ? atoi(getenv("STANDIN_VERSION")) : 10302;
  started = configuring = true, first_process = getpid();
  atexit(finalize);
  if ((tool = first(version, "", 0, client)) && second) visits = second(version, "", 0, client);
  if (tool) tool->start(NULL, NULL);
  configuring = false;
}

static void load_tool(void) {
  void* library = dlopen(getenv("ROCP_TOOL_LIBRARIES"), RTLD_LAZY | RTLD_LOCAL);
  if (!library) abort();
  initialize(dlsym(library, "rocprofiler_configure"), dlsym(library, "rocprofiler_configure_attach"));
}

// A visitor sends its variables, the tool's path among them, and stays until it hangs up.
static void* serve_visitors(void* listener) {
  for (int visitor; (visitor = accept((intptr_t)listener, NULL, NULL)) >= 0; close(visitor)) {
    for (char line[8192] = {0}; recv(visitor, line, sizeof line, 0) > 1;) putenv(strdup(line));
    if (!started) is_visited = true, load_tool(), report_code(1);
    if (visits) visits->start(NULL, NULL, 0, NULL);
    if (send(visitor, "", 1, MSG_NOSIGNAL) == 1) recv(visitor, &(char){0}, 1, 0);
    active = false, active_contexts = 0;
    wait_for_the_gpu();
    if (visits) visits->end(NULL);
    active_contexts = 0;
  }
  return NULL;
}

int rocprofiler_set_api_table(const char* name, uint64_t version, uint64_t instance, void** tables, uint64_t count) {
  return load_tool(), 0;
}

// As rocprofiler-register does, this gives HIP's table to the library that a variable names, and aborts if it cannot.
static void register_hip(void) {
  void* library = dlopen(getenv("ROCPROFILER_REGISTER_LIBRARY"), RTLD_LAZY | RTLD_GLOBAL);
  typeof(rocprofiler_set_api_table)* set_table = library ? dlsym(library, "rocprofiler_set_api_table") : NULL;
  if (!set_table) abort();
  set_table("hip", 70000, 0, NULL, 1);
}

void start_sdk(void) {
  if (getenv("ROCP_TOOL_LIBRARIES")) return register_hip();
  if (!getenv("ROCP_TOOL_ATTACH")) return;
  struct sockaddr_un address = {AF_UNIX};
  sprintf(address.sun_path + 1, "standin-rocm/%d", getpid());
  intptr_t listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  pthread_t thread;
  if (bind(listener, (void*)&address, sizeof address) || listen(listener, 1)) abort();
  pthread_create(&thread, NULL, serve_visitors, (void*)listener);
  pthread_setname_np(thread, "rocp-bg-attach");
}

void report(uint32_t kind, uint32_t operation, uint32_t phase, uint64_t correlation, void* payload) {
  struct event event = {1, gettid(), correlation, {0}, kind, operation, phase, payload};
  if (active_contexts >> followed[kind].context & 1 && followed[kind].operations >> operation & 1)
    followed[kind].callback(event, &(uint64_t){0}, NULL);
}

uint64_t ask_for_stamp(uint32_t kind, uint64_t correlation) {
  uint64_t stamp = 0;
  return active && stamper && !stamper(gettid(), 1, kind, 1, correlation, &stamp, NULL) ? stamp : 0;
}

int rocprofiler_force_configure(configure* function) { return started ? LOCKED : (initialize(function, NULL), 0); }
int rocprofiler_get_timestamp(uint64_t* time) { return *time = now(), 0; }
const char* rocprofiler_get_status_string(int status) { return "a stand-in's error"; }
int rocprofiler_create_context(uint64_t* context) { return !configuring ? LOCKED : *context ? INVALID : (*context = ++last_context, 0); }

int rocprofiler_start_context(uint64_t context) {
  active_contexts |= 1 << context;
  if (context == last_context) active = true;
  return 0;
}

int rocprofiler_stop_context(uint64_t context) {
  if (context == last_context) active = false;
  active_contexts &= ~(1 << context);
  return 0;
}

int rocprofiler_configure_callback_tracing_service(uint64_t context, uint32_t kind, const int* operations, size_t count,
                                                   void* callback, void* data) {
  if (!configuring || followed[kind].callback) return LOCKED;
  followed[kind].context = context;
  followed[kind].callback = callback, followed[kind].operations = count ? 0 : ~0;
  while (count--) followed[kind].operations |= 1 << operations[count];
  return 0;
}

int rocprofiler_configure_external_correlation_id_request_service(uint64_t context, const int* kinds, size_t count,
                                                                  void* callback, void* data) {
  return configuring ? (stamper = callback, 0) : LOCKED;
}

int rocprofiler_query_callback_tracing_kind_operation_name(uint32_t kind, int operation, const char** name, uint64_t* size) {
  *name = kind == HIP ? HIP_FUNCTIONS[operation] : kind == RCCL ? RCCL_FUNCTIONS[operation]
        : operation ? NULL : kind == HIP_COMPILER ? "__hipPopCallConfiguration" : kind == HSA_AMD ? "hsa_amd_memory_async_copy"
        : kind == ROCDECODE ? "rocDecDecodeFrame" : kind == ROCJPEG ? "rocJpegDecode" : "hsa_signal_store_screlease";
  return *name ? 0 : NOT_FOUND;
}

// Its fields are at the offsets of AMD's header.
int rocprofiler_query_available_agents(int version, int (*callback)(int, const void**, size_t, void*), size_t size, void* data) {
  static const uint64_t bank[3] = {[2] = 192ull << 30};
  static union { uint32_t words[80]; uint64_t longs[40]; const void* pointers[40]; } cpu, gpu;
  cpu.longs[0] = gpu.longs[0] = 312, cpu.longs[1] = CPU_AGENT, gpu.longs[1] = GPU_AGENT, cpu.words[4] = 1, gpu.words[4] = 2;
  gpu.words[6] = 1216, gpu.words[7] = 1, gpu.words[12] = 8, gpu.words[16] = 64, gpu.words[18] = 304, gpu.words[25] = 90402, gpu.words[29] = 999;
  gpu.pointers[28] = bank, gpu.pointers[31] = "gfx942", gpu.pointers[33] = "Stand-in GPU";
  cpu.words[73] = gpu.words[73] = 3, gpu.longs[37] = 0xabcd;
  return size > 312 ? INVALID : callback(version, (const void*[]){&cpu, &gpu}, 2, data);
}
