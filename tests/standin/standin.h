// The "GPU" of the stand-in libcupti: what a job calls where a real one would call CUDA.
#include <stdint.h>

enum standin_manner {
  PLAIN,
  STUCK,     // never finishes, so only a forced flush gives it, with zero times
  EARLY,     // is delivered before its launch call returns
  UNANNOUNCED,  // has no launch call
};

void standin_launch(const char* name, enum standin_manner manner);
void standin_launch_graph(int kernels);
void standin_copy(uint64_t bytes);
void standin_memset(uint64_t bytes);
void standin_allocate_and_free(uint64_t bytes);
// A call of the runtime, and the call of the driver that it makes.
void standin_call(const char* runtime, const char* driver);
void standin_drop(int records);
void standin_subscribe_another_tool(void);

extern uint32_t standin_correlation;
extern _Thread_local uint32_t standin_stream;
extern _Thread_local uint64_t standin_duration;
