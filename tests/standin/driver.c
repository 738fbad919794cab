// A stand-in for the functions of CUDA's driver that the self-test's job calls. Its one kernel adds to a word.
#include <stddef.h>
#include <unistd.h>

#include "standin.h"

static unsigned word;

int cuInit(unsigned flags) { return standin_start_gpu(), 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return 0; }
int cuCtxSetCurrent(void* context) { return 0; }
int cuModuleLoadData(void** module, const void* code) { return 0; }
int cuModuleGetFunction(const char** function, void* module, const char* name) { return *function = name, 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return standin_allocate_and_free(bytes), 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) { return standin_copy(bytes), 0; }
int cuMemcpyDtoH_v2(unsigned* to, void* from, size_t bytes) { return *to = word, 0; }
int cuCtxSynchronize(void) { return usleep(1000), 0; }
int cuProfilerStop(void) { return standin_call("cudaProfilerStop", "cuProfilerStop"), 0; }
int cuProfilerStart(void) { return standin_call("cudaProfilerStart", "cuProfilerStart"), 0; }

int cuLaunchKernel(const char* function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned thread_y,
                   unsigned thread_z, unsigned shared, void* stream, unsigned** parameters) {
  word += blocks * threads * *parameters[1];
  return standin_launch(function, PLAIN), 0;
}
