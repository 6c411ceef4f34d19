// What the parts of the double's profiler share.
//
// It knows one chip, GH100, with the metrics listed in profiler_host.c.
// - A metric's value is a duration in nanoseconds times the metric's position in that list,
//   counted from 1. The duration is that of a range's kernels, or of a sample's interval.
// - Kernel tracing doubles the value, because real tracing adds instructions.
// - A pass holds two metrics for the range profiler, and eight for sampling.
// - Hit rates have no value.
// - The range profiler cannot combine PCIe metrics with others.
//
// These switches, which double_fail or DOUBLE_FAIL sets to a number, change that:
//   double_pm_room      a sampling pass holds that many metrics
//   double_cupti_12_8   names need their suffixes, and sampling has DRAM traffic only as a share of
//                       the peak: 25% read and 10% written, at 2 memory cycles a nanosecond
//   double_new_chip     the GPUs are GX100s, which the host API takes only with an availability image
//   double_bad_image    the host API refuses every availability image
#pragma once
#include "internal.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BAD_PARAMETER = 1, BAD_OPERATION = 7, UNINITIALIZED = 15, BAD_METRIC = 17, BUSY = 26 };
enum { CANNOT_COMBINE = 27 };

// Declares a function and its parameter struct, which the body knows as `p`.
#define API(function, ...) \
  struct function { size_t size; void *private; __VA_ARGS__ }; \
  int function(struct function *p)

// A configuration image.
struct config { size_t passes; };

// A counter data image.
struct image {
  size_t capacity, count;
  struct entry { char name[128]; uint64_t start, end, work_ns; } entries[];
};

static inline size_t image_size(size_t entries) {
  return sizeof(struct image) + entries * sizeof(struct entry);
}

static inline int clear_image(struct image *image, size_t size) {
  *image = (struct image){(size - sizeof *image) / sizeof(struct entry), 0};
  return 0;
}

extern _Atomic int profiler_initialized;
void range_on_launch(int64_t duration_ns);
void pc_on_launch(const char *name, int64_t duration_ns);

uint64_t double_live_context(void);

// Aborts if the context that a profiler was enabled on is gone, where the real one reads freed memory.
static inline void need_context(uint64_t id) {
  if (id && id == double_live_context()) return;
  fprintf(stderr, "the CUPTI double was misused: a profiler outlived its context\n");
  abort();
}
