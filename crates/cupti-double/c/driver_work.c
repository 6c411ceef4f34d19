// The double's libcuda: calls, with the callbacks and activity records that each gives rise to.
#include "internal.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
  CTX_GET_CURRENT = 304, CTX_SYNCHRONIZE = 17, EVENT_SYNCHRONIZE = 121, STREAM_SYNCHRONIZE = 126,
  STREAM_WAIT_EVENT = 295, MEM_ALLOC = 243, MEM_FREE = 245, MEMCPY_HTOD_ASYNC = 277,
  MEMSET_D8_ASYNC = 216, LAUNCH_KERNEL = 307, PROFILER_START = 308, PROFILER_STOP = 309,
  GRAPH_LAUNCH = 514, INSTANTIATE_WITH_FLAGS = 643, INSTANTIATE_WITH_PARAMS = 656,
  RUNTIME_GET_DEVICE = 17,
};

void (*double_on_launch)(const char *name, int64_t duration_ns);
static _Atomic uint32_t next_correlation = 1;
static _Thread_local uint32_t device;

struct call {
  // Laid out as CUpti_CallbackData.
  struct {
    int is_exit;
    const char *function;
    const void *arguments;
    int *result;
    const char *symbol;
    void *context;
    uint32_t context_id;
    uint64_t *word;
    uint32_t correlation;
  } data;
  int domain, result;
  uint32_t id;
  uint64_t word;
};

static void enter(struct call *call, int domain, uint32_t id, const void *arguments, const char *symbol) {
  cuInit(0);
  uint32_t correlation = next_correlation++;
  if (!correlation) correlation = next_correlation++;
  *call = (struct call){
    {0, "", arguments, &call->result, symbol, DOUBLE_CONTEXT, DOUBLE_CONTEXT_ID, &call->word, correlation},
    domain, 0, id, 0,
  };
  if (double_tool) double_tool->callback(domain, id, &call->data);
}

static int leave(struct call *call) {
  call->data.is_exit = 1;
  if (double_tool) double_tool->callback(call->domain, call->id, &call->data);
  return 0;
}

static int plain_call(int domain, uint32_t id, uint64_t first, uint64_t second) {
  struct call call;
  uint64_t arguments[3] = {first, second};
  enter(&call, domain, id, arguments, NULL);
  return leave(&call);
}

