// The parts of the CUDA driver and of NVTX, which each load the interceptor.
#include <dlfcn.h>
#include <stdlib.h>

#include "standin.h"

static void* entry_point(const char* variable, const char* name) {
  void* library = getenv(variable) ? dlopen(getenv(variable), RTLD_LAZY) : NULL;
  return library ? dlsym(library, name) : NULL;
}

static uint64_t no_tool() { return 0; }
enum { MARK = 2, START = 5, END = 7, PUSH = 9, POP = 11, CORE_FUNCTIONS = 16 };
static uint64_t (*core[CORE_FUNCTIONS])();
static void* places[CORE_FUNCTIONS];

static int function_table(int module, void*** table, unsigned* size) {
  return *table = places, *size = CORE_FUNCTIONS, module == 1;
}

static const void* export_table(uint32_t id) {
  static const void* const table[] = {(void*)16, function_table};
  return id == 1 ? table : NULL;
}

void standin_start_process(void) {
  for (int i = 0; i < CORE_FUNCTIONS; i++) core[i] = no_tool, places[i] = &core[i];
  int (*initialize)(void*) = entry_point("NVTX_INJECTION64_PATH", "InitializeInjectionNvtx2");
  if (initialize) initialize(export_table);
}

void standin_start_gpu(void) {
  int (*initialize)(void) = entry_point("CUDA_INJECTION64_PATH", "InitializeInjection");
  if (initialize) initialize();
}

void standin_push(const char* name) { core[PUSH](name); }
void standin_pop(void) { core[POP](); }
void standin_mark(const char* name) { core[MARK](name); }
uint64_t standin_start(const char* name) { return core[START](name); }
void standin_end(uint64_t span) { core[END](span); }
uint64_t standin_entry;
