// The double's profiler host API: the catalogue, schedules and evaluation.
#include "profiler.h"
#include <math.h>

_Atomic int profiler_initialized;

static const char *METRICS[] = {
  "dram__bytes_read", "dram__bytes_write", "smsp__inst_executed", "gpu__compute_memory_throughput",
  "lts__throughput", "sm__throughput", "sm__inst_executed_pipe_tensor", "sm__cycles_active",
  "sm__pipe_tensor_cycles_active_realtime", "sm__inst_executed_realtime", "pcie__read_bytes",
  "pcie__write_bytes", "lts__t_sector_hit_rate",
  // Only as CUPTI 12.8.
  "dram__read_throughput", "dram__write_throughput", "dram__cycles_elapsed",
};
enum { READ_BYTES = 1, WRITTEN_BYTES, USUAL_METRICS = 13, READ_SHARE, WRITTEN_SHARE, MEMORY_CYCLES };
static const char AVAILABILITY[] = "the counters of this GPU";
static const char *SUFFIXES[] = {
  ".avg.pct_of_peak_sustained_active", ".avg.pct_of_peak_sustained_elapsed", ".pct", ".sum",
  ".avg",
};
#define COUNT(array) (sizeof array / sizeof *array)

struct host { int is_sampling; size_t metrics; };

static int is_12_8(void) { return double_status("double_cupti_12_8"); }
static size_t first_metric(struct host *host) { return is_12_8() && host->is_sampling ? WRITTEN_BYTES : 0; }
static size_t metrics_end(void) { return is_12_8() ? COUNT(METRICS) : USUAL_METRICS; }

// A metric's place in the list, or 0.
static size_t find(struct host *host, const char *name, int needs_suffix) {
  size_t stem = strcspn(name, ".");
  int fits = !name[stem] && !needs_suffix && !is_12_8();
  for (size_t at = 0; at < COUNT(SUFFIXES); at++) fits |= !strcmp(name + stem, SUFFIXES[at]);
  for (size_t at = first_metric(host); fits && at < metrics_end(); at++)
    if (strlen(METRICS[at]) == stem && !strncmp(METRICS[at], name, stem)) return at + 1;
  return 0;
}

static void on_launch(const char *name, int64_t duration_ns) {
  range_on_launch(duration_ns);
  pc_on_launch(name, duration_ns);
}

__attribute__((constructor)) static void attach(void) { double_on_launch = on_launch; }

API(cuptiProfilerInitialize) { MAY_FAIL(); profiler_initialized = 1; return 0; }
API(cuptiProfilerDeInitialize) { profiler_initialized = 0; return 0; }

API(cuptiDeviceGetChipName, size_t device; const char *chip;) {
  p->chip = double_status("double_new_chip") ? "GX100" : "GH100";
  return profiler_initialized ? 0 : UNINITIALIZED;
}

API(cuptiProfilerHostGetSupportedChips, size_t count; const char **chips;) {
  MAY_FAIL();
  static const char *chips[] = {"GH100"};
  p->count = 1, p->chips = chips;
  return 0;
}

static int give_availability(size_t *bytes, char *image) {
  if (image && *bytes < sizeof AVAILABILITY) return BAD_PARAMETER;
  if (image) memcpy(image, AVAILABILITY, sizeof AVAILABILITY);
  *bytes = sizeof AVAILABILITY;
  return 0;
}

API(cuptiProfilerGetCounterAvailability, void *context; size_t bytes; char *image;) {
  MAY_FAIL();
  return give_availability(&p->bytes, p->image);
}

API(cuptiPmSamplingGetCounterAvailability, size_t device, bytes; char *image;) {
  MAY_FAIL();
  return give_availability(&p->bytes, p->image);
}

API(cuptiProfilerHostInitialize, int type; const char *chip, *available; struct host *host;) {
  if (p->available ? strcmp(p->available, AVAILABILITY) || double_status("double_bad_image")
                   : strcmp(p->chip, "GH100"))
    return BAD_PARAMETER;
  p->host = calloc(1, sizeof *p->host);
  p->host->is_sampling = p->type;
  return 0;
}

API(cuptiProfilerHostDeinitialize, struct host *host;) { free(p->host); return 0; }

API(cuptiProfilerHostGetBaseMetrics, struct host *host; int type; const char **names; size_t count;) {
  p->names = METRICS + first_metric(p->host);
  p->count = p->type == 0 ? metrics_end() - first_metric(p->host) : 0;
  return 0;
}

API(cuptiProfilerHostGetSubMetrics,
    struct host *host; int type; const char *name; size_t count; const char **suffixes;) {
  p->count = COUNT(SUFFIXES), p->suffixes = SUFFIXES;
  return find(p->host, p->name, 0) ? 0 : BAD_METRIC;
}

API(cuptiProfilerHostGetMetricProperties,
    struct host *host; const char *name, *description, *hardware, *unit; int type;) {
  int is_bytes = strstr(p->name, "bytes") != NULL;
  p->description = is_bytes ? "# of bytes moved" : "# of things done";
  p->unit = strstr(p->name, "pct") ? "percent" : is_bytes ? "byte" : "instruction";
  p->hardware = "unit";
  return find(p->host, p->name, 0) ? 0 : BAD_METRIC;
}

API(cuptiProfilerHostConfigAddMetrics, struct host *host; const char **names; size_t count;) {
  size_t of_pcie = 0;
  for (size_t at = 0; at < p->count; at++) {
    if (!find(p->host, p->names[at], 1)) return BAD_PARAMETER;
    of_pcie += !strncmp(p->names[at], "pcie__", 6);
  }
  if (!p->host->is_sampling && of_pcie && of_pcie < p->count) return CANNOT_COMBINE;
  p->host->metrics += p->count;
  return 0;
}

API(cuptiProfilerHostGetConfigImageSize, struct host *host; size_t bytes;) {
  p->bytes = sizeof(struct config);
  return 0;
}

API(cuptiProfilerHostGetConfigImage, struct host *host; size_t bytes; struct config *config;) {
  int room = double_status("double_pm_room");
  size_t per_pass = !p->host->is_sampling ? 2 : room ? room : 8;
  p->config->passes = (p->host->metrics + per_pass - 1) / per_pass;
  return 0;
}

API(cuptiProfilerHostGetNumOfPasses, size_t bytes; struct config *config; size_t passes;) {
  p->passes = p->config->passes;
  return 0;
}

API(cuptiProfilerHostEvaluateToGpuValues, struct host *host; struct image *image;
    size_t bytes, index; const char **names; size_t count; double *values;) {
  MAY_FAIL();
  if (p->index >= p->image->count) return BAD_PARAMETER;
  for (size_t at = 0; at < p->count; at++) {
    size_t place = find(p->host, p->names[at], 1), ns = p->image->entries[p->index].work_ns;
    double value = place == READ_SHARE ? 25 : place == WRITTEN_SHARE ? 10
                 : ns * (place == MEMORY_CYCLES ? 2 : place);
    p->values[at] = strstr(p->names[at], "hit_rate") ? NAN : value;
  }
  return 0;
}
