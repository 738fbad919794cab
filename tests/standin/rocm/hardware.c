// Its counters, PC samples and thread traces.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../standin.h"
#include "sdk.h"

struct counted { uint64_t size, correlation[2], start, end; struct launch launch; };
struct count { uint64_t instance; double value; uint64_t whose[3]; };
struct ids { uint64_t internal, external; };
struct sampling { uint64_t size; uint32_t method, unit; uint64_t least, most, flags; };
struct parameter { uint32_t kind; uint64_t value, simds; };

enum { UNITS = 4, MOST_COUNTERS = 2, STOCHASTIC = 1, HOST_TRAP = 2 };
#define ON_THIS_GPU (1ull << 32)
static const char* COUNTERS[] = {"SQ_WAVES", "GRBM_COUNT", "SQ_INSTS", NULL};
static void (*ask_config)(struct counted, uint64_t*, uint64_t*, void*);
static void (*give_counts)(struct counted, struct count*, size_t, uint64_t, void*);
static int (*ask_trace)(uint64_t, uint64_t, struct ids, uint64_t, uint64_t, void*, uint64_t*);
static void (*give_trace)(uint64_t, int64_t, void*, size_t, uint64_t, uint64_t);
static uint64_t chosen[MOST_COUNTERS], engines, sample_buffer, method;
static size_t chosen_count;
extern uint64_t last_object;

void before_dispatch(struct work* work) {
  struct launch* launch = &work->record.launch;
  if (ask_config) ask_config((struct counted){.launch = *launch}, &work->config, &(uint64_t){0}, NULL);
  if (ask_trace) work->traced = ask_trace(GPU_AGENT, 1, (struct ids){0}, launch->kernel, launch->dispatch, NULL, &work->word) == 3;
}

void after_dispatch(struct work* work) {
  // Each unit of the hardware has counted a part. SQ_WAVES adds up to the waves.
  struct count counts[MOST_COUNTERS * UNITS];
  for (size_t i = 0; i < chosen_count * UNITS; i++) counts[i] = (struct count){chosen[i / UNITS] << 48 | i % UNITS, 4 * (uint16_t)chosen[i / UNITS]};
  if (work->config) give_counts((struct counted){.launch = work->record.launch}, counts, chosen_count * UNITS, 0, NULL);
  // Release 1.0 passes no flags.
  bool is_old = getenv("STANDIN_VERSION");
  // It does not announce code from before an attach.
  uint64_t stream[] = {work->entry + is_visited * LOADED_AT, is_visited ? 0 : work->object};
  // STANDIN_TRACE names a recorded stream to give instead.
  static char recorded[1 << 20];
  FILE* file = work->traced && getenv("STANDIN_TRACE") ? fopen(getenv("STANDIN_TRACE"), "r") : NULL;
  size_t size = file ? fread(recorded, 1, sizeof recorded, file) : sizeof stream;
  for (int engine = 0; work->traced && engine < 32; engine++)
    if (engines >> engine & 1)
      give_trace(GPU_AGENT, engine, file ? (void*)recorded : stream, size, is_old ? work->word : 1, is_old ? 7 : work->word);
  if (file) fclose(file);
}

// The first sample has issued, and the others wait for memory.
void standin_sample(const char* function, uint64_t offset, uint64_t count) {
  for (uint64_t i = 0; active && sample_buffer && i < count; i++) {
    uint64_t trap[11] = {88, 0, last_object, offset, ~0ull, now(), 1};
    uint64_t stochastic[14] = {112, (i == 0) << 16, 0, last_object, offset, ~0ull, 0, 0, now(), 1, 0, 0, 0xf0 | 3};
    add_record(sample_buffer, 2, method == HOST_TRAP ? 2 : 3, method == HOST_TRAP ? trap : stochastic);
  }
}

void standin_drop(int records) {
  while (records--) add_record(sample_buffer, 2, 1, &(uint64_t){8});
}

int rocprofiler_iterate_agent_supported_counters(uint64_t agent, int (*callback)(uint64_t, uint64_t*, size_t, void*), void* data) {
  return callback(agent, (uint64_t[]){1 + ON_THIS_GPU, 2 + ON_THIS_GPU, 3 + ON_THIS_GPU, 4 + ON_THIS_GPU}, 3 + !!COUNTERS[3], data);
}

// The text is one counter's name.
int rocprofiler_load_counter_definition(const char* text, size_t size, int flags) {
  return flags == 2 ? (COUNTERS[3] = strndup(text, size), 0) : INVALID;
}

int rocprofiler_query_counter_info(uint64_t id, int version, const char** info) {
  return info[1] = COUNTERS[(uint16_t)id - 1], info[2] = "what it counts", 0;
}

int rocprofiler_query_record_counter_id(uint64_t instance, uint64_t* id) { return *id = instance >> 48, 0; }

int rocprofiler_create_counter_config(uint64_t agent, uint64_t* ids, size_t count, uint64_t* config) {
  if (count > MOST_COUNTERS) return EXCEEDS_HARDWARE;
  return memcpy(chosen, ids, (chosen_count = count) * sizeof *ids), *config = 77, 0;
}

int rocprofiler_configure_callback_dispatch_counting_service(uint64_t context, void* ask, void* first, void* give, void* second) {
  return configuring ? (ask_config = ask, give_counts = give, is_counting = true, 0) : LOCKED;
}

int rocprofiler_query_pc_sampling_agent_configurations(uint64_t agent, int (*callback)(struct sampling*, size_t, void*), void* data) {
  struct sampling ways[] = {{40, HOST_TRAP, 3, 1, 1 << 30, 0}, {40, STOCHASTIC, 2, 256, 1u << 31, 1}};
  return getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED") ? callback(ways, 2, data) : NOT_AVAILABLE;
}

int rocprofiler_configure_pc_sampling_service(uint64_t context, uint64_t agent, int how, int unit, uint64_t interval, uint64_t buffer, int flags) {
  if (how == STOCHASTIC ? unit != 2 || interval < 256 || interval & (interval - 1) : unit != 3) return NOT_AVAILABLE;
  return configuring ? (method = how, sample_buffer = buffer, 0) : LOCKED;
}

int rocprofiler_configure_dispatch_thread_trace_service(uint64_t context, uint64_t agent, struct parameter* parameters,
                                                        size_t count, void* ask, void* give, void* data) {
  for (struct parameter* it = parameters; it < parameters + count; it++)
    if (it->kind == 1) engines = it->value;
    else if (it->kind > 3) dprintf(1, "parameter %u %lu %lu\n", it->kind, it->value & 0xffff, it->simds);
  return configuring ? (ask_trace = ask, give_trace = give, 0) : LOCKED;
}
