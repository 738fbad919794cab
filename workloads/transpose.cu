// transpose THREADS ITERATIONS SYNC_EVERY: each thread transposes a matrix on a stream of its own, inside ranges, and
// checks the result. nvcc -O2 -arch=native -o transpose transpose.cu
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int SIZE = 512, TILE = 16;
constexpr size_t BYTES = sizeof(int) * SIZE * SIZE;

__global__ void transpose(const int* in, int* out) {
  int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  out[column * SIZE + row] = in[row * SIZE + column];
}

static bool work(int iterations, int sync_every) {
  std::vector<int> matrix(SIZE * SIZE);
  for (int i = 0; i < SIZE * SIZE; i++) matrix[i] = i;
  cudaStream_t stream;
  int *in, *out;
  nvtxRangePushA("run");
  if (cudaStreamCreate(&stream) || cudaMalloc(&in, BYTES) || cudaMalloc(&out, BYTES)) return false;
  cudaMemcpyAsync(in, matrix.data(), BYTES, cudaMemcpyHostToDevice, stream);
  for (int i = 1; i <= iterations; i++) {
    nvtxRangePushA("run/iteration");
    transpose<<<dim3(SIZE / TILE, SIZE / TILE), dim3(TILE, TILE), 0, stream>>>(in, out);
    nvtxRangePop();
    if (i % sync_every == 0) nvtxMarkA("sync"), cudaStreamSynchronize(stream);
  }
  cudaMemcpyAsync(matrix.data(), out, BYTES, cudaMemcpyDeviceToHost, stream);
  bool failed = cudaStreamSynchronize(stream) || cudaFree(in) || cudaFree(out);
  nvtxRangePop();
  return !failed && matrix[1] == SIZE && matrix[SIZE] == 1;
}

int main(int count, char** arguments) {
  if (count != 4 || atoi(arguments[3]) < 1) return fprintf(stderr, "transpose THREADS ITERATIONS SYNC_EVERY\n"), 2;
  std::atomic<int> failures{0};
  std::vector<std::thread> threads;
  for (int i = 0; i < atoi(arguments[1]); i++)
    threads.emplace_back([&] { failures += !work(atoi(arguments[2]), atoi(arguments[3])); });
  for (auto& thread : threads) thread.join();
  return failures > 0;
}
