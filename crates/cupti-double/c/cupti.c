// The double's libcupti: the subscriber and the activity buffers. It aborts where the real one would
// crash or hang, so that a test sees the misuse.
#include "internal.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_PARAMETER = 1, MAX_LIMIT = 12, NOT_INITIALIZED = 15, INVALID_KIND = 21, SUBSCRIBED = 39 };
enum { CALLBACKS = 810, ZEROED_BUFFERS = 5 };

typedef void (*callback_fn)(void *, int, uint32_t, const void *);
typedef void (*request_fn)(uint8_t **, size_t *, size_t *);
typedef void (*complete_fn)(void *, uint32_t, uint8_t *, size_t, size_t);

// A record is preceded by the length of its slot, and by whether it is unfinished.
enum { HEADER = 8 };
struct buffer {
  struct buffer *next;
  uint8_t *bytes;
  size_t size, used, records, max_records, hung;
};

static _Atomic(callback_fn) subscriber;
static void *subscriber_context;
static char subscriber_name[64];
static _Atomic char callbacks[DOMAINS][CALLBACKS], kinds[KINDS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, delivering = PTHREAD_MUTEX_INITIALIZER;
static request_fn request;
static complete_fn complete;
static struct buffer *buffers, *current;
static size_t to_drop, dropped;
static _Atomic uint32_t switches;
// By a graph's id, the record of its last traced kernel.
enum { GRAPHS = 256 };
static uint8_t *last_nodes[GRAPHS];
static int zeroed;
static pid_t owner;

static void misuse(const char *what) {
  fprintf(stderr, "the CUPTI double was misused: %s\n", what);
  abort();
}

// Hands back the buffers that are no longer being filled, unless they hold unfinished work.
static void deliver(int forced) {
  pthread_mutex_lock(&delivering);
  for (;;) {
    pthread_mutex_lock(&lock);
    struct buffer **link = &buffers;
    while (*link && (*link == current || ((*link)->hung && !forced))) link = &(*link)->next;
    struct buffer *buffer = *link;
    if (buffer) *link = buffer->next;
    for (int graph = 0; buffer && graph < GRAPHS; graph++)
      if (last_nodes[graph] >= buffer->bytes && last_nodes[graph] < buffer->bytes + buffer->size) last_nodes[graph] = NULL;
    pthread_mutex_unlock(&lock);
    if (!buffer) break;
    complete(NULL, 0, buffer->bytes, buffer->size, buffer->used);
    free(buffer);
  }
  pthread_mutex_unlock(&delivering);
}

static void open_buffer(void) {
  current = calloc(1, sizeof *current);
  request(&current->bytes, &current->size, &current->max_records);
  if (!current->bytes || (uintptr_t)current->bytes % 8) misuse("a null or unaligned buffer");
  for (size_t at = 0; zeroed && at < 4096 && at < current->size; at++)
    if (current->bytes[at]) misuse("a buffer that was promised to be zeroed");
  struct buffer **last = &buffers;
  while (*last) last = &(*last)->next;
  *last = current;
}

static void on_activity(const void *bytes, size_t size, int hung) {
  if (!request) return;
  size_t slot = HEADER + (size + 7) / 8 * 8;
  pthread_mutex_lock(&lock);
  int is_full = current && (current->used + slot > current->size || current->records == current->max_records);
  if (!current || is_full) open_buffer();
  if (to_drop) {
    to_drop--, dropped++;
  } else {
    PUT(current->bytes, current->used, uint32_t, slot);
    PUT(current->bytes, current->used + 4, uint32_t, hung);
    memcpy(current->bytes + current->used + HEADER, bytes, size);
    uint8_t *record = current->bytes + current->used + HEADER;
    if (record[0] == KIND_KERNEL && size >= 160 && *(uint32_t *)(record + 156)) last_nodes[*(uint32_t *)(record + 156) % GRAPHS] = record;
    current->used += slot, current->hung += hung;
  }
  current->records++;
  pthread_mutex_unlock(&lock);
  if (is_full) deliver(0);
}

static void on_release(void) {
  pthread_mutex_lock(&lock);
  for (struct buffer *buffer = buffers; buffer; buffer = buffer->next) {
    for (uint8_t *at = buffer->bytes; at < buffer->bytes + buffer->used; at += *(uint32_t *)at) {
      if (!at[4]) continue;
      PUT(at, HEADER + 16, uint64_t, double_now() - 1000);
      PUT(at, HEADER + 24, uint64_t, double_now());
      at[4] = 0;
    }
    buffer->hung = 0;
  }
  pthread_mutex_unlock(&lock);
}

static void on_callback(int domain, uint32_t id, const void *data) {
  callback_fn callback = subscriber;
  if (callback && callbacks[domain][id]) callback(subscriber_context, domain, id, data);
}

static int is_enabled(int kind) { return kinds[kind]; }
static void overwrite(uint32_t graph) {
  pthread_mutex_lock(&lock);
  uint8_t *record = last_nodes[graph % GRAPHS];
  if (record && *(uint32_t *)(record + 156) == graph) *(uint64_t *)(record + 24) += 1000000000;
  pthread_mutex_unlock(&lock);
}

static uint32_t graph_switches(void) { return switches; }
static void on_drop(uint32_t count) { to_drop = count; }

static uint32_t in_use(void) {
  uint32_t count = (subscriber != NULL) + (buffers != NULL) + zeroed;
  for (int kind = 0; kind < KINDS; kind++) count += kinds[kind];
  for (int at = 0; at < DOMAINS * CALLBACKS; at++) count += callbacks[at / CALLBACKS][at % CALLBACKS];
  return count;
}

__attribute__((constructor)) static void attach(void) {
  static const struct double_tool tool = {on_callback, is_enabled, on_activity, on_release, on_drop, in_use, graph_switches, overwrite};
  double_tool = &tool;
}

int cuptiGetVersion(uint32_t *version) {
  const char *chosen = getenv("DOUBLE_CUPTI_VERSION");
  *version = chosen ? atoi(chosen) : 130001;
  return 0;
}

int cuptiGetResultString(int status, const char **name) {
  *name = status == 2 ? "CUPTI_ERROR_INVALID_DEVICE"
        : status == NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED"
        : status == INVALID_KIND ? "CUPTI_ERROR_INVALID_KIND"
        : status == 35 ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"
        : status == SUBSCRIBED ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED" : "CUPTI_ERROR_UNKNOWN";
  return 0;
}

int cuptiSubscribe(void **handle, callback_fn callback, void *context) {
  MAY_FAIL();
  if (subscriber || double_rival) return SUBSCRIBED;
  subscriber_name[0] = 0, subscriber_context = context, subscriber = callback, *handle = subscriber_name;
  return 0;
}

struct subscriber_params { size_t size; const char *name; char *old_name; size_t old_size; };

int cuptiSubscribe_v2(void **handle, callback_fn callback, void *context, struct subscriber_params *params) {
  int status = cuptiSubscribe(handle, callback, context);
  if (status == SUBSCRIBED) snprintf(params->old_name, params->old_size, "%s", double_rival ? double_rival : subscriber_name);
  if (!status) snprintf(subscriber_name, sizeof subscriber_name, "%s", params->name);
  return status;
}

int cuptiEnableCallback(uint32_t on, void *handle, int domain, uint32_t id) {
  MAY_FAIL();
  if (!subscriber || domain >= DOMAINS || id >= CALLBACKS) return INVALID_PARAMETER;
  callbacks[domain][id] = on;
  return 0;
}

int cuptiEnableDomain(uint32_t on, void *handle, int domain) {
  for (uint32_t id = 0; id < CALLBACKS; id++) callbacks[domain][id] = on;
  return 0;
}

int cuptiUnsubscribe(void *handle) {
  for (int domain = 0; domain < DOMAINS; domain++) cuptiEnableDomain(0, handle, domain);
  subscriber = NULL;
  return 0;
}

int cuptiGetCallbackName(int domain, uint32_t id, const char **name) {
  *name = domain == DOMAIN_RUNTIME ? "cudaGetDevice_v3020" : "cuCtxGetCurrent";
  return 0;
}

int cuptiGetTimestamp(uint64_t *now) { *now = double_now(); return 0; }
int cuptiGetGraphNodeId(void *node, uint64_t *id) { *id = (uintptr_t)node; return 0; }
int cuptiGetGraphExecId(void *graph, uint32_t *id) { MAY_FAIL(); *id = double_graph_id(graph); return 0; }
int cuptiSetThreadIdType(int type) { return 0; }
int cuptiGetContextId(void *context, uint32_t *id) {
  *id = context == DOUBLE_CONTEXT ? DOUBLE_CONTEXT_ID : (uintptr_t)context;
  return 0;
}
int cuptiGetDeviceId(void *context, uint32_t *id) { *id = 0; return 0; }
int cuptiGetStreamIdEx(void *context, void *stream, uint8_t per_thread, uint32_t *id) { *id = (uintptr_t)stream; return 0; }

int cuptiActivitySetAttribute(int attribute, size_t *size, void *value) {
  if (attribute == ZEROED_BUFFERS) zeroed = *(uint8_t *)value;
  return 0;
}

int cuptiActivityRegisterCallbacks(request_fn on_request, complete_fn on_complete) {
  MAY_FAIL();
  request = on_request, complete = on_complete, owner = getpid();
  return 0;
}

int cuptiActivityConfigureUnifiedMemoryCounter(void *config, uint32_t count) {
  MAY_FAIL();
  return double_is_initialized() ? 0 : NOT_INITIALIZED;
}

int cuptiActivityEnable(int kind) {
  MAY_FAIL();
  if (kind <= 0 || kind >= KINDS) return INVALID_KIND;
  switches += kind == KIND_GRAPH && !kinds[kind];
  kinds[kind] = 1;
  return 0;
}

int cuptiActivityEnableAndDump(int kind) {
  kinds[kind] = 1;
  double_describe(kind);
  return 0;
}

int cuptiActivityDisable(int kind) {
  switches += kind == KIND_GRAPH && kinds[kind];
  kinds[kind] = 0;
  return 0;
}

int cuptiActivityFlushAll(uint32_t forced) {
  MAY_FAIL();
  if (owner && owner != getpid()) misuse("a flush in a forked child");
  pthread_mutex_lock(&lock);
  current = NULL;
  pthread_mutex_unlock(&lock);
  deliver(forced);
  return 0;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
  pthread_mutex_lock(&lock);
  *count = dropped, dropped = 0;
  pthread_mutex_unlock(&lock);
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t *bytes, size_t valid, uint8_t **record) {
  uint8_t *next = *record ? *record + *(uint32_t *)(*record - HEADER) : bytes + HEADER;
  if (next >= bytes + valid) return MAX_LIMIT;
  if (!*(uint32_t *)next) return INVALID_KIND;
  *record = next;
  return 0;
}
