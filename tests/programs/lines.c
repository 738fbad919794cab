// Kernels that compile as CUDA and as OpenCL C, to have real line tables.
#ifdef __CUDACC__
#define KERNEL __global__
#define FUNCTION __device__
#define GLOBAL
#define THREAD threadIdx.x
#else
#define KERNEL __kernel
#define FUNCTION
#define GLOBAL __global
#define THREAD __builtin_amdgcn_workitem_id_x()
#endif
#include "lines.h"

KERNEL void hot(GLOBAL float* values, int rounds) {
  float value = values[THREAD];
  for (int round = 0; round < rounds; round++)
    value = squared(value) / (round + 1);
  values[THREAD] = value;
}

KERNEL void cold(GLOBAL int* values) {
  if (THREAD > 3)
    values[THREAD] += 7;
}
