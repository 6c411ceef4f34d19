// The double's libcuda: calls, with the callbacks and activity records that each gives rise to.
#include "work.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void (*double_on_launch)(const char *name, int64_t duration_ns);
static _Atomic uint32_t next_correlation = 1;
_Thread_local uint32_t device;
// Inside a callback, the correlation id of its call. A call made from the callback gets the same id.
static _Thread_local uint32_t outer_correlation;

static void call_back(struct call *call) {
  uint32_t outer = outer_correlation;
  outer_correlation = call->data.correlation;
  if (double_tool) double_tool->callback(call->domain, call->id, &call->data);
  outer_correlation = outer;
}

void enter(struct call *call, int domain, uint32_t id, const void *arguments, const char *symbol) {
  cuInit(0);
  uint32_t correlation = outer_correlation ? outer_correlation : next_correlation++;
  if (!correlation) correlation = next_correlation++;
  *call = (struct call){
    {0, "", arguments, &call->result, symbol, DOUBLE_CONTEXT, DOUBLE_CONTEXT_ID, &call->word, correlation},
    domain, 0, id, 0,
  };
  call_back(call);
}

int leave(struct call *call) {
  call->data.is_exit = 1;
  call_back(call);
  return 0;
}

static int plain_call(int domain, uint32_t id, uint64_t first, uint64_t second) {
  struct call call;
  uint64_t arguments[3] = {first, second};
  enter(&call, domain, id, arguments, NULL);
  return leave(&call);
}

// Kernel names live as long as the process, as a loaded module's do.
const char *keep(const char *name) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct kept { struct kept *next; char *name; } *names;
  pthread_mutex_lock(&lock);
  struct kept *kept = names;
  while (kept && strcmp(kept->name, name)) kept = kept->next;
  if (!kept) {
    kept = malloc(sizeof *kept);
    *kept = (struct kept){names, strdup(name)};
    names = kept;
  }
  pthread_mutex_unlock(&lock);
  return kept->name;
}

void put_times(uint8_t *record, size_t offset, int64_t duration_ns) {
  if (duration_ns == DOUBLE_HANG) return;
  uint64_t now = double_now();
  PUT(record, offset, uint64_t, now);
  PUT(record, offset + 8, uint64_t, now + duration_ns);
}

static void put_place(uint8_t *record, size_t offset, uint32_t stream) {
  const uint32_t place[] = {device, DOUBLE_CONTEXT_ID, stream};
  memcpy(record + offset, place, sizeof place);
}

void emit_kernel(const struct call *call, const char *name, uint32_t stream, int64_t duration_ns, uint32_t graph, uint64_t node) {
  uint8_t record[216] = {KIND_KERNEL};
  PUT(record, 6, uint16_t, 32);
  put_times(record, 16, duration_ns);
  put_place(record, 40, stream);
  const uint32_t grid_and_block[] = {4, 2, 1, 256, 1, 1};
  memcpy(record + 52, grid_and_block, sizeof grid_and_block);
  PUT(record, 92, uint32_t, call->data.correlation);
  PUT(record, 104, const char *, name);
  PUT(record, 144, uint64_t, node);
  PUT(record, 156, uint32_t, graph);
  double_emit(record, sizeof record, duration_ns == DOUBLE_HANG);
}

void double_launch(const char *name, uint32_t stream, int64_t duration_ns) {
  struct call call;
  // The function, six dimensions and the shared memory, and then the stream.
  uint64_t arguments[8] = {1, 4 | 2ull << 32, 1 | 256ull << 32, 1 | 1ull << 32, 0, stream};
  name = keep(name);
  enter(&call, DOMAIN_DRIVER, LAUNCH_KERNEL, arguments, name);
  if (double_on_launch) double_on_launch(name, duration_ns);
  emit_kernel(&call, name, stream, duration_ns, 0, 0);
  leave(&call);
}

// A copy's struct and a fill's differ only in bytes 4 to 7 and after the correlation id.
static void transfer(uint32_t id, uint8_t record[96], uint64_t bytes, uint32_t stream) {
  struct call call;
  enter(&call, DOMAIN_DRIVER, id, record, NULL);
  PUT(record, 8, uint64_t, bytes);
  put_times(record, 16, 1000);
  put_place(record, 32, stream);
  PUT(record, 44, uint32_t, call.data.correlation);
  double_emit(record, 96, 0);
  leave(&call);
}

void double_copy_to_device(uint64_t bytes, uint32_t stream) {
  uint8_t record[96] = {KIND_MEMCPY, [4] = 1, [5] = 1, [6] = 3};
  transfer(MEMCPY_HTOD_ASYNC, record, bytes, stream);
}

void double_set(uint64_t bytes, uint32_t stream) {
  uint8_t record[96] = {KIND_MEMSET, [4] = 0xab, [50] = 3};
  transfer(MEMSET_D8_ASYNC, record, bytes, stream);
}

static void memory(uint32_t id, uint64_t address, uint64_t bytes) {
  struct call call;
  uint8_t record[128] = {KIND_MEMORY, [4] = id == MEM_ALLOC ? 1 : 2, [8] = 3};
  enter(&call, DOMAIN_DRIVER, id, record, NULL);
  PUT(record, 12, uint32_t, call.data.correlation);
  const uint64_t fields[] = {address, bytes, double_now()};
  memcpy(record + 16, fields, sizeof fields);
  put_place(record, 52, UINT32_MAX);
  double_emit(record, sizeof record, 0);
  leave(&call);
}

void double_allocate(uint64_t address, uint64_t bytes) { memory(MEM_ALLOC, address, bytes); }
void double_free(uint64_t address, uint64_t bytes) { memory(MEM_FREE, address, bytes); }
void double_sync_stream(uint32_t stream) { plain_call(DOMAIN_DRIVER, STREAM_SYNCHRONIZE, stream, 0); }
void double_sync_event(uint64_t event) { plain_call(DOMAIN_DRIVER, EVENT_SYNCHRONIZE, event, 0); }
void double_wait_event(uint32_t stream, uint64_t event) { plain_call(DOMAIN_DRIVER, STREAM_WAIT_EVENT, stream, event); }
void double_call(uint32_t id, uint64_t first, uint64_t second) { plain_call(DOMAIN_DRIVER, id, first, second); }

// Blocks, for at most a minute, while the switch double_wait_blocks is set. It then finishes the
// hung kernels if the switch double_wait_releases is set.
int cuCtxSynchronize(void) {
  for (int turn = 0; turn < 60000 && double_status("double_wait_blocks"); turn++) usleep(1000);
  if (double_status("double_wait_releases") && double_tool) double_tool->release();
  return plain_call(DOMAIN_DRIVER, CTX_SYNCHRONIZE, 0, 0);
}

int cuProfilerStart(void) { return plain_call(DOMAIN_DRIVER, PROFILER_START, 0, 0); }
int cuProfilerStop(void) { return plain_call(DOMAIN_DRIVER, PROFILER_STOP, 0, 0); }
void double_use_device(uint32_t ordinal) { device = ordinal; }
void double_set_correlation(uint32_t id) { next_correlation = id; }

void double_getter(void) {
  plain_call(DOMAIN_RUNTIME, RUNTIME_GET_DEVICE, 0, 0);
  plain_call(DOMAIN_DRIVER, CTX_GET_CURRENT, 0, 0);
}
