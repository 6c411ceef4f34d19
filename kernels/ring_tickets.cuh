// The first half of ring.cuh: a ring's layout, and how senders get tickets for its slots.
//
// Every message gets a 32-bit sequence number, its ticket, whose low bits select a slot. The
// crate's layout.rs, window.rs and cpu.rs mirror this file, and the first two have worked examples.
#ifndef CUPTI_RING_TICKETS_CUH
#define CUPTI_RING_TICKETS_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "cupti-ring needs the scoped memory operations of sm_70 or later"
#endif

#define CUPTI_RING_FN __device__ __forceinline__

namespace cupti_ring {

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

// What became of a message. All but `Sent` are counted as dropped.
enum class Status : u32 {
  Sent,
  Full,     // The ring drops when full, or its consumer made no room within the time-out.
  Closed,   // The consumer is gone.
  TooLong,  // The payload is longer than a slot.
};

namespace detail {

// One for each slot, in an array of their own, so that a warp's headers are one coalesced store.
struct alignas(16) Header {
  u64 tag;    // source:32 | length:16 | kind:8 | lap:8, from the lowest bit up
  u64 small;  // a payload of up to 8 bytes
};

// In host memory. Each side writes its own cache lines.
struct Control {
  alignas(128) u64 released;  // closed:1 at bit 32 | the first ticket that is still unread:32
  alignas(128) u64 dropped;
};

// In device memory.
struct State {
  alignas(128) u64 window;
  u64 full_since_ns;
  alignas(128) u64 dropped;
  u64 messages, bytes, waits, cycles;
};

}  // namespace detail

// A ring as kernels see it. The host makes it, and a kernel takes it by value.
struct Ring {
  detail::Header* headers;
  u8* slots;
  detail::Control* control;
  detail::State* state;
  u64 timeout_ns;  // 0 drops when full
  u32 capacity_log2;
  u32 slot_bytes;
  u32 metrics;
  u32 padding;
};

// The GPU's nanosecond clock, which all multiprocessors share.
CUPTI_RING_FN u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

namespace detail {

// How long to wait for another sender to refill the window, which normally takes microseconds.
constexpr u64 REFILL_TIMEOUT_NS = 2000000000;

// The tickets whose slots are known to be free: [end - free, end). A sender takes tickets with one
// atomic subtraction from `free`. The part of a subtraction that goes below zero yields no tickets,
// so a sender that gives up leaves no unfilled slot behind.
struct Window {
  u64 bits;  // end:32 | generation:4 | refusing:1 | closed:1 | free:26, signed

  static constexpr u32 FREE_SHIFT = 38;
  static constexpr u64 REFUSING = 1ull << 36, CLOSED = 1ull << 37;

