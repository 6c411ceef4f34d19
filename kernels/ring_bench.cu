// Round trips between host and GPU with no ring, as a baseline, and the same round trips through
// the ring.
#include "ring.cuh"

using namespace cupti_ring;

__global__ void fill(uint4* out, u64 count) {
  const u64 threads = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads) {
    out[i] = make_uint4(i, 1, 2, 3);
  }
}

// Waits for the host to ask for round `round`, and returns false if it never does.
__device__ bool asked(const volatile u32* ping, u32 round) {
  for (u32 polls = 0; polls < 1000000; polls++) {
    if (*ping == round) return true;
  }
  return false;
}

// If the kernel polls right after it answers, the read reaches the host before the next request is
// written, and the next poll costs a whole extra round trip. So each exchange is timed with several
// delays. A negative delay stands for a fence.
__device__ void delay(int cycles) {
  if (cycles < 0) __threadfence_system();
  if (cycles <= 0) return;
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

// Answers with a flag, which may follow a word of payload and a fence.
template <bool FENCED>
__global__ void bare_pong(const volatile u32* ping, volatile u32* pong, u32 rounds, int cycles) {
  for (u32 round = 1; round <= rounds && asked(ping, round); round++) {
    if (FENCED) {
      pong[1] = round;
      __threadfence_system();
    }
    pong[0] = round;
    delay(cycles);
  }
}

// Answers with `WORDS` words that count up from the round. With `RESERVES`, the slot is reserved
// before the host's request arrives.
template <u32 WORDS, bool RESERVES>
__global__ void ring_pong(const volatile u32* ping, Ring ring, u32 rounds, int cycles) {
  alignas(16) u64 words[WORDS];
  const auto answer_ready = [&](u32 round) {
    if (!asked(ping, round)) return false;
#pragma unroll
    for (u32 i = 0; i < WORDS; i++) words[i] = round + i;
    return true;
  };
  for (u32 round = 1; round <= rounds; round++) {
    if (RESERVES) {
      Reservation slot(ring);
      if (!answer_ready(round)) return;
      slot.send(0, 0, words);
    } else {
      if (!answer_ready(round)) return;
      send(ring, 0, 0, words);
    }
    delay(cycles);
  }
}
