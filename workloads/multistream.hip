// multistream STREAMS ROUNDS: each round launches a kernel on each stream, inside a range. One more round is paused.
// With one stream it waits after each round, and so is launching for as long as it runs.
#include <hip/hip_runtime.h>
#include <rocprofiler-sdk-roctx/roctx.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void bump(int* cell) { ++*cell; }
__global__ void hidden(int* cell) { ++*cell; }

int main(int count, char** arguments) {
  if (count != 3) return 2;
  std::vector<hipStream_t> streams(atoi(arguments[1]));
  std::vector<int> cells(1 << 16);
  int rounds = atoi(arguments[2]), *on_gpu;
  size_t bytes = cells.size() * sizeof(int);
  if (hipMalloc(&on_gpu, bytes) || hipMemcpy(on_gpu, cells.data(), bytes, hipMemcpyHostToDevice)) return 2;
  for (auto& stream : streams)
    if (hipStreamCreate(&stream)) return 2;
  for (int round = 0; round <= rounds; round++) {
    if (round == rounds / 2) roctxProfilerPause(0);
    if (round == 1) puts("running"), fflush(stdout);
    roctxRangePush("step");
    for (size_t i = 0; i < streams.size(); i++)
      if (round == rounds / 2) hidden<<<1, 1, 0, streams[i]>>>(on_gpu + 64 * i);
      else bump<<<1, 1, 0, streams[i]>>>(on_gpu + 64 * i);
    roctxRangePop();
    if (round == rounds / 2) roctxProfilerResume(0);
    if (streams.size() == 1 && hipDeviceSynchronize()) return 1;
  }
  if (hipDeviceSynchronize() || hipMemcpy(cells.data(), on_gpu, bytes, hipMemcpyDeviceToHost)) return 1;
  for (size_t i = 0; i < streams.size(); i++)
    if (cells[64 * i] != rounds + 1 || hipStreamDestroy(streams[i])) return 1;
}
