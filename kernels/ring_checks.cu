// The kernels with which `cupti-probe ring` checks the ring.
#include "ring_spans.cuh"

using namespace cupti_ring;

__device__ u32 thread_in_block() { return threadIdx.x + blockDim.x * threadIdx.y; }
__device__ u32 thread_in_grid() { return thread_in_block() + blockDim.x * blockDim.y * blockIdx.x; }

__device__ void spin_for(u64 time_ns) {
  for (const u64 start_ns = now_ns(); now_ns() - start_ns < time_ns;) {
  }
}

// Decides what a thread does in a round. The host's patterns.rs has the same function.
__device__ u32 round_hash(u32 thread, u32 round) {
  const u32 mixed = (thread * 251 + round + 1) * 0x9e3779b1;
  return (mixed ^ mixed >> 15) * 0x85ebca6b >> 8;
}

// In each round some threads send: from 0 to 65 bytes, of any alignment, from local, shared or
// global memory, or in every eighth round a value. The kind is the round. `outcomes` counts
// each `Status`.
template <bool BY_BLOCK>
__global__ void irregular(Ring even, Ring odd, u32 rounds, u8* scratch, u64* outcomes) {
  constexpr u32 ROOM = 80;
  __shared__ alignas(16) u8 shared[128][ROOM];
  alignas(16) u8 local[ROOM];
  const u32 thread = thread_in_grid();
  u8* const places[] = {local, shared[thread_in_block()], scratch + thread * ROOM};
  for (u32 round = 0; round < rounds; round++) {
    const u32 roll = round_hash(thread, round), length = (roll >> 2) % 66;
    const bool sends = roll % 4 != 0;
    u8* payload = places[(roll >> 9) % 3] + (roll >> 12 & 1 ? (roll >> 13) % 8 : 0);
    for (u32 i = 0; i < length; i++) payload[i] = u8(roll + 7 * i);

    Status status = Status::Sent;
    if (round % 8 == 2) {
      const Ring ring = round % 16 == 2 ? odd : even;
      u8 typed[61];
      for (u32 i = 0; i < sizeof typed; i++) typed[i] = u8(roll + 7 * i);
      if (BY_BLOCK) status = send_block(ring, sends, thread, round, typed);
      if (!BY_BLOCK && sends) status = send(ring, thread, round, typed);
    } else if (BY_BLOCK) {
      status = send_block(round % 2 ? odd : even, sends, thread, round, payload, length);
    } else if (sends) {
      const Ring ring = (thread + round) % 2 ? odd : even;
      status = round % 4 == 3 ? Reservation(ring).send(thread, round, payload, length)
                              : send(ring, thread, round, payload, length);
    }
    if (sends) atomicAdd(&outcomes[u32(status)], 1);
  }
}

// Sends until the consumer is gone, as a persistent kernel would. `outcomes` counts the last status.
__global__ void until_closed(Ring ring, u64 limit_ns, u64* outcomes) {
  const u64 start_ns = now_ns();
  Status status;
  do {
    status = send(ring, thread_in_grid(), 0, start_ns);
  } while (status != Status::Closed && now_ns() - start_ns < limit_ns);
  atomicAdd(&outcomes[u32(status)], 1);
}

// Each thread sends its number and then hangs.
__global__ void hang(Ring ring, u64 hang_ns) {
  const u64 words[] = {threadIdx.x, threadIdx.x};
  send(ring, threadIdx.x, 0, words);
  spin_for(hang_ns);
}

// One warp leaves 32 messages, 32 unpublished slots, 32 messages and 32 more such slots, and traps.
__global__ void trap_while_holding(Ring ring) {
  const u64 words[] = {threadIdx.x, threadIdx.x};
  send(ring, threadIdx.x, 0, words);
  Reservation between(ring);
  send(ring, threadIdx.x, 1, words);
  Reservation last(ring);
  __threadfence_system();
  __syncwarp();
  __trap();
}

// Each block times itself from its first instruction to its last.
__global__ void timed(Ring ring, u64 work_ns) {
  const u64 start_ns = now_ns();
  mark(ring, "begin");
  const u64 work_start_ns = now_ns();
  spin_for(work_ns);
  span(ring, "work", work_start_ns);
  span(ring, "whole block", start_ns);
}
