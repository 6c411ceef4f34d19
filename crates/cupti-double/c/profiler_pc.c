// The double's PC sampling. A kernel yields, at offset 0x40, a sample of `long_scoreboard` for each
// of its nanoseconds and one of `selected`. The hardware drops one more. Each start loads a module
// in which that offset is line 5 of /src/kernel.cu.
#include "profiler.h"

enum { RESOURCE_MODULE_LOADED = 6, CHECKSUM = 0xc5c, OFFSET = 0x40 };

static const char *REASONS[] = {
  "smsp__pcsamp_sample_count",
  "smsp__pcsamp_warps_issue_stalled_long_scoreboard",
  "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued",
  "smsp__pcsamp_warps_issue_stalled_selected",
};
#define REASON_COUNT (sizeof REASONS / sizeof *REASONS)
// A stall reason's index differs from its position in the list, to catch code that confuses the two.
#define REASON_INDEX(at) (10 + 3 * (at))

struct pc {
  size_t size;
  uint64_t checksum, offset;
  uint32_t function_index, pad;
  const char *function;
  size_t count;
  struct { uint32_t reason, samples; } *counts;
  uint32_t correlation;
};

struct data {
  size_t size, capacity;
  uint64_t total, dropped;
  size_t count, remaining;
  uint64_t range;
  struct pc *pcs;
};

static _Atomic int enabled;
static _Atomic uint64_t context;
// The launch whose samples have not been fetched yet.
static _Thread_local struct { const char *name; uint32_t samples; } waiting;

void pc_on_launch(const char *name, int64_t duration_ns) {
  if (enabled) waiting.name = name, waiting.samples = duration_ns;
}

API(cuptiPCSamplingEnable, void *context;) {
  MAY_FAIL();
  need_context(double_live_context());
  if (context != double_live_context()) context = double_live_context(), enabled = 0;
  static const char cubin[] = "\177ELF .debug_line";
  struct { uint32_t id; size_t size; const char *bytes; } module = {1, sizeof cubin, cubin};
  void *resource[3] = {DOUBLE_CONTEXT, NULL, &module};
  double_tool->callback(DOMAIN_RESOURCE, RESOURCE_MODULE_LOADED, resource);
  return enabled++ ? BAD_OPERATION : 0;
}

API(cuptiPCSamplingDisable, void *context;) { need_context(context); enabled = 0; return 0; }
API(cuptiPCSamplingSetConfigurationAttribute, void *context;) { MAY_FAIL(); return 0; }
API(cuptiPCSamplingGetNumStallReasons, void *context; size_t *count;) { *p->count = REASON_COUNT; return 0; }

API(cuptiPCSamplingGetStallReasons, void *context; size_t count; uint32_t *indexes; char **names;) {
  for (size_t at = 0; at < p->count; at++) p->indexes[at] = REASON_INDEX(at), strcpy(p->names[at], REASONS[at]);
  return 0;
}

API(cuptiPCSamplingGetData, void *context; struct data *data;) {
  need_context(context);
  MAY_FAIL();
  if (!enabled) return BAD_OPERATION;
  p->data->count = p->data->dropped = waiting.name != NULL;
  if (!waiting.name) return 0;
  struct pc *pc = p->data->pcs;
  pc->checksum = CHECKSUM, pc->offset = OFFSET, pc->function = waiting.name, pc->count = REASON_COUNT;
  const uint32_t samples[] = {waiting.samples + 1, waiting.samples, waiting.samples, 1};
  for (size_t at = 0; at < REASON_COUNT; at++)
    pc->counts[at].reason = REASON_INDEX(at), pc->counts[at].samples = samples[at];
  waiting.name = NULL;
  return 0;
}

struct checksum { size_t size, bytes; const void *cubin; uint64_t checksum; };
int cuptiGetCubinCrc(struct checksum *p) { p->checksum = CHECKSUM; return 0; }

struct source {
  size_t size;
  const char *cubin, *function;
  size_t bytes;
  uint32_t line;
  uint64_t offset;
  char *file, *folder;
};

int cuptiGetSassToSourceCorrelation(struct source *p) {
  MAY_FAIL();
  p->line = p->offset / 16 + 1, p->file = strdup("kernel.cu"), p->folder = strdup("/src");
  return 0;
}
