// NVTX's payload extension for the test program: NVIDIA's own header or a stand-in, as in nvtx.h.
#pragma once
#include "nvtx.h"

#if defined(__has_include) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExtPayload.h>
#else
typedef struct { uint64_t schemaId; size_t size; const void *payload; } nvtxPayloadData_t;
typedef struct {
  uint64_t flags, type;
  const char *name, *description;
  uint64_t arrayOrUnionDetail, offset;
  const void *unused[2];
} nvtxPayloadSchemaEntry_t;
typedef struct {
  uint64_t fieldMask;
  const char *name;
  uint64_t type, flags;
  const nvtxPayloadSchemaEntry_t *entries;
  size_t numEntries, payloadStaticSize, packAlign;
  uint64_t schemaId;
} nvtxPayloadSchemaAttr_t;
typedef struct { const char *name; uint64_t value; int8_t isFlag; } nvtxPayloadEnum_t;
typedef struct {
  uint64_t fieldMask;
  const char *name;
  const nvtxPayloadEnum_t *entries;
  size_t numEntries, sizeOfEnum;
  uint64_t schemaId;
} nvtxPayloadEnumAttr_t;

enum {
  NVTX_PAYLOAD_ENTRY_TYPE_INT = 5,
  NVTX_PAYLOAD_ENTRY_TYPE_UINT64 = 18,
  NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE = 20,
  NVTX_PAYLOAD_ENTRY_TYPE_SIZE = 22,
  NVTX_PAYLOAD_ENTRY_TYPE_CSTRING = 75,
  NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE = 1 << 10,
  NVTX_PAYLOAD_SCHEMA_TYPE_STATIC = 1,
  NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE = 1 << 2,
  NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES = 1 << 4,
  NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES = 1 << 5,
  NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE = 1 << 6,
  NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES = 1 << 2,
  NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES = 1 << 3,
  NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE = 1 << 4,
  NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID = 1 << 5,
};
#define NVTX_PAYLOAD_TYPE_EXT ((int32_t)0xDFBD0009)

static void *extension(int slot) {
  static void *handlers[16];
  static struct { size_t id, count; void **slots; } segment = {0, 16, handlers};
  static struct { uint16_t version, size, id, compatibility; size_t count; void *segments; } module = {3, 24, 2, 0x104, 1, &segment};
  if (!handlers[slot]) {
    void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    assert(((int (*)(void *))dlsym(tool, "InitializeInjectionNvtxExtension"))(&module));
  }
  return handlers[slot];
}

#define EXTENSION(slot, result, ...) ((result (*)(void *, ##__VA_ARGS__))extension(slot))
#define nvtxPayloadSchemaRegister EXTENSION(0, uint64_t, const void *)
#define nvtxPayloadEnumRegister EXTENSION(1, uint64_t, const void *)
#define nvtxMarkPayload EXTENSION(2, void, const void *, size_t)
#define nvtxRangePushPayload EXTENSION(3, int, const void *, size_t)
#define nvtxRangePopPayload EXTENSION(4, int, const void *, size_t)
#define nvtxRangeStartPayload EXTENSION(5, uint64_t, const void *, size_t)
#define nvtxRangeEndPayload EXTENSION(6, void, uint64_t, const void *, size_t)
#define nvtxDomainIsEnabled EXTENSION(7, uint8_t)
#endif

#define ENTRY(type_, ...) {.type = NVTX_PAYLOAD_ENTRY_TYPE_##type_, .name = __VA_ARGS__}

static nvtxPayloadData_t describe(void *domain, const void *value, size_t size, const nvtxPayloadSchemaEntry_t *entries, size_t count) {
  nvtxPayloadSchemaAttr_t schema = {
      .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE,
      .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries, .numEntries = count, .payloadStaticSize = size};
  return (nvtxPayloadData_t){nvtxPayloadSchemaRegister(domain, &schema), size, value};
}

// Declares `data`, the payload of the struct `value`, whose schema has the entries that follow.
#define PAYLOAD(data, domain, value, ...)                \
  nvtxPayloadSchemaEntry_t data##_entries[] = {__VA_ARGS__}; \
  nvtxPayloadData_t data = describe(domain, &value, sizeof value, data##_entries, sizeof data##_entries / sizeof *data##_entries)

static void use_all_payloads(void) {
  void *domain = nvtxDomainCreateA("solver");
  assert(nvtxDomainIsEnabled(domain));
  struct { char title[12]; int level; double residual; } begun = {"cycle", -3, 0.5};
  struct { size_t rounds; } ended = {7};
  PAYLOAD(first, domain, begun,
          ENTRY(CSTRING, "title", .flags = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, .arrayOrUnionDetail = 12),
          ENTRY(INT, "level"), ENTRY(DOUBLE, "residual"));
  PAYLOAD(last, domain, ended, ENTRY(SIZE, "rounds"));
  nvtxMarkPayload(domain, &first, 1);
  assert(nvtxRangePushPayload(domain, &first, 1) == 0);
  assert(nvtxRangePopPayload(domain, &last, 1) == 0);
  nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &first, 1), &last, 1);
  // Too short for its last field, and then of no known schema.
  first.size = 16;
  nvtxMarkPayload(domain, &first, 1);
  first.schemaId = 12345;
  nvtxMarkPayload(domain, &first, 1);
}
