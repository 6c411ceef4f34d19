// The double's range profiler. There is one at a time, as on a real GPU.
#include "profiler.h"

enum { AUTO_RANGE = 1, MAX_RANGES = 256, MAX_DEPTH = 8 };

static struct {
  uint64_t context;
  int enabled, running, per_kernel;
  size_t passes, passes_done, count, depth, open[MAX_DEPTH];
  struct image *image;
  struct entry ranges[MAX_RANGES];
} the;

// Fails a call that comes after the profiler was deinitialised, or disabled.
#define NEEDS_PROFILER() do { \
    need_context(the.context); \
    MAY_FAIL(); \
    if (!profiler_initialized) return UNINITIALIZED; \
    if (!the.enabled) return BAD_OPERATION; \
  } while (0)

void range_on_launch(int64_t duration_ns) {
  if (!the.running) return;
  uint64_t work_ns = duration_ns * (double_tool->is_enabled(KIND_KERNEL) ? 2 : 1);
  if (the.per_kernel && the.count < MAX_RANGES) {
    the.ranges[the.count].work_ns = work_ns;
    snprintf(the.ranges[the.count].name, sizeof the.ranges->name, "%zu", the.count);
    the.count++;
  }
  for (size_t level = 0; level < the.depth; level++) the.ranges[the.open[level]].work_ns += work_ns;
}

API(cuptiRangeProfilerEnable, void *context, *object;) {
  MAY_FAIL();
  need_context(double_live_context());
  if (the.enabled && the.context == double_live_context()) return BUSY;
  memset(&the, 0, sizeof the);
  the.enabled = 1, the.context = double_live_context(), p->object = &the;
  return 0;
}

API(cuptiRangeProfilerDisable, void *object;) {
  need_context(the.context);
  the.enabled = the.running = 0;
  return 0;
}

API(cuptiRangeProfilerGetCounterDataSize,
    void *object, *names; size_t metrics, ranges; uint32_t nodes; size_t bytes;) {
  p->bytes = image_size(p->ranges);
  return 0;
}

API(cuptiRangeProfilerCounterDataImageInitialize, void *object; size_t bytes; struct image *image;) {
  return clear_image(p->image, p->bytes);
}

API(cuptiRangeProfilerSetConfig, void *object; size_t config_bytes; struct config *config;
    size_t image_bytes; struct image *image; int range, replay; size_t ranges; uint16_t levels;) {
  NEEDS_PROFILER();
  the.image = p->image, the.per_kernel = p->range == AUTO_RANGE;
  the.passes = the.per_kernel ? 1 : p->config->passes * p->levels;
  return 0;
}

API(cuptiRangeProfilerStart, void *object;) {
  NEEDS_PROFILER();
  the.running = 1, the.count = 0;
  return 0;
}

API(cuptiRangeProfilerStop, void *object; size_t pass, level; uint8_t all_submitted;) {
  NEEDS_PROFILER();
  the.running = 0;
  p->all_submitted = ++the.passes_done >= the.passes;
  return the.depth ? BAD_OPERATION : 0;
}

API(cuptiRangeProfilerPushRange, void *object; const char *name;) {
  NEEDS_PROFILER();
  if (the.count == MAX_RANGES || the.depth == MAX_DEPTH) return BAD_OPERATION;
  struct entry range = {0};
  const char *outer = the.depth ? the.ranges[the.open[the.depth - 1]].name : "";
  snprintf(range.name, sizeof range.name, "%.60s%s%.60s", outer, the.depth ? "/" : "", p->name);
  the.ranges[the.open[the.depth++] = the.count++] = range;
  return 0;
}

API(cuptiRangeProfilerPopRange, void *object;) {
  NEEDS_PROFILER();
  return the.depth ? (the.depth--, 0) : BAD_OPERATION;
}

API(cuptiRangeProfilerDecodeData, void *object; size_t dropped;) {
  NEEDS_PROFILER();
  for (size_t at = 0; at < the.count; at++) {
    if (the.image->count == the.image->capacity) p->dropped++;
    else the.image->entries[the.image->count++] = the.ranges[at];
  }
  the.count = the.passes_done = 0;
  return 0;
}

API(cuptiRangeProfilerGetCounterDataInfo, struct image *image; size_t bytes, count;) {
  p->count = p->image->count;
  return 0;
}

API(cuptiRangeProfilerCounterDataGetRangeInfo,
    struct image *image; size_t bytes, index; const char *delimiter, *name;) {
  p->name = p->image->entries[p->index].name;
  return 0;
}
