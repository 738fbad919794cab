// Each call of ROCTx's, on two threads and across a pause.
#include <pthread.h>
#include <rocprofiler-sdk-roctx/roctx.h>

static void* elsewhere(void* span) {
  roctxNameOsThread("helper");
  roctxMarkA("from the helper");
  roctxRangeStop(*(roctx_range_id_t*)span);
  return NULL;
}

int main(void) {
  roctxRangePushA("step");
  roctx_range_id_t span = roctxRangeStartA("span");
  for (int i = 0; i < 1000; i++) roctxRangePushA("inner"), roctxRangePop();
  pthread_t thread;
  pthread_create(&thread, NULL, elsewhere, &span);
  pthread_join(thread, NULL);
  roctxProfilerPause(0);
  roctxRangePushA("hidden"), roctxMarkA("hidden"), roctxRangePop();
  roctxProfilerResume(0);
  roctxRangePop();
}
