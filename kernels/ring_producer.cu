// The kernels that cupti-ring launches itself.
#include "ring.cuh"

using namespace cupti_ring;

// Sends messages that the host packed, in order, so it runs as one block. An entry is the payload's
// offset in `payloads`, then source:32 | length:16 | kind:8.
__global__ void __launch_bounds__(512)
    send_batch(Ring ring, const ulonglong2* entries, const u8* payloads, u64 count) {
  for (u64 first = 0; first < count; first += blockDim.x) {
    const bool has = first + threadIdx.x < count;
    const ulonglong2 entry = has ? entries[first + threadIdx.x] : ulonglong2{};
    const u32 length = u32(entry.y >> 32) & 0xffff;
    send_block(ring, has, u32(entry.y), u8(entry.y >> 48), payloads + entry.x, length);
  }
}

// Sends `count` messages of `length` bytes, at most 256, in the pattern that `Verifier` checks.
__global__ void __launch_bounds__(256) self_test(Ring ring, u64 count, u32 length) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  alignas(16) u64 words[32];
  u32 serial = 0;
  for (u64 index = thread; index < count; index += threads, serial++) {
    const u64 seed = u64(thread) << 32 | serial;
    for (u32 i = 0; 8 * i < length; i++) words[i] = seed + i * 0x9e3779b97f4a7c15;
    send(ring, thread, u8(serial & 127), words, length);
  }
}

// Answers each increment of `*round` with the GPU's clock, and gives up if the host stops asking.
__global__ void tell_time(const volatile u64* round, volatile u64* times, u32 rounds) {
  for (u32 i = 0; i < rounds; i++) {
    const u64 start_ns = now_ns();
    while (*round <= i) {
      if (now_ns() - start_ns > 10000000) return;
    }
    times[i] = now_ns();
  }
}
