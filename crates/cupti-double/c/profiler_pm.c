// The double's PM sampling. As on a real GPU, samples follow the wall clock, the first sample is
// wrong, and samples that do not fit in the counter data image are lost.
//
// These switches, which double_fail or DOUBLE_FAIL sets to a number N, inject faults:
//   double_pm_gap       leaves out N samples after the third
//   double_pm_refuse    makes device N - 1 busy
//   double_pm_overflow  overflows the buffer after N samples; none come until sampling is re-enabled
#include "profiler.h"

static struct sampler { int enabled; uint64_t interval, next, stopped_at, taken; } samplers[DOUBLE_DEVICES];

API(cuptiPmSamplingEnable, size_t device; struct sampler *sampler;) {
  MAY_FAIL();
  if (double_status("double_pm_refuse") == (int)p->device + 1) return BUSY;
  p->sampler = &samplers[p->device];
  if (p->sampler->enabled) return BAD_OPERATION;
  *p->sampler = (struct sampler){.enabled = 1};
  return 0;
}

API(cuptiPmSamplingDisable, struct sampler *sampler;) { p->sampler->enabled = 0; return 0; }

API(cuptiPmSamplingSetConfig,
    struct sampler *sampler; size_t bytes; struct config *config; size_t buffer; uint64_t interval;) {
  p->sampler->interval = p->interval;
  return p->config->passes == 1 ? 0 : BAD_PARAMETER;
}

API(cuptiPmSamplingGetCounterDataSize,
    struct sampler *sampler; void *names; size_t metrics; uint32_t samples; size_t bytes;) {
  p->bytes = image_size(p->samples);
  return 0;
}

API(cuptiPmSamplingCounterDataImageInitialize,
    struct sampler *sampler; size_t bytes; struct image *image;) {
  return clear_image(p->image, p->bytes);
}

API(cuptiPmSamplingStart, struct sampler *sampler;) { p->sampler->next = double_now(); return 0; }
API(cuptiPmSamplingStop, struct sampler *sampler;) { p->sampler->stopped_at = double_now(); return 0; }

API(cuptiPmSamplingDecodeData, struct sampler *sampler; struct image *image; size_t bytes; int why;
    uint8_t overflow;) {
  enum { IMAGE_FULL = 1, END_OF_RECORDS = 2 };
  MAY_FAIL();
  if (!profiler_initialized) return UNINITIALIZED;
  struct sampler *it = p->sampler;
  uint64_t until = it->stopped_at ? it->stopped_at : double_now();
  uint64_t room = double_status("double_pm_overflow");
  while (it->next + it->interval <= until) {
    if (room && it->taken == room) return p->overflow = 1, 0;
    struct entry sample = {"", it->next, it->next + it->interval, it->taken ? it->interval : 1ull << 50};
    if (p->image->count < p->image->capacity) p->image->entries[p->image->count++] = sample;
    it->next += it->interval * (++it->taken == 3 ? 1 + double_status("double_pm_gap") : 1);
  }
  p->why = p->image->count == p->image->capacity ? IMAGE_FULL : END_OF_RECORDS;
  return 0;
}

API(cuptiPmSamplingGetCounterDataInfo, struct image *image; size_t bytes, total, populated, completed;) {
  p->total = p->image->capacity, p->populated = p->completed = p->image->count;
  return 0;
}

API(cuptiPmSamplingCounterDataGetSampleInfo,
    struct sampler *sampler; struct image *image; size_t bytes, index; uint64_t start, end;) {
  p->start = p->image->entries[p->index].start, p->end = p->image->entries[p->index].end;
  return 0;
}
