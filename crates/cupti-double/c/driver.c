// The double's libcuda: start-up, devices, and the switches that make it misbehave.
#define _GNU_SOURCE
#include "internal.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101 };

const struct double_tool *double_tool;
const char *double_rival;
static _Atomic int initialized, monotonic_clock;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { char function[80]; int status; } failures[32];

__attribute__((constructor)) static void choose_clock(void) {
  monotonic_clock = getenv("DOUBLE_MONOTONIC_CLOCK") != NULL;
}

void double_use_monotonic_clock(int monotonic) { monotonic_clock = monotonic; }
void double_unload(void) { initialized = 0, once = (pthread_once_t)PTHREAD_ONCE_INIT; }

uint64_t double_now(void) {
  struct timespec now;
  clock_gettime(monotonic_clock ? CLOCK_MONOTONIC_RAW : CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void double_fail(const char *function, int status) {
  pthread_mutex_lock(&lock);
  size_t slot = 0;
  while (slot < 31 && failures[slot].function[0] && strcmp(failures[slot].function, function)) slot++;
  snprintf(failures[slot].function, sizeof failures[slot].function, "%s", function);
  failures[slot].status = status;
  pthread_mutex_unlock(&lock);
}

int double_status(const char *function) {
  const char *list = getenv("DOUBLE_FAIL");
  size_t length = strlen(function);
  for (const char *at = list; at && (at = strstr(at, function)); at += length)
    if (at[length] == '=') return atoi(at + length + 1);
  int status = 0;
  pthread_mutex_lock(&lock);
  for (size_t slot = 0; slot < 32; slot++)
    if (!strcmp(failures[slot].function, function)) status = failures[slot].status;
  pthread_mutex_unlock(&lock);
  return status;
}

void double_set_rival(const char *name) {
  free((char *)double_rival);
  double_rival = name ? strdup(name) : NULL;
}
void double_release(void) { if (double_tool) double_tool->release(); }
void double_drop(uint32_t count) { if (double_tool) double_tool->drop(count); }
uint32_t double_in_use(void) { return double_tool ? double_tool->in_use() : 0; }
int double_is_initialized(void) { return initialized; }

void double_activity(const void *bytes, size_t size) {
  if (double_tool) double_tool->activity(bytes, size, 0);
}

void double_emit(const uint8_t *record, size_t size, int hung) {
  if (double_tool && double_tool->is_enabled(record[0])) double_tool->activity(record, size, hung);
}

void double_fatal(const char *message) {
  struct { int result; const char *message; } data = {999, message};
  if (double_tool) double_tool->callback(DOMAIN_STATE, 1, &data);
}

// The switch double_swap_devices=1 numbers the two GPUs as CUDA_VISIBLE_DEVICES=1,0 would.
static int uuid_byte(int ordinal) { return 0xd0 + (ordinal ^ double_status("double_swap_devices")); }

static void describe_device(uint32_t ordinal) {
  uint8_t record[184] = {KIND_DEVICE};
  PUT(record, 8, uint64_t, 3352320000);
  PUT(record, 16, uint64_t, 80ull << 30);
  // The fields from the L2 cache's size, at offset 28, to the maximum of threads in a block.
  const uint32_t limits[] = {50 << 20, 32, 1980000, 3, 132, 4, 64, 32, 228 << 10, 65536, 65536, 48 << 10, 1024};
  memcpy(record + 28, limits, sizeof limits);
  PUT(record, 104, uint32_t, 9);
  PUT(record, 112, uint32_t, ordinal);
  memset(record + 120, uuid_byte(ordinal), 16);
  PUT(record, 136, char *, strdup("Double GPU"));
  record[144] = 1;
  double_emit(record, sizeof record, 0);
}

void double_describe(int kind) {
  if (!initialized || !double_tool || !double_tool->is_enabled(kind)) return;
  uint8_t record[24] = {kind};
  PUT(record, 4, uint32_t, DOUBLE_CONTEXT_ID);
  if (kind == KIND_CONTEXT) PUT(record, 14, uint16_t, 7);
  if (kind == KIND_STREAM) PUT(record, 8, uint32_t, 7);
  if (kind == KIND_CONTEXT || kind == KIND_STREAM) double_emit(record, sizeof record, 0);
  for (uint32_t ordinal = 0; kind == KIND_DEVICE && ordinal < DOUBLE_DEVICES; ordinal++)
    describe_device(ordinal);
}

static void start(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
  int (*inject)(void) = library ? (int (*)(void))dlsym(library, "InitializeInjection") : NULL;
  if (inject) inject();
  initialized = 1;
  double_describe(KIND_DEVICE);
  double_describe(KIND_CONTEXT);
  double_describe(KIND_STREAM);
  void *resource[3] = {DOUBLE_CONTEXT};
  if (double_tool) double_tool->callback(DOMAIN_RESOURCE, RESOURCE_INIT_FINISHED, resource);
  if (double_tool) double_tool->callback(DOMAIN_RESOURCE, RESOURCE_CONTEXT_CREATED, resource);
}

int cuInit(unsigned flags) {
  if (!initialized) MAY_FAIL();
  return pthread_once(&once, start);
}

int cuDriverGetVersion(int *version) {
  MAY_FAIL();
  const char *chosen = getenv("DOUBLE_DRIVER_VERSION");
  *version = chosen ? atoi(chosen) : 13000;
  return 0;
}

int cuGetErrorName(int status, const char **name) {
  *name = status == 100 ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
  return 0;
}

static int check_device(int device) {
  return !initialized ? NOT_INITIALIZED : device < 0 || device >= DOUBLE_DEVICES ? INVALID_DEVICE : 0;
}

// With the switch double_no_devices=1, the driver initializes but counts no device.
int cuDeviceGetCount(int *count) {
  *count = double_status("double_no_devices") ? 0 : DOUBLE_DEVICES;
  return check_device(0);
}

int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return check_device(ordinal); }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Double GPU"); return check_device(device); }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, uuid_byte(device), 16); return check_device(device); }
int cuCtxGetCurrent(void **context) { MAY_FAIL(); *context = DOUBLE_CONTEXT; return check_device(0); }
int cuCtxSetCurrent(void *context) { return check_device(0); }
int cuCtxGetDevice(int *device) { *device = 0; return check_device(0); }
int cuStreamIsCapturing(void *stream, int *status) { *status = double_status("double_capturing"); return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { MULTIPROCESSORS = 16, MEMORY_KHZ = 36, BUS_BITS = 37, MAJOR = 75 };
  *value = attribute == MULTIPROCESSORS ? 132 : attribute == MEMORY_KHZ ? 2619000
         : attribute == BUS_BITS ? 5120 : attribute == MAJOR ? 9 : 0;
  return check_device(device);
}
