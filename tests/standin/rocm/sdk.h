// A stand-in for rocprofiler-sdk 1.x, for tests with no GPU. It shows nothing about real hardware.
//
// It behaves as the real one's source does in these ways. A tool can configure only while it is being initialized. Nothing
// is reported while its context is stopped. Calls and code objects are reported on the job's thread, and so are the
// requests for a stamp, a counter config and a thread trace. Work ends on another thread, late and out of order, where
// counters and traces are reported. A buffer is delivered on a third, at its watermark or on a flush. Times count from the
// boot. At exit it waits for the GPU, unloads the code and then finalizes the tool; in a forked child that counts, it hangs.
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LOCKED = 16, INVALID = 19, EXCEEDS_HARDWARE = 38, NOT_AVAILABLE = 37, NOT_FOUND = 5 };
enum { HSA = 1, HSA_AMD, HIP = 5, HIP_COMPILER, MARKERS, CONTROL, NAMING, CODE, RCCL = 14, ROCDECODE = 18, ROCJPEG, STREAMS = 20, KINDS = 40 };
enum { COPIES = 10, DISPATCHES = 11, SCRATCHES = 12, ALLOCATIONS = 16 };
enum { CPU_AGENT = 4000, GPU_AGENT = 4001, LOADED_AT = 1 << 30 };

struct launch {
  uint64_t size, agent, queue, kernel, dispatch;
  uint32_t scratch, shared, block[3], grid[3];
  uint64_t reserved[7];
};

// A dispatch that has been enqueued.
struct work {
  struct { uint64_t size; uint32_t kind, operation; uint64_t correlation, stamp, tid, start, end; struct launch launch; } record;
  uint64_t config, word, object, entry;
  bool traced;
  struct work* older;
};

// `active` says whether the last of the tool's contexts is started, which stands for all services but the callbacks.
extern bool configuring, active, is_counting, is_visited;
// Dispatches that were made while no tool of the SDK was tracing.
extern _Atomic int untraced_dispatches;
extern const char* const HIP_FUNCTIONS[], *const RCCL_FUNCTIONS[];
uint64_t now(void);
void start_sdk(void);
// Reports one phase of an operation, if the tool follows it.
void report(uint32_t kind, uint32_t operation, uint32_t phase, uint64_t correlation, void* payload);
uint64_t ask_for_stamp(uint32_t kind, uint64_t correlation);
// Appends a record that starts with its size.
void trace(uint32_t kind, const void* record);
void add_record(uint64_t buffer, uint32_t category, uint32_t kind, const void* record);
void before_dispatch(struct work* work);
void after_dispatch(struct work* work);
void wait_for_the_gpu(void);
// Reports the loading or the unloading of all code so far.
void report_code(uint32_t phase);
