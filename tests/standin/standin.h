// The "GPU" of a stand-in: what a job calls where a real one would call CUDA and NVTX, or HIP and ROCTx.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum standin_manner {
  PLAIN,
  STUCK,     // never finishes, so only a forced flush gives it, with zero times
  EARLY,     // is delivered before its launch call returns
  UNANNOUNCED,  // has no launch call
};

void standin_start_process(void);
void standin_start_gpu(void);
void standin_push(const char* name);
void standin_pop(void);
void standin_mark(const char* name);
uint64_t standin_start(const char* name);
void standin_end(uint64_t span);

void standin_launch(const char* name, enum standin_manner manner);
void standin_launch_graph(int kernels);
void standin_copy(uint64_t bytes);
void standin_memset(uint64_t bytes);
void standin_allocate_and_free(uint64_t bytes);
// A call of the runtime, and the call of the driver that it makes.
void standin_call(const char* runtime, const char* driver);
// Waits until the work on this thread's stream has ended.
void standin_synchronize(void);
// A call of NCCL or RCCL begins, and ends. The number is a communicator's id, a colour, bytes or a peer.
void standin_enter_nccl(const char* function, uint64_t number);
void standin_leave_nccl(const char* function, uint64_t number);
void standin_drop(int records);
// Another profiler subscribes or lets go. Says whether it could.
bool standin_another_tool(bool subscribes);
// Whether gputap is tracing kernels and copies.
bool standin_is_traced(void);
void standin_capture_graph(int kernels);
// The launches between the first two calls run at each replay, and not before.
void standin_begin_graph(void);
void standin_end_graph(void);
void standin_replay_graph(void);
void standin_load_module(const char* path);
// Samples in the module that was loaded last.
void standin_sample(const char* function, uint64_t offset, uint64_t count);
bool standin_count_kernel(void);
bool standin_is_counting(void);

// Where in the module that was loaded last a thread trace begins.
extern uint64_t standin_entry;
// The name of a graph's kernels.
extern const char* standin_node;
extern uint64_t standin_tensor_percent;
extern uint32_t standin_correlation;
extern _Thread_local uint32_t standin_stream;
extern _Thread_local uint64_t standin_duration;

static inline int standin_variable(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }
