// The double's libcuda: graphs, with CUPTI's crashes, slowdowns and wrong timestamps for them.
#include "work.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { FIRST_GRAPH_ID = 3, CAPTURE_GLOBAL = 0, CAPTURE_RELAXED = 2, CAPTURE_UNSUPPORTED = 900 };

struct graph {
  struct graph *next;
  const char *name;
  uint32_t id, kernels;
  int can_be_whole;
  uint64_t node_base;
  _Atomic int has_timing_code, is_destroyed;
};

// The list keeps graphs reachable, so that a leak checker does not report them.
static _Atomic(struct graph *) graphs;
static _Atomic uint32_t next_id = FIRST_GRAPH_ID, live_graphs, slowed_runs;
static _Atomic(void (*)(void)) during_launch;
static _Thread_local int capture_mode = CAPTURE_GLOBAL;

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

// Returns the first id of the clones, whose ids are consecutive.
static uint64_t clone_captured_nodes(void) {
  uint64_t base = captured ? atomic_fetch_add(&next_node_base, 1ull << 32) : 0;
  for (; captured; captured--) {
    node_event(RESOURCE_NODE_CREATED, base + captured, 0);
    node_event(RESOURCE_NODE_CLONED, base + captured, captured_base + captured);
    node_event(RESOURCE_NODE_ENDING, captured_base + captured, 0);
  }
  return base;
}

static int is_traced(int kind) { return double_tool && double_tool->is_enabled(kind); }
static uint32_t switches(void) { return double_tool ? double_tool->graph_switches() : 0; }
static void crash(void) { signal(SIGSEGV, SIG_DFL), raise(SIGSEGV); }

static struct graph *instantiate(const char *name, uint32_t kernels, uint64_t flags, int with_params) {
  struct call call;
  struct graph *graph = calloc(1, sizeof *graph);
  uint64_t params[4] = {flags};
  uint64_t arguments[3] = {(uintptr_t)&graph, 1, with_params ? (uintptr_t)params : flags};
  enter(&call, DOMAIN_DRIVER, with_params ? INSTANTIATE_WITH_PARAMS : INSTANTIATE_WITH_FLAGS, arguments, NULL);
  uint32_t before = switches();
  graph->next = atomic_exchange(&graphs, graph), graph->name = keep(name), graph->id = next_id++;
  graph->kernels = kernels, graph->can_be_whole = is_traced(KIND_GRAPH);
  graph->node_base = kernels ? clone_captured_nodes() : 0;
  live_graphs++;
  if (switches() != before) crash();
  leave(&call);
  return graph;
}

uint64_t double_instantiate(const char *name, uint32_t kernels, uint64_t flags, int with_params) {
  return (uintptr_t)instantiate(name, kernels, flags, with_params);
}

static void run(const struct call *call, struct graph *graph, uint32_t stream) {
  uint32_t before = switches();
  void (*during)(void) = graph->kernels ? atomic_exchange(&during_launch, NULL) : NULL;
  if (during) during();
  if (graph->is_destroyed) crash();
  if (double_tool && (is_traced(KIND_GRAPH) || !is_traced(KIND_KERNEL))) double_tool->overwrite(graph->id);
  if (is_traced(KIND_GRAPH)) {
    if (!graph->can_be_whole) crash();
    uint8_t record[56] = {KIND_GRAPH};
    PUT(record, 4, uint32_t, call->data.correlation);
    put_times(record, 8, graph->kernels ? 1000 : 1);
    const uint32_t place[] = {device, graph->id, DOUBLE_CONTEXT_ID, stream};
    __builtin_memcpy(record + 24, place, sizeof place);
    double_emit(record, sizeof record, 0);
    slowed_runs += graph->has_timing_code;
  } else {
    graph->has_timing_code = is_traced(KIND_KERNEL);
    for (uint32_t node = 1; node <= graph->kernels; node++) emit_kernel(call, graph->name, stream, 1000, graph->id, graph->node_base + node);
  }
  if (switches() != before) crash();
}

int cuGraphLaunch(struct graph *graph, uintptr_t stream) {
  MAY_FAIL();
  double_replay((uintptr_t)graph, stream);
  return 0;
}

void double_replay(uint64_t graph, uint32_t stream) {
  struct call call;
  uint64_t arguments[2] = {graph, stream};
  enter(&call, DOMAIN_DRIVER, GRAPH_LAUNCH, arguments, NULL);
  run(&call, (void *)(uintptr_t)graph, stream);
  leave(&call);
}

// Keeps one graph for each name and size, which is created without an instantiation call.
void double_launch_graph(const char *name, uint32_t stream, uint32_t kernels) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct graph *known;
  name = keep(name);
  pthread_mutex_lock(&lock);
  struct graph *graph = known;
  while (graph && (graph->name != name || graph->kernels != kernels)) graph = graph->next;
  if (!graph) {
    graph = calloc(1, sizeof *graph);
    graph->next = known, graph->name = name, graph->id = next_id++, graph->kernels = kernels, graph->can_be_whole = 1;
    known = graph;
  }
  pthread_mutex_unlock(&lock);
  double_replay((uintptr_t)graph, stream);
}

int cuGraphExecDestroy(struct graph *graph) {
  struct call call;
  enter(&call, DOMAIN_DRIVER, GRAPH_DESTROY, &graph, NULL);
  if (atomic_exchange(&graph->is_destroyed, 1)) crash();
  live_graphs--;
  return leave(&call);
}

int cuGraphCreate(void **graph, unsigned flags) { *graph = &graphs; return 0; }
int cuGraphDestroy(void *graph) { return 0; }
int cuStreamGetCtx(void *stream, void **context) { *context = DOUBLE_CONTEXT; return 0; }

// Behaves as if another thread were always capturing: it fails unless the capture mode is relaxed.
int cuGraphInstantiateWithFlags(struct graph **made, void *graph, unsigned long long flags) {
  MAY_FAIL();
  if (capture_mode != CAPTURE_RELAXED) return CAPTURE_UNSUPPORTED;
  *made = instantiate("", 0, flags, 0);
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int old = capture_mode;
  capture_mode = *mode, *mode = old;
  return 0;
}

uint32_t double_graph_id(const void *graph) { return ((const struct graph *)graph)->id; }
uint32_t double_graph_switches(void) { return switches(); }
uint32_t double_live_graphs(void) { return live_graphs; }
uint32_t double_slowed_runs(void) { return atomic_exchange(&slowed_runs, 0); }
void double_during_next_replay(void (*function)(void)) { during_launch = function; }
