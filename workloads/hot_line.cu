// hot_line: a kernel that spends nearly all its time on one line. nvcc -O2 -lineinfo -arch=native hot_line.cu
__global__ void chase(unsigned* next, unsigned* last, int hops) {
  unsigned place = blockIdx.x * blockDim.x + threadIdx.x;
  next[place] = place;
  __syncthreads();
  float mixed = sinf(place);
#pragma unroll 1
  for (int hop = 0; hop < hops; hop++) {
    place = atomicOr(next + place, 0) ^ (hop & 1);  // The hot line.
  }
  last[blockIdx.x * blockDim.x + threadIdx.x] = place + mixed;
}

int main() {
  constexpr int BLOCKS = 1024, THREADS = 256;
  unsigned *next, *last;
  if (cudaMalloc(&next, BLOCKS * THREADS * 4) || cudaMalloc(&last, BLOCKS * THREADS * 4)) return 2;
  for (int launch = 0; launch < 50; launch++) chase<<<BLOCKS, THREADS>>>(next, last, 10000);
  return cudaDeviceSynchronize();
}
