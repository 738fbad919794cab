// Stand-ins for AMD's decoder of thread traces and for comgr. A stream is the place at which one wave began. That wave
// runs five instructions, each after 2 idle cycles and in 4 cycles, of which it stalls 1.
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct pc { uint64_t address, object; };
struct step { uint32_t category_and_stall; int32_t duration; int64_t time; struct pc pc; };
enum { STEPS = 5 };

int rocprof_trace_decoder_parse_data(uint64_t (*next)(struct pc**, uint64_t*, void*), int (*give)(int, void*, uint64_t, void*),
                                     int (*ask)(char*, uint64_t*, uint64_t*, struct pc, void*), void* data) {
  if (getenv("STANDIN_CRASH")) raise(SIGKILL);
  struct pc *stream, pc;
  uint64_t bytes, room;
  if (next(&stream, &bytes, data) != sizeof pc) return 4;
  memcpy(&pc, stream, sizeof pc);
  give(0, (void*)9, 0, data);
  give(1, (uint64_t[]){pc.address, pc.object, 100, 1 << 8 | 1ull << 32}, 1, data);
  if (getenv("STANDIN_COUNTS")) give(2, (uint64_t[]){110, 5 | 6 << 16, 1}, 1, data);
  struct step steps[STEPS];
  for (int i = 0; i < STEPS; pc.address += bytes, i++) {
    char text[64];
    // Like the real one, it first offers too little room.
    if (room = 1, ask(text, &bytes, &room, pc, data) != 2 || ask(text, &bytes, &room, pc, data)) return 1;
    steps[i] = (struct step){6 | 1 << 8, 4, 102 + 6 * i, pc};
  }
  return give(3, (uint64_t[]){1, 0, 100, 130, 1, STEPS, (uintptr_t)(int32_t[]){2, 30}, (uintptr_t)steps}, 1, data);
}

static void (*print)(const char*, void*);

int amd_comgr_create_data(int kind, uint64_t* data) { return 0; }
int amd_comgr_set_data(uint64_t data, size_t size, const char* bytes) { return 0; }
int amd_comgr_get_data_isa_name(uint64_t data, size_t* size, char* name) { return 0; }
int amd_comgr_create_disassembly_info(char* isa, void* read, void* printer, void* notes, uint64_t* info) { return print = printer, 0; }
int amd_comgr_disassemble_instruction(uint64_t info, uint64_t at, void* data, uint64_t* size) { return print("\tv_nop", data), *size = 4, 0; }
