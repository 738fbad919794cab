// Its buffers of records.
#include <stdlib.h>
#include <string.h>

#include "sdk.h"

struct header { uint32_t category, kind; void* payload; };

struct buffer {
  size_t watermark, bytes, count;
  void (*callback)(uint64_t, uint64_t, struct header**, size_t, void*, uint64_t);
  void* data;
  struct header** headers;
};

static pthread_mutex_t filling = PTHREAD_MUTEX_INITIALIZER, delivering = PTHREAD_MUTEX_INITIALIZER;
static struct buffer buffers[4];
static uint64_t last_buffer, traced_into[KINDS];
static _Thread_local bool is_delivering;

static void* deliver(void* argument) {
  struct buffer* full = argument;
  is_delivering = true;
  if (full->count) full->callback(1, 0, full->headers, full->count, full->data, 0);
  while (full->count--) free(full->headers[full->count]->payload), free(full->headers[full->count]);
  return free(full->headers), NULL;
}

int rocprofiler_flush_buffer(uint64_t id) {
  if (is_delivering) abort();  // the real one would wait for itself
  pthread_t thread;
  pthread_mutex_lock(&delivering);
  pthread_mutex_lock(&filling);
  struct buffer full = buffers[id];
  buffers[id].bytes = buffers[id].count = 0, buffers[id].headers = NULL;
  pthread_mutex_unlock(&filling);
  pthread_create(&thread, NULL, deliver, &full);
  pthread_join(thread, NULL);
  return pthread_mutex_unlock(&delivering);
}

void add_record(uint64_t id, uint32_t category, uint32_t kind, const void* record) {
  struct buffer* buffer = &buffers[id];
  struct header* header = malloc(sizeof *header);
  size_t size = *(const uint64_t*)record;
  *header = (struct header){category, kind, memcpy(malloc(size), record, size)};
  pthread_mutex_lock(&filling);
  buffer->headers = realloc(buffer->headers, (buffer->count + 1) * sizeof header);
  buffer->headers[buffer->count++] = header;
  bool is_due = (buffer->bytes += size) >= buffer->watermark;
  pthread_mutex_unlock(&filling);
  if (is_due) rocprofiler_flush_buffer(id);
}

void trace(uint32_t kind, const void* record) {
  if (traced_into[kind]) add_record(traced_into[kind], 1, kind, record);
}

int rocprofiler_create_buffer(uint64_t context, size_t size, size_t watermark, int policy, void* callback, void* data, uint64_t* id) {
  if (!configuring) return LOCKED;
  if (*id) return INVALID;
  return buffers[*id = ++last_buffer] = (struct buffer){.watermark = watermark, .callback = callback, .data = data}, 0;
}

int rocprofiler_configure_buffer_tracing_service(uint64_t context, uint32_t kind, const int* operations, size_t count, uint64_t id) {
  return configuring ? (traced_into[kind] = id, 0) : LOCKED;
}
