// The parts of the CUDA driver and of NVTX, which each load the interceptor.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

static void* entry_point(const char* variable, const char* name) {
  void* library = getenv(variable) ? dlopen(getenv(variable), RTLD_LAZY) : NULL;
  return library ? dlsym(library, name) : NULL;
}

static uint64_t no_tool() { return 0; }
enum { MARK = 2, START = 5, END = 7, PUSH = 9, POP = 11, CORE_FUNCTIONS = 16 };
static uint64_t (*core[CORE_FUNCTIONS])();
static void* places[CORE_FUNCTIONS];

enum { DOMAIN_PUSH = 4, DOMAIN_POP = 5, CREATE_DOMAIN = 12, REGISTER_SCHEMA = 0, POP_PAYLOAD = 4 };
static uint64_t (*domains[CORE_FUNCTIONS])(), (*payloads[CORE_FUNCTIONS])();
static void* domain_places[CORE_FUNCTIONS];

static int function_table(int module, void*** table, unsigned* size) {
  return *table = module == 1 ? places : domain_places, *size = CORE_FUNCTIONS, module == 1 || module == 5;
}

static const void* export_table(uint32_t id) {
  static const void* const table[] = {(void*)16, function_table};
  return id == 1 ? table : NULL;
}

void standin_start_process(void) {
  for (int i = 0; i < CORE_FUNCTIONS; i++)
    core[i] = domains[i] = payloads[i] = no_tool, places[i] = &core[i], domain_places[i] = &domains[i];
  int (*initialize)(void*) = entry_point("NVTX_INJECTION64_PATH", "InitializeInjectionNvtx2");
  if (initialize) initialize(export_table);
  uint64_t segment[] = {0, CORE_FUNCTIONS, (uintptr_t)payloads};
  if ((initialize = entry_point("NVTX_INJECTION64_PATH", "InitializeInjectionNvtxExtension")))
    initialize((uint64_t[5]){0x0103000200280003, 1, (uintptr_t)segment});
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
const char* standin_node = "node";

// NCCL's payloads, with their fields at other places than the real one has them.
struct payload { int peer, size, member, key; uint64_t bytes, communicator, parent; };
static uint64_t communicator;

// Registers a schema with the communicator and the fields of a mask, and returns its id.
static uint64_t schema(uint64_t domain, unsigned mask) {
  static const char* const NAMES[] = {"Peer rank", "No. of ranks", "Rank", "Key", "Message size [bytes]",
                                      "NCCL communicator ID", "Parent NCCL communicator ID"};
  uint64_t entries[7][8] = {0}, count = 0, id = (1 << 24) + mask;
  for (int field = 0; field < 7; field++)
    if ((mask | 32) >> field & 1) {
      uint64_t* entry = entries[count++];
      entry[1] = field < 4 ? 5 : 18, entry[2] = (uintptr_t)NAMES[field], entry[5] = field < 4 ? 4 * field : 8 * field - 16;
    }
  payloads[REGISTER_SCHEMA](domain, (uint64_t[10]){16 | 32 | 256, [4] = (uintptr_t)entries, count, [8] = id});
  return id;
}

void standin_enter_nccl(const char* function, uint64_t number) {
  bool is_of_two = !strcmp(function, "ncclSend") || !strcmp(function, "ncclRecv");
  struct payload payload = {.peer = number, .bytes = is_of_two ? 64 : number, .communicator = communicator};
  uint64_t domain = domains[CREATE_DOMAIN]("NCCL");
  uint64_t data[] = {schema(domain, 16 | is_of_two), sizeof payload, (uintptr_t)&payload};
  uint64_t has_payload = is_of_two || !strcmp(function, "ncclAllReduce");
  domains[DOMAIN_PUSH](domain, (uint64_t[]){48 << 16, 0, has_payload << 32 | 0xdfbd0009, (uintptr_t)data, 1, (uintptr_t)function});
}

// As in the real one, a split gives its parent's size and rank.
void standin_leave_nccl(const char* function, uint64_t number) {
  uint64_t domain = domains[CREATE_DOMAIN]("NCCL");
  if (strncmp(function, "ncclComm", 8)) return (void)domains[DOMAIN_POP](domain);
  int is_split = !strcmp(function, "ncclCommSplit"), rank = standin_variable("RANK");
  struct payload payload = {0, standin_variable("WORLD_SIZE"), rank, rank, .parent = communicator};
  payload.communicator = communicator = is_split ? communicator << 8 | number : number;
  payloads[POP_PAYLOAD](domain, (uint64_t[]){schema(domain, is_split ? 78 : 6), sizeof payload, (uintptr_t)&payload}, 1);
}
