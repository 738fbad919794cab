// The stand-in's counters and sampling. It shows nothing about real hardware.
//
// Each function takes one struct, read here as an array of words in the order of NVIDIA's headers, and refuses a wrong
// size or a call out of order. STANDIN_COUNTERS names an error that taking the counters then gives.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

#define FUNCTION(name, size) \
  static int name##_body(uintptr_t* p); \
  int cupti##name(uintptr_t* p) { return p[0] == size && !p[1] ? name##_body(p) : INVALID; } \
  static int name##_body(uintptr_t* p)
#define COUNT(array) (sizeof(array) / sizeof *(array))
enum { INVALID = 1, OUT_OF_ORDER = 7, MOST = 1000 };

static int take_counters(void) { return getenv("STANDIN_COUNTERS") ? atoi(getenv("STANDIN_COUNTERS")) : 0; }

static const char* const BASES[] = {"sm__warps_launched", "gpu__time_duration", "dram__bytes_read", "dram__bytes_write",
                                    "sm__cycles_active", "sm__pipe_tensor_cycles_active_realtime"};
static const char* const ENDINGS[] = {".sum", ".sum.per_second", ".avg.pct_of_peak_sustained_elapsed"};
static int initialized, passes;

static int base_of(const char* name) {
  for (size_t i = 0; i < COUNT(BASES); i++)
    if (!strncmp(name, BASES[i], strlen(BASES[i]))) return i;
  return -1;
}

int cuptiGetDeviceId(void* context, uint32_t* device) { return *device = 0, 0; }
FUNCTION(ProfilerInitialize, 16) { return initialized = 1, 0; }
FUNCTION(DeviceGetChipName, 32) { return p[3] = (uintptr_t) "GH100", initialized ? 0 : OUT_OF_ORDER; }
FUNCTION(ProfilerHostInitialize, 48) { return passes = 0, p[5] = 1, 0; }
FUNCTION(ProfilerHostDeinitialize, 24) { return 0; }
FUNCTION(ProfilerHostGetBaseMetrics, 48) { return p[4] = (uintptr_t)BASES, p[5] = (uint32_t)p[3] ? 0 : COUNT(BASES), 0; }
FUNCTION(ProfilerHostGetSubMetrics, 56) { return p[5] = COUNT(ENDINGS), p[6] = (uintptr_t)ENDINGS, 0; }
FUNCTION(ProfilerHostGetMetricProperties, 60) { return p[4] = (uintptr_t) "what it counts", 0; }
FUNCTION(ProfilerHostGetConfigImageSize, 32) { return p[3] = 1, 0; }
FUNCTION(ProfilerHostGetConfigImage, 40) { return *(char*)p[4] = passes, 0; }
FUNCTION(ProfilerHostGetNumOfPasses, 40) { return p[4] = *(char*)p[3], 0; }

// Each call starts a pass. A count of bytes that is not a rate takes one more.
FUNCTION(ProfilerHostConfigAddMetrics, 40) {
  passes++;
  for (char** name = (char**)p[3]; name < (char**)p[3] + p[4]; name++) {
    if (base_of(*name) < 0) return INVALID;
    passes += base_of(*name) == 1 && !strstr(*name, "per_second");
  }
  return 0;
}

// Decoded data is a count, and then a number for each range or sample: a kernel's duration, or the GPU's load.
FUNCTION(ProfilerHostEvaluateToGpuValues, 72) {
  uint64_t* data = (uint64_t*)p[3];
  if (p[5] >= data[0]) return INVALID;
  double number = data[1 + p[5]], values[] = {32, number, 2048 * (100 - number), 0, 100, number};
  for (size_t i = 0; i < p[7]; i++) ((double*)p[8])[i] = values[base_of(((char**)p[6])[i])];
  return 0;
}

static uint64_t ranges[1 + MOST], *range_data, range_limit;
static int ranging, range_object;

bool standin_count_kernel(void) {
  if (ranging && ranges[0] < range_limit) ranges[++ranges[0]] = standin_duration;
  return ranging;
}

bool standin_is_counting(void) { return ranging; }

FUNCTION(RangeProfilerEnable, 32) { return range_object++ ? OUT_OF_ORDER : (p[3] = 1, take_counters()); }
FUNCTION(RangeProfilerDisable, 24) { return ranging = range_object = 0; }
FUNCTION(RangeProfilerGetCounterDataSize, 64) { return p[7] = 8 * (1 + p[5]), p[5] > MOST; }
FUNCTION(RangeProfilerCounterDataImageInitialize, 40) { return *(uint64_t*)p[4] = 0; }
FUNCTION(RangeProfilerStart, 24) { return ranging || !range_data ? OUT_OF_ORDER : (ranging = 1, ranges[0] = 0); }
FUNCTION(RangeProfilerStop, 41) { return ranging ? ranging = 0 : OUT_OF_ORDER; }
FUNCTION(RangeProfilerGetCounterDataInfo, 40) { return p[4] = *(uint64_t*)p[2], 0; }
FUNCTION(RangeProfilerDecodeData, 32) { return memcpy(range_data, ranges, 8 * (1 + ranges[0])), range_data = NULL, ranging; }

