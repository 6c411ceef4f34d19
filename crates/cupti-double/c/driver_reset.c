// The double's libcuda: destroys its context, and creates the next one at the same address.
#include "internal.h"

enum { CONTEXT_DESTROY_STARTING = 2, CONTEXT_IS_DESTROYED = 709 };

static _Atomic uint64_t last_id = 1, live_id = 1;

// The id of the context, or 0 while there is none.
uint64_t double_live_context(void) { return live_id; }

int cuCtxGetId(void *context, unsigned long long *id) {
  *id = live_id;
  return *id ? 0 : CONTEXT_IS_DESTROYED;
}

int cuDevicePrimaryCtxReset_v2(int device) {
  void *resource[3] = {DOUBLE_CONTEXT};
  if (double_tool) double_tool->callback(DOMAIN_RESOURCE, CONTEXT_DESTROY_STARTING, resource);
  live_id = 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = DOUBLE_CONTEXT;
  if (live_id) return 0;
  live_id = ++last_id;
  void *resource[3] = {DOUBLE_CONTEXT};
  if (double_tool) double_tool->callback(DOMAIN_RESOURCE, RESOURCE_CONTEXT_CREATED, resource);
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0, *active = device == 0 && live_id;
  return 0;
}
