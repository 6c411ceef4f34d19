// Shared by the files of the double's libcuda that simulate API calls. None of it is exported.
#pragma once
#include "internal.h"

enum {
  CTX_GET_CURRENT = 304, CTX_SYNCHRONIZE = 17, EVENT_SYNCHRONIZE = 121, STREAM_SYNCHRONIZE = 126,
  STREAM_WAIT_EVENT = 295, MEM_ALLOC = 243, MEM_FREE = 245, MEMCPY_HTOD_ASYNC = 277,
  MEMSET_D8_ASYNC = 216, LAUNCH_KERNEL = 307, PROFILER_START = 308, PROFILER_STOP = 309,
  GRAPH_LAUNCH = 514, GRAPH_DESTROY = 516, INSTANTIATE_WITH_FLAGS = 643, INSTANTIATE_WITH_PARAMS = 656,
  RUNTIME_GET_DEVICE = 17,
};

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

#pragma GCC visibility push(hidden)
extern _Thread_local uint32_t device;

void enter(struct call *call, int domain, uint32_t id, const void *arguments, const char *symbol);
int leave(struct call *call);
const char *keep(const char *name);
void put_times(uint8_t *record, size_t offset, int64_t duration_ns);
void emit_kernel(const struct call *call, const char *name, uint32_t stream, int64_t duration_ns, uint32_t graph, uint64_t node);
#pragma GCC visibility pop
