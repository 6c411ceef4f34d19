// The least that any CUPTI tracer can cost: it asks for kernel records and throws them away.
// With FLOOR=nothing it only starts CUPTI, and with FLOOR=count it prints how many records came.
// Load it through CUDA_INJECTION64_PATH.
#include <cupti.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

namespace {

constexpr size_t kBufferBytes = 4 << 20;

// Never destroyed, because CUPTI returns buffers while the process exits.
std::mutex& lock = *new std::mutex;
std::vector<uint8_t*>& spare = *new std::vector<uint8_t*>;
bool counts = false;
long kernels = 0;

void CUPTIAPI buffer_requested(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  std::lock_guard<std::mutex> held(lock);
  if (spare.empty()) spare.push_back(static_cast<uint8_t*>(calloc(kBufferBytes, 1)));
  *buffer = spare.back();
  *bytes = kBufferBytes;
  *max_records = 0;
  spare.pop_back();
}

void CUPTIAPI buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  std::lock_guard<std::mutex> held(lock);
  CUpti_Activity* record = nullptr;
  while (counts && cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    kernels += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  }
  spare.push_back(buffer);
}

void print_count() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  fprintf(stderr, "floor: %ld kernels\n", kernels);
}

}  // namespace

extern "C" int InitializeInjection() {
  const char* mode = getenv("FLOOR");
  if (cuptiActivityRegisterCallbacks(buffer_requested, buffer_completed) != CUPTI_SUCCESS) abort();
  if (mode && strcmp(mode, "nothing") == 0) return 1;
  counts = mode && strcmp(mode, "count") == 0;
  if (counts) atexit(print_count);
  if (cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS) abort();
  return 1;
}
