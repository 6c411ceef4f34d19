// NVTX for the test program: NVIDIA's own headers where the compiler finds them, which
// .ci/checks/recording arranges, and otherwise a stand-in that loads a tool in the same way.
#pragma once
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

#if defined(__has_include) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#include <dlfcn.h>

typedef void *nvtxDomainHandle_t;
typedef struct {
  uint16_t version, size;
  uint32_t category;
  int32_t colorType;
  uint32_t color;
  int32_t payloadType, reserved0;
  union { int64_t llValue; double dValue; uint32_t uiValue; } payload;
  int32_t messageType;
  union { const char *ascii; const wchar_t *unicode; void *registered; } message;
} nvtxEventAttributes_t;

enum { CORE = 1, DOMAINS = 5, SLOTS = 16 };
static void *functions[DOMAINS + 1][SLOTS], **slots[DOMAINS + 1][SLOTS];

static int get_function_table(int module, void ****table, unsigned *size) {
  for (int id = 1; id < SLOTS; id++) slots[module][id] = &functions[module][id];
  *table = slots[module], *size = SLOTS;
  return 1;
}

static const void *get_export_table(uint32_t id) {
  static const struct { size_t size; void *get; } callbacks = {16, get_function_table};
  return id == 1 ? &callbacks : NULL;
}

static void *function(int module, int id) {
  if (!functions[module][id]) {
    void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    assert(((int (*)(void *))dlsym(tool, "InitializeInjectionNvtx2"))(get_export_table));
  }
  return functions[module][id];
}

#define NVTX(module, id, result, ...) ((result (*)(__VA_ARGS__))function(module, id))
#define nvtxMarkEx NVTX(CORE, 1, void, const void *)
#define nvtxMarkA NVTX(CORE, 2, void, const char *)
#define nvtxMarkW NVTX(CORE, 3, void, const wchar_t *)
#define nvtxRangeStartA NVTX(CORE, 5, uint64_t, const char *)
#define nvtxRangeEnd NVTX(CORE, 7, void, uint64_t)
#define nvtxRangePushA NVTX(CORE, 9, int, const char *)
#define nvtxRangePushW NVTX(CORE, 10, int, const wchar_t *)
#define nvtxRangePop NVTX(CORE, 11, int, void)
#define nvtxNameCategoryA NVTX(CORE, 12, void, uint32_t, const char *)
#define nvtxNameOsThreadA NVTX(CORE, 14, void, uint32_t, const char *)
#define nvtxDomainMarkEx NVTX(DOMAINS, 1, void, void *, const void *)
#define nvtxDomainRangeStartEx NVTX(DOMAINS, 2, uint64_t, void *, const void *)
#define nvtxDomainRangeEnd NVTX(DOMAINS, 3, void, void *, uint64_t)
#define nvtxDomainRangePushEx NVTX(DOMAINS, 4, int, void *, const void *)
#define nvtxDomainRangePop NVTX(DOMAINS, 5, int, void *)
#define nvtxDomainNameCategoryW NVTX(DOMAINS, 9, void, void *, uint32_t, const wchar_t *)
#define nvtxDomainRegisterStringA NVTX(DOMAINS, 10, void *, void *, const char *)
#define nvtxDomainCreateA NVTX(DOMAINS, 12, void *, const char *)
#define nvtxDomainCreateW NVTX(DOMAINS, 13, void *, const wchar_t *)
#endif

#define EVENT(...) (&(nvtxEventAttributes_t){.version = 3, .size = sizeof(nvtxEventAttributes_t), __VA_ARGS__})

static void use_all_of_nvtx(void (*launch)(long)) {
  nvtxNameOsThreadA(syscall(SYS_gettid), "trainer");
  nvtxNameCategoryA(1, "input");
  nvtxDomainHandle_t library = nvtxDomainCreateA("library");
  assert(library == nvtxDomainCreateW(L"library"));
  nvtxDomainNameCategoryW(library, 1, L"maths");
  void *registered = nvtxDomainRegisterStringA(library, "registered");

  assert(nvtxRangePop() < 0);
  assert(nvtxRangePushA("outer") == 0);
  assert(nvtxRangePushW(L"wide \u00e9\U0001f680") == 1);
  assert(nvtxDomainRangePushEx(library, EVENT(.category = 1, .messageType = 3, .message.registered = registered,
                                              .payloadType = 2, .payload.llValue = -5)) == 0);
  launch(1);
  assert(nvtxDomainRangePop(library) == 0);
  assert(nvtxDomainRangePop(library) < 0);
  assert(nvtxRangePop() == 1);
  assert(nvtxRangePop() == 0);

  uint64_t first = nvtxRangeStartA("started");
  uint64_t second = nvtxDomainRangeStartEx(library, EVENT(.category = 9, .messageType = 2, .message.unicode = L"overlapping"));
  nvtxRangeEnd(first);
  nvtxDomainRangeEnd(library, second);

  nvtxMarkA("bad \xff \"byte\"\n");
  nvtxMarkW(NULL);
  nvtxMarkEx(EVENT(.category = 1, .messageType = 1, .message.ascii = "loss", .payloadType = 3, .payload.dValue = 0.25));
  nvtxDomainMarkEx(NULL, EVENT(.messageType = 1, .message.ascii = "count", .payloadType = 4, .payload.uiValue = 7));
  nvtxRangePushA("aten::mm, seq = 3, op_id = 17, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0)]");
}

static void *register_numbered(const char *word, long number) {
  char text[200];
  snprintf(text, sizeof text, "%s %0150ld", word, number);
  return nvtxDomainRegisterStringA(NULL, text);
}

static void mark_registered(void *string) {
  nvtxDomainMarkEx(NULL, EVENT(.messageType = 3, .message.registered = string));
}

// Registers `count` strings, and then makes marks of the first, one from the middle and the last.
static void register_strings(long count) {
  void *kept[3];
  for (long number = 0; number < count; number++)
    kept[!number ? 0 : number == count / 2 ? 1 : 2] = register_numbered("step", number);
  for (int index = 0; index < 3; index++) mark_registered(kept[index]);
}
