// A stand-in for Kokkos: it loads the tool that its variable names, and reports one labelled kernel in one region.
#include <dlfcn.h>
#include <stdio.h>

#include "standin.h"

#define CALL(name, ...) ((void (*)())dlsym(tool, "kokkosp_" name))(__VA_ARGS__)

void parallel_for(void) {
  void* tool = dlopen(getenv("KOKKOS_TOOLS_LIBS"), RTLD_NOW | RTLD_GLOBAL);
  bool fences[256] = {true};
  uint64_t id;
  CALL("request_tool_settings", 1, fences);
  dprintf(1, "fences %d\n", fences[0]);
  CALL("push_profile_region", "solve");
  CALL("begin_parallel_for", "axpy", 0, &id);
  standin_launch("cuda_parallel_launch", PLAIN);
  CALL("end_parallel_for", id);
  CALL("pop_profile_region");
}