FUNCTION(RangeProfilerSetConfig, 90) {
  enum { KERNEL_REPLAY = 2 };
  return range_data = (uint64_t*)p[6], range_limit = p[8], (*(char*)p[4] > 1) == (p[7] >> 32 == KERNEL_REPLAY) ? 0 : INVALID;
}

uint64_t standin_tensor_percent;
static int timing;

FUNCTION(PmSamplingGetCounterAvailability, 40) { return p[3] = 1, 0; }
FUNCTION(PmSamplingEnable, 32) { return p[3] = 1, take_counters(); }
FUNCTION(PmSamplingDisable, 24) { return 0; }
FUNCTION(PmSamplingSetConfig, 64) { return *(char*)p[4] > 1 ? INVALID : 0; }
FUNCTION(PmSamplingGetCounterDataSize, 56) { return p[6] = 8 * (1 + (uint32_t)p[5]), 0; }
FUNCTION(PmSamplingCounterDataImageInitialize, 40) { return *(uint64_t*)p[4] = 0; }
FUNCTION(PmSamplingStart, 24) { return timing++; }
FUNCTION(PmSamplingStop, 24) { return timing = 0; }
FUNCTION(PmSamplingGetCounterDataInfo, 56) { return p[6] = *(uint64_t*)p[2], 0; }

FUNCTION(PmSamplingDecodeData, 45) {
  memcpy((void*)p[3], (uint64_t[]){2, standin_tensor_percent, standin_tensor_percent}, 24);
  return timing ? 0 : OUT_OF_ORDER;
}

static const char* const STALLS[] = {"smsp__pcsamp_sample_count", "smsp__pcsamp_warps_issue_stalled_selected",
                                     "smsp__pcsamp_warps_issue_stalled_wait", "smsp__pcsamp_warps_issue_stalled_wait_not_issued"};
static struct sample { uint64_t crc, offset, count; const char* function; } samples[1 << 16];
static size_t sampled, read_so_far;
static uint64_t last_crc;
static uintptr_t* kept_buffer;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int cuptiGetCubinCrc(uintptr_t* p) {
  for (size_t i = p[3] = 0; i < p[1]; i++) p[3] = p[3] * 131 + ((uint8_t*)p[2])[i];
  return last_crc = p[3], 0;
}

void standin_sample(const char* function, uint64_t offset, uint64_t count) {
  pthread_mutex_lock(&lock);
  if (kept_buffer) samples[sampled++] = (struct sample){last_crc, offset, count, function};
  pthread_mutex_unlock(&lock);
}

// Of each instruction's samples one has issued, and the others wait. The newest is held back until the end.
static int fill(uintptr_t* data, size_t held_back) {
  pthread_mutex_lock(&lock);
  for (data[4] = 0; data[4] < data[1] && read_so_far + held_back < sampled; data[4]++) {
    uintptr_t* pc = (uintptr_t*)data[7] + 8 * data[4];
    struct sample sample = samples[read_so_far++];
    pc[1] = sample.crc, pc[2] = sample.offset, pc[4] = (uintptr_t)sample.function, pc[5] = COUNT(STALLS);
    memcpy((void*)pc[6], (uint32_t[]){10, sample.count, 11, 1, 12, sample.count - 1, 13, sample.count - 1}, 32);
  }
  data[5] = sampled - read_so_far > held_back ? sampled - read_so_far - held_back : 0;
  return pthread_mutex_unlock(&lock);
}

FUNCTION(PCSamplingEnable, 24) { return take_counters(); }
FUNCTION(PCSamplingGetNumStallReasons, 32) { return *(size_t*)p[3] = COUNT(STALLS), 0; }
FUNCTION(PCSamplingGetData, 32) { return kept_buffer ? fill((uintptr_t*)p[3], 1) : OUT_OF_ORDER; }
FUNCTION(PCSamplingDisable, 24) { return kept_buffer ? fill(kept_buffer, 0), kept_buffer = NULL, 0 : OUT_OF_ORDER; }

FUNCTION(PCSamplingGetStallReasons, 48) {
  for (size_t i = 0; i < COUNT(STALLS); i++) ((uint32_t*)p[4])[i] = 10 + i, strcpy(((char**)p[5])[i], STALLS[i]);
  return 0;
}

FUNCTION(PCSamplingSetConfigurationAttribute, 40) {
  enum { DATA_BUFFER = 8 };
  for (uintptr_t* attribute = (uintptr_t*)p[4]; attribute < (uintptr_t*)p[4] + 4 * p[3]; attribute += 4)
    if (attribute[0] == DATA_BUFFER) kept_buffer = (uintptr_t*)attribute[1];
  return 0;
}
