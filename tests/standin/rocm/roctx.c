// A stand-in for the older ROCTx, which reports nothing to the SDK. With CALLER, it is a library that calls it, as PyTorch does.
#include <stdint.h>
#include <stdio.h>

int roctxRangePushA(const char*), roctxRangePop(void);
uint64_t roctxRangeStartA(const char*);
void roctxMarkA(const char*), roctxRangeStop(uint64_t);

#ifdef CALLER
void ranges(void) {
  roctxRangePushA("outer");
  dprintf(1, "level %d\n", roctxRangePushA("inner"));
  roctxRangeStop(roctxRangeStartA("span"));
  roctxMarkA("mark"), roctxRangePop(), roctxRangePop();
}
#else
static int level;
int roctxRangePushA(const char* text) { return level++; }
int roctxRangePop(void) { return --level; }
uint64_t roctxRangeStartA(const char* text) { return 1; }
void roctxMarkA(const char* text) {}
void roctxRangeStop(uint64_t id) {}
#endif
