// A double of libnvidia-ml.so.1. The folder that DOUBLE_NVML names has a script file for each GPU.
// The file's name is the GPU's UUID as NVML spells it, and it is read again at every call. It holds
// entries such as these, and the first that matches a query is used:
//   sm_clock=1410   the answer; the other queries are max_clock, memory_clock, reasons, milliwatts,
//                   limit, celsius, memory, events and energy, which is what each query adds
//   energy=!3       the query fails with that status
//   energy=block    the query does not return until the file says otherwise
//   *=!15           any query
//   parent=GPU-…    this is a MIG instance of that GPU
// The numbers in a file of the same name and ".xids" are delivered as events, and the file is removed.
// If DOUBLE_NVML_INIT is set, nvmlInit returns that status.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_FOUND = 6, TIMEOUT = 10, XID_EVENT = 8, SM_CLOCK = 1, MOST_GPUS = 64, TEXT = 96 };

typedef unsigned long long u64;
typedef struct { char uuid[TEXT]; u64 millijoules; } Gpu;
typedef struct { Gpu *gpu; FILE *xids; } EventSet;
typedef struct { Gpu *gpu; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;

static FILE *open_file(const char *uuid, const char *ending, int removes) {
  char path[4096];
  const char *folder = getenv("DOUBLE_NVML");
  snprintf(path, sizeof path, "%s/%s%s", folder ? folder : "", uuid, ending);
  FILE *file = folder ? fopen(path, "re") : NULL;
  if (file && removes) unlink(path);
  return file;
}

// Finds the value of `key`, or of `other`.
static int look_up(Gpu *gpu, const char *key, const char *other, char value[TEXT]) {
  FILE *file = open_file(gpu->uuid, "", 0);
  char name[TEXT];
  int found = 0;
  while (file && !found && fscanf(file, " %95[^=]=%95s", name, value) == 2)
    found = !strcmp(name, key) || !strcmp(name, other);
  if (file) fclose(file);
  return found;
}

static int query(Gpu *gpu, const char *key, u64 usual, u64 *answer) {
  char value[TEXT];
  *answer = usual;
  while (look_up(gpu, key, "*", value)) {
    if (value[0] == '!') return atoi(value + 1);
    if (strcmp(value, "block")) return *answer = strtoull(value, NULL, 10), 0;
    usleep(20000);
  }
  return 0;
}

static int query32(Gpu *gpu, const char *key, u64 usual, unsigned *answer) {
  u64 wide;
  int status = query(gpu, key, usual, &wide);
  *answer = wide;
  return status;
}

int nvmlInit_v2(void) {
  const char *status = getenv("DOUBLE_NVML_INIT");
  return status ? atoi(status) : 0;
}

int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "580.00"), 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **handle) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Gpu gpus[MOST_GPUS];
  FILE *file = open_file(uuid, "", 0);
  if (!file) return NOT_FOUND;
  fclose(file);
  pthread_mutex_lock(&lock);
  Gpu *gpu = gpus;
  while (gpu->uuid[0] && strcmp(gpu->uuid, uuid))
    if (++gpu == gpus + MOST_GPUS) abort();
  if (!gpu->uuid[0]) snprintf(gpu->uuid, TEXT, "%s", uuid);
  pthread_mutex_unlock(&lock);
  *handle = gpu;
  return 0;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) { return snprintf(text, size, "%s", gpu->uuid), 0; }
int nvmlDeviceIsMigDeviceHandle(Gpu *gpu, unsigned *is) { return *is = !strncmp(gpu->uuid, "MIG", 3), 0; }

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Gpu *instance, Gpu **parent) {
  char uuid[TEXT];
  return look_up(instance, "parent", "", uuid) ? nvmlDeviceGetHandleByUUID(uuid, parent) : NOT_FOUND;
}

int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned clock, unsigned *mhz) {
  return clock == SM_CLOCK ? query32(gpu, "sm_clock", 1980, mhz) : query32(gpu, "memory_clock", 2619, mhz);
}

int nvmlDeviceGetMaxClockInfo(Gpu *gpu, unsigned clock, unsigned *mhz) { return query32(gpu, "max_clock", 1980, mhz); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, u64 *bits) { return query(gpu, "reasons", 0, bits); }
int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) { return query32(gpu, "milliwatts", 350500, milliwatts); }
int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *milliwatts) { return query32(gpu, "limit", 700000, milliwatts); }
int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) { return query32(gpu, "celsius", 60, celsius); }
int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *memory) { return query(gpu, "memory", 1 << 30, &memory->used); }

int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, u64 *millijoules) {
  u64 step;
  int status = query(gpu, "energy", 70000, &step);
  if (!status) *millijoules = __atomic_add_fetch(&gpu->millijoules, step, __ATOMIC_SEQ_CST);
  return status;
}

int nvmlEventSetCreate(EventSet **set) { return *set = calloc(1, sizeof **set), 0; }

int nvmlEventSetFree(EventSet *set) {
  if (set->xids) fclose(set->xids);
  free(set);
  return 0;
}

int nvmlDeviceRegisterEvents(Gpu *gpu, u64 types, EventSet *set) {
  u64 unused;
  if (types == XID_EVENT) set->gpu = gpu;
  return query(gpu, "events", 0, &unused);
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned timeout_ms) {
  if (set->gpu && !set->xids) set->xids = open_file(set->gpu->uuid, ".xids", 1);
  if (!set->xids) return TIMEOUT;
  *event = (Event){.gpu = set->gpu, .type = XID_EVENT};
  if (fscanf(set->xids, "%llu", &event->data) == 1) return 0;
  fclose(set->xids);
  set->xids = NULL;
  return TIMEOUT;
}
