// Makes each kind of NVTX call that gputap serves, through NVIDIA's own headers.
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxEventAttributes_t event(nvtxMessageType_t type, const void* message) {
  nvtxEventAttributes_t attributes = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = type;
  attributes.message.ascii = message;
  return attributes;
}

static void* end_elsewhere(void* id) {
  nvtxRangeEnd(*(nvtxRangeId_t*)id);
  return NULL;
}

int main(void) {
  nvtxDomainHandle_t library = nvtxDomainCreateA("library"), wide = nvtxDomainCreateW(L"ширина");
  assert(library == nvtxDomainCreateA("library"));
  nvtxEventAttributes_t ascii = event(NVTX_MESSAGE_TYPE_ASCII, "ascii"), nameless = event(NVTX_MESSAGE_UNKNOWN, NULL);
  nvtxEventAttributes_t unicode = event(NVTX_MESSAGE_TYPE_UNICODE, L"ünï");
  nvtxEventAttributes_t registered = event(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(library, "kept"));
  nvtxEventAttributes_t registered_wide = event(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringW(wide, L"épais"));

  nvtxNameOsThreadA(11, "loader");
  nvtxNameOsThreadW(12, L"wörker");
  nvtxMarkA("mark");
  nvtxMarkW(L"märk");
  nvtxMarkEx(&nameless);
  nvtxDomainMarkEx(wide, &registered_wide);

  // Each domain has a stack of its own, so ranges of two may cross.
  assert(nvtxRangePushA("outer") == 0);
  assert(nvtxDomainRangePushEx(library, &registered) == 0);
  assert(nvtxRangePushW(L"ïnner") == 1);
  assert(nvtxDomainRangePop(library) == 0);
  assert(nvtxRangePushEx(&unicode) == 2);
  assert(nvtxRangePop() == 2 && nvtxRangePop() == 1 && nvtxRangePop() == 0 && nvtxRangePop() < 0);

  nvtxRangeId_t handed_over = nvtxRangeStartA("handed over");
  pthread_t other;
  pthread_create(&other, NULL, end_elsewhere, &handed_over);
  pthread_join(other, NULL);
  nvtxRangeEnd(nvtxRangeStartW(L"spän"));
  nvtxRangeEnd(nvtxRangeStartEx(&ascii));
  nvtxDomainRangeEnd(library, nvtxDomainRangeStartEx(library, &ascii));
  nvtxDomainDestroy(library);
}
