// What the double's two libraries share.
#pragma once
#include "double.h"

// Returns from a function with the status that a test has set for it, if any.
#define MAY_FAIL() do { int status = double_status(__func__); if (status) return status; } while (0)

enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_RESOURCE = 3, DOMAIN_STATE = 6, DOMAINS = 7 };
enum { RESOURCE_CONTEXT_CREATED = 1, RESOURCE_INIT_FINISHED = 5 };
enum { RESOURCE_NODE_CREATED = 13, RESOURCE_NODE_ENDING = 14, RESOURCE_NODE_CLONED = 20 };
enum {
  KIND_MEMCPY = 1, KIND_MEMSET = 2, KIND_DEVICE = 8, KIND_CONTEXT = 9, KIND_KERNEL = 10,
  KIND_UNIFIED_MEMORY = 25, KIND_STREAM = 37, KIND_MEMORY = 49, KIND_GRAPH = 51, KINDS = 64,
};

#define DOUBLE_CONTEXT ((void *)0xc0)
#define DOUBLE_CONTEXT_ID 1

// The driver's view of CUPTI, which fills this in when it is loaded.
struct double_tool {
  void (*callback)(int domain, uint32_t id, const void *data);
  int (*is_enabled)(int kind);
  void (*activity)(const void *bytes, size_t size, int hung);
  void (*release)(void);
  void (*drop)(uint32_t count);
  uint32_t (*in_use)(void);
  // How often whole graphs have been turned on or off.
  uint32_t (*graph_switches)(void);
  // Adds a second to the end of a graph's last traced kernel, if its record is still undelivered.
  void (*overwrite)(uint32_t graph);
};
extern const struct double_tool *double_tool;
extern const char *double_rival;
// How the profiler learns of a kernel, between the two callbacks of its launch.
extern void (*double_on_launch)(const char *name, int64_t duration_ns);

int double_status(const char *function);
int double_is_initialized(void);
uint64_t double_now(void);
uint32_t double_graph_id(const void *graph);
// Emits the records that describe the devices, the context or its stream.
void double_describe(int kind);
// Emits a record if its kind is enabled.
void double_emit(const uint8_t *record, size_t size, int hung);

// Structs are written by offset, so that the double does not share the bindings' mistakes.
#define PUT(record, offset, type, value) \
  do { type put = (type)(value); __builtin_memcpy((record) + (offset), &put, sizeof put); } while (0)
