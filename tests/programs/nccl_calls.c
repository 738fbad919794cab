// Calls the real NCCL with no GPU. It opens its ranges, reads the communicator's id, and then refuses the communicator.
#include <assert.h>
#include <stddef.h>
#include <string.h>

enum { INT8 = 0, INT64 = 4, HALF = 6, FLOAT = 7, SUM = 0 };
int ncclAllReduce(void*, void*, size_t, int, int, void*, void*), ncclAllGather(void*, void*, size_t, int, void*, void*);
int ncclSend(void*, size_t, int, int, void*, void*), ncclRecv(void*, size_t, int, int, void*, void*);
int ncclGroupStart(void), ncclGroupEnd(void);

int main(void) {
  static char communicator[16 << 20];
  memset(communicator, 1, sizeof communicator);
  assert(ncclAllReduce(NULL, NULL, 1000, FLOAT, SUM, communicator, NULL));
  assert(ncclAllGather(NULL, NULL, 10, HALF, communicator, NULL));
  ncclGroupStart();
  assert(ncclSend(NULL, 3, INT64, 3, communicator, NULL) && ncclRecv(NULL, 7, INT8, 2, communicator, NULL));
  ncclGroupEnd();
}
