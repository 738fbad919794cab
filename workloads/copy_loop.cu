// copy_loop: copies to the GPU, runs a kernel and copies back, until SIGINT. It prints a line once it is under way.
#include <unistd.h>

#include <csignal>
#include <cstdio>

__global__ void add_one(unsigned* cells) { cells[threadIdx.x]++; }

static volatile sig_atomic_t interrupted;

int main() {
  signal(SIGINT, [](int) { interrupted = 1; });
  unsigned cells[256] = {}, *on_gpu;
  if (cudaMalloc(&on_gpu, sizeof cells)) return 2;
  for (unsigned round = 1; !interrupted; round++) {
    cudaMemcpy(on_gpu, cells, sizeof cells, cudaMemcpyHostToDevice);
    add_one<<<1, 256>>>(on_gpu);
    if (cudaMemcpy(cells, on_gpu, sizeof cells, cudaMemcpyDeviceToHost) || cells[255] != round) return 1;
    if (round == 1) puts("running"), fflush(stdout);
    usleep(1000);
  }
}