  CUPTI_RING_FN u32 end() const { return u32(bits); }
  CUPTI_RING_FN u32 generation() const { return u32(bits >> 32) & 15; }
  CUPTI_RING_FN int free() const { return int((long long)bits >> FREE_SHIFT); }
  CUPTI_RING_FN Status status_when_empty() const {
    return bits & CLOSED ? Status::Closed : bits & REFUSING ? Status::Full : Status::Sent;
  }
};

// `count` tickets from `first`. If that is fewer than were wanted, `rest` is `Sent` when the sender
// should ask again, and otherwise the status of the remaining messages.
struct Grant {
  u32 first, count;
  Status rest;
};

CUPTI_RING_FN u32 lane() {
  u32 id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
}

CUPTI_RING_FN u32 rank_in(u32 lanes) { return __popc(lanes & ((1u << lane()) - 1)); }

// A lone thread takes a shorter path, because the warp-level cooperation would double its send
// time.
CUPTI_RING_FN bool is_alone() { return __popc(__activemask()) == 1; }

// The active lanes of this warp that are sending to the same ring.
CUPTI_RING_FN u32 peers(const Ring& ring) {
  return __match_any_sync(__activemask(), u64(ring.state));
}

CUPTI_RING_FN u64 load_relaxed(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

CUPTI_RING_FN Window take(const Ring& ring, u32 count) {
  Window before;
  asm volatile("atom.acquire.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(before.bits)
               : "l"(&ring.state->window), "l"(0 - (u64(count) << Window::FREE_SHIFT))
               : "memory");
  return before;
}

// Reads the consumer's position and replaces the exhausted window `spent`. Only the sender that
// took `spent` below zero calls this, so one thread runs it at a time. It never waits.
CUPTI_RING_FN Grant refill(const Ring& ring, Window spent, u32 wanted) {
  u64 released;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
               : "=l"(released)
               : "l"(&ring.control->released)
               : "memory");
  const bool closed = released >> 32;
  const u32 capacity = 1u << ring.capacity_log2;
  u32 room = u32(released) + capacity - spent.end();
  if (closed || room > capacity) room = 0;

  // The timeout is measured for the ring as a whole. If each message had its own, a stopped
  // consumer would delay a kernel by the timeout multiplied by the number of messages.
  u64& full_since_ns = ring.state->full_since_ns;
  bool refusing = ring.timeout_ns == 0;
  if (room > 0) {
    full_since_ns = 0;
  } else if (full_since_ns == 0) {
    full_since_ns = now_ns();
  } else {
    refusing = now_ns() - full_since_ns >= ring.timeout_ns;
  }

  const u32 left = spent.free(), taken = min(wanted - left, room);
  const Window next{u64(spent.end() + room) | u64((spent.generation() + 1) & 15) << 32 |
                    (refusing ? Window::REFUSING : 0) | (closed ? Window::CLOSED : 0) |
                    u64(room - taken) << Window::FREE_SHIFT};
  if (const u64 dropped = load_relaxed(&ring.state->dropped)) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;"
                 :
                 : "l"(&ring.control->dropped), "l"(dropped)
                 : "memory");
  }
  asm volatile("{ .reg .b64 old; atom.release.gpu.global.exch.b64 old, [%0], %1; }"
               :
               : "l"(&ring.state->window), "l"(next.bits)
               : "memory");
  return {spent.end() - left, left + taken, next.status_when_empty()};
}

// Gets up to `wanted` consecutive tickets whose slots are free: at least one, or a refusal.
CUPTI_RING_FN Grant claim(const Ring& ring, u32 wanted) {
  Window window = take(ring, wanted);
  const u32 initial_generation = window.generation();
  for (u32 delay_ns = 0;; window = take(ring, wanted)) {
    if (window.free() >= int(wanted)) return {window.end() - window.free(), wanted, Status::Sent};
    if (window.free() >= 0) {
      const Grant grant = refill(ring, window, wanted);
      if (grant.count > 0 || grant.rest != Status::Sent) return grant;
    }
    if (delay_ns == 0 && ring.metrics) atomicAdd(&ring.state->waits, 1);
    u64 seen_ns = now_ns();
    do {
      delay_ns = min(2 * delay_ns + 128, 16384u);
      __nanosleep(delay_ns);
      const Window before = window;
      window.bits = load_relaxed(&ring.state->window);
      // A refusal from before this call may be stale: the consumer may have emptied the ring since.
      const bool fresh = window.generation() != initial_generation;
      if (fresh && window.free() <= 0 && window.status_when_empty() != Status::Sent) {
        return {0, 0, window.status_when_empty()};
      }
      if (window.generation() != before.generation()) seen_ns = now_ns();
      if (window.free() < 0 && now_ns() - seen_ns > REFILL_TIMEOUT_NS) return {0, 0, Status::Full};
    } while (window.free() < 0);
  }
}

// One lane claims for all of `lanes`.
CUPTI_RING_FN Grant claim_together(const Ring& ring, u32 lanes, u32 wanted) {
  const u32 leader = __ffs(lanes) - 1;
  Grant grant{};
  if (lane() == leader) grant = claim(ring, wanted);
  __syncwarp(lanes);  // Unlike a shuffle, this orders the other lanes after the leader's acquire.
  return {__shfl_sync(lanes, grant.first, leader), __shfl_sync(lanes, grant.count, leader),
          Status(__shfl_sync(lanes, u32(grant.rest), leader))};
}

}  // namespace detail
}  // namespace cupti_ring

#endif  // CUPTI_RING_TICKETS_CUH