// Kernel names live as long as the process, as a loaded module's do.
static const char *keep(const char *name) {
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

static void put_times(uint8_t *record, size_t offset, int64_t duration_ns) {
  if (duration_ns == DOUBLE_HANG) return;
  uint64_t now = double_now();
  PUT(record, offset, uint64_t, now);
  PUT(record, offset + 8, uint64_t, now + duration_ns);
}

static void put_place(uint8_t *record, size_t offset, uint32_t stream) {
  const uint32_t place[] = {device, DOUBLE_CONTEXT_ID, stream};
  memcpy(record + offset, place, sizeof place);
}

static void emit_kernel(const struct call *call, const char *name, uint32_t stream, int64_t duration_ns, uint64_t node) {
  uint8_t record[216] = {KIND_KERNEL};
  PUT(record, 6, uint16_t, 32);
  put_times(record, 16, duration_ns);
  put_place(record, 40, stream);
  const uint32_t grid_and_block[] = {4, 2, 1, 256, 1, 1};
  memcpy(record + 52, grid_and_block, sizeof grid_and_block);
  PUT(record, 92, uint32_t, call->data.correlation);
  PUT(record, 104, const char *, name);
  PUT(record, 144, uint64_t, node);
  PUT(record, 156, uint32_t, node ? 3 : 0);
  double_emit(record, sizeof record, duration_ns == DOUBLE_HANG);
}

void double_launch(const char *name, uint32_t stream, int64_t duration_ns) {
  struct call call;
  // The function, six dimensions and the shared memory, and then the stream.
  uint64_t arguments[8] = {1, 4 | 2ull << 32, 1 | 256ull << 32, 1 | 1ull << 32, 0, stream};
  name = keep(name);
  enter(&call, DOMAIN_DRIVER, LAUNCH_KERNEL, arguments, name);
  if (double_on_launch) double_on_launch(name, duration_ns);
  emit_kernel(&call, name, stream, duration_ns, 0);
  leave(&call);
}

struct graph { struct graph *next; const char *name; uint32_t kernels; int can_be_whole; uint64_t node_base; };

// A node's handle is its id. The nodes that a thread has captured count up from `captured_base`.
static _Atomic uint64_t next_node_base = 1ull << 32;
static _Thread_local uint64_t captured_base, captured;

static void node_event(uint32_t event, uint64_t node, uint64_t original) {
  // Laid out as CUpti_GraphData and CUpti_ResourceData.
  uint64_t graph[6] = {0, 0, node, original};
  const void *resource[3] = {DOUBLE_CONTEXT, NULL, graph};
  if (double_tool) double_tool->callback(DOMAIN_RESOURCE, event, resource);
}

void double_capture(void) {
  cuInit(0);
  if (!captured) captured_base = atomic_fetch_add(&next_node_base, 1ull << 32);
  node_event(RESOURCE_NODE_CREATED, captured_base + ++captured, 0);
}

void double_capture_launch(const char *name) {
  struct call call;
  uint64_t arguments[8] = {1};
  cuInit(0);
  node_event(RESOURCE_NODE_CREATED, atomic_fetch_add(&next_node_base, 1ull << 32), 0);
  enter(&call, DOMAIN_DRIVER, LAUNCH_KERNEL, arguments, keep(name));
  double_capture();
  leave(&call);
}

// Returns what the clones' ids count up from.
static uint64_t clone_captured_nodes(void) {
  uint64_t base = captured ? atomic_fetch_add(&next_node_base, 1ull << 32) : 0;
  for (; captured; captured--) {
    node_event(RESOURCE_NODE_CREATED, base + captured, 0);
    node_event(RESOURCE_NODE_CLONED, base + captured, captured_base + captured);
    node_event(RESOURCE_NODE_ENDING, captured_base + captured, 0);
  }
  return base;
}

static int traces_whole_graphs(void) { return double_tool && double_tool->is_enabled(KIND_GRAPH); }

uint64_t double_instantiate(const char *name, uint32_t kernels, uint64_t flags, int with_params) {
  // The list keeps graphs from looking leaked.
  static _Atomic(struct graph *) graphs;
  struct call call;
  struct graph *graph = malloc(sizeof *graph);
  uint64_t params[4] = {flags};
  uint64_t arguments[3] = {(uintptr_t)&graph, 1, with_params ? (uintptr_t)params : flags};
  enter(&call, DOMAIN_DRIVER, with_params ? INSTANTIATE_WITH_PARAMS : INSTANTIATE_WITH_FLAGS, arguments, NULL);
  *graph = (struct graph){atomic_exchange(&graphs, graph), keep(name), kernels, traces_whole_graphs(), clone_captured_nodes()};
  leave(&call);
  return (uintptr_t)graph;
}

static void launch_graph(const struct graph *graph, uint32_t stream) {
  struct call call;
  uint64_t arguments[2] = {(uintptr_t)graph, stream};
  enter(&call, DOMAIN_DRIVER, GRAPH_LAUNCH, arguments, NULL);
  if (traces_whole_graphs()) {
    if (!graph->can_be_whole) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    uint8_t record[56] = {KIND_GRAPH};
    PUT(record, 4, uint32_t, call.data.correlation);
    put_times(record, 8, 1000);
    const uint32_t place[] = {device, 3, DOUBLE_CONTEXT_ID, stream};
    memcpy(record + 24, place, sizeof place);
    double_emit(record, sizeof record, 0);
  } else {
    for (uint32_t node = 1; node <= graph->kernels; node++) emit_kernel(&call, graph->name, stream, 1000, graph->node_base + node);
  }
  leave(&call);
}

void double_replay(uint64_t graph, uint32_t stream) { launch_graph((void *)(uintptr_t)graph, stream); }

void double_launch_graph(const char *name, uint32_t stream, uint32_t kernels) {
  launch_graph(&(struct graph){NULL, keep(name), kernels, 1, 0}, stream);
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
int cuCtxSynchronize(void) { return plain_call(DOMAIN_DRIVER, CTX_SYNCHRONIZE, 0, 0); }
int cuProfilerStart(void) { return plain_call(DOMAIN_DRIVER, PROFILER_START, 0, 0); }
int cuProfilerStop(void) { return plain_call(DOMAIN_DRIVER, PROFILER_STOP, 0, 0); }
void double_use_device(uint32_t ordinal) { device = ordinal; }
void double_set_correlation(uint32_t id) { next_correlation = id; }

void double_getter(void) {
  plain_call(DOMAIN_RUNTIME, RUNTIME_GET_DEVICE, 0, 0);
  plain_call(DOMAIN_DRIVER, CTX_GET_CURRENT, 0, 0);
}
