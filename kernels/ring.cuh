// The device side of cupti-ring: lets any kernel send messages to a consumer on the host.
//
// It includes nothing, compiles under NVRTC and nvcc, and needs sm_70 or later. The crate's
// layout.rs and window.rs mirror it, and docs/ring.md argues the memory ordering.
#ifndef CUPTI_RING_CUH
#define CUPTI_RING_CUH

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

constexpr u32 SMALL_BYTES = 8;
constexpr u32 LENGTH_RESERVED = 0xffff;
constexpr u32 LENGTH_CANCELLED = 0xfffe;
constexpr u64 LOOK_LIMIT_NS = 2000000000;

// The tickets that are known to be free: [end - free, end). One subtraction takes some. What it
// takes below zero is no ticket at all, so a sender that gives up leaves no hole.
struct Window {
  u64 bits;  // end:32 | looks:4 | refusing:1 | closed:1 | free:26, signed

  static constexpr u32 FREE_SHIFT = 38;
  static constexpr u64 REFUSING = 1ull << 36, CLOSED = 1ull << 37;

  CUPTI_RING_FN u32 end() const { return u32(bits); }
  CUPTI_RING_FN u32 looks() const { return u32(bits >> 32) & 15; }
  CUPTI_RING_FN int free() const { return int((long long)bits >> FREE_SHIFT); }
  CUPTI_RING_FN Status verdict() const {
    return bits & CLOSED ? Status::Closed : bits & REFUSING ? Status::Full : Status::Sent;
  }
};

// `count` tickets from `first`. If those are too few, `rest` is `Sent` where it pays to ask again.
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

// The lanes that are here together with the same ring.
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

// Reads how far the consumer is and opens the next window. Only the sender that overdrew `spent`
// comes here, so there is one at a time, and it never waits.
CUPTI_RING_FN Grant look(const Ring& ring, Window spent, u32 wanted) {
  u64 released;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
               : "=l"(released)
               : "l"(&ring.control->released)
               : "memory");
  const bool closed = released >> 32;
  const u32 capacity = 1u << ring.capacity_log2;
  u32 room = u32(released) + capacity - spent.end();
  if (closed || room > capacity) room = 0;

  // The time-out belongs to the ring. Were it each message's own, a stalled consumer would hold a
  // kernel for the time-out multiplied by its messages.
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
  const Window next{u64(spent.end() + room) | u64((spent.looks() + 1) & 15) << 32 |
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
  return {spent.end() - left, left + taken, next.verdict()};
}

// Gets up to `wanted` consecutive tickets whose slots are free: at least one, or a refusal.
CUPTI_RING_FN Grant claim(const Ring& ring, u32 wanted) {
  Window window = take(ring, wanted);
  const u32 stale_look = window.looks();
  for (u32 pause_ns = 0;; window = take(ring, wanted)) {
    if (window.free() >= int(wanted)) return {window.end() - window.free(), wanted, Status::Sent};
    if (window.free() >= 0) {
      const Grant grant = look(ring, window, wanted);
      if (grant.count > 0 || grant.rest != Status::Sent) return grant;
    }
    if (pause_ns == 0 && ring.metrics) atomicAdd(&ring.state->waits, 1);
    u64 seen_ns = now_ns();
    do {
      pause_ns = min(2 * pause_ns + 128, 16384u);
      __nanosleep(pause_ns);
      const Window before = window;
      window.bits = load_relaxed(&ring.state->window);
      // A verdict from before this call may be about a ring that has long been emptied.
      const bool fresh = window.looks() != stale_look;
      if (fresh && window.free() <= 0 && window.verdict() != Status::Sent) {
        return {0, 0, window.verdict()};
      }
      if (window.looks() != before.looks()) seen_ns = now_ns();
      if (window.free() < 0 && now_ns() - seen_ns > LOOK_LIMIT_NS) return {0, 0, Status::Full};
    } while (window.free() < 0);
  }
}

// One lane claims for all of `lanes`.
CUPTI_RING_FN Grant claim_together(const Ring& ring, u32 lanes, u32 wanted) {
  const u32 leader = __ffs(lanes) - 1;
  Grant grant{};
  if (lane() == leader) grant = claim(ring, wanted);
  __syncwarp(lanes);  // Unlike a shuffle, this passes on what the leader acquired.
  return {__shfl_sync(lanes, grant.first, leader), __shfl_sync(lanes, grant.count, leader),
          Status(__shfl_sync(lanes, u32(grant.rest), leader))};
}

struct Message {
  u32 source;
  u8 kind;
  const u8* payload;
  u32 length;

  // The 8 bytes from `offset`, with zeros past the end.
  CUPTI_RING_FN u64 word(u32 offset) const {
    u64 value = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
      if (offset + i < length) value |= u64(payload[offset + i]) << 8 * i;
    }
    return value;
  }

  // The 16 bytes from `offset`, likewise.
  CUPTI_RING_FN ulonglong2 chunk(u32 offset) const {
    ulonglong2 value{};
    if (offset + 16 <= length && u64(payload) % 16 == 0) {
      memcpy(&value, __builtin_assume_aligned(payload + offset, 16), 16);
    } else if (offset < length) {
      value = {word(offset), word(offset + 8)};
    }
    return value;
  }
};

CUPTI_RING_FN u32 slot_of(const Ring& ring, u32 ticket) {
  return ticket & ((1u << ring.capacity_log2) - 1);
}

CUPTI_RING_FN void store_chunk(const Ring& ring, u32 ticket, u32 offset, ulonglong2 chunk) {
  u8* to = ring.slots + u64(slot_of(ring, ticket)) * ring.slot_bytes + offset;
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(chunk.x), "l"(chunk.y) : "memory");
}

// Copies the first `bytes` of each lane's payload to its slot. The link is fast only for whole
// cache lines, so the lanes trade chunks until neighbours hold one line of one message. They trade
// through registers because a payload may be in local memory, which no other lane can read.
CUPTI_RING_FN void store_payloads(const Ring& ring, u32 lanes, u32 ticket, const Message& message,
                                  u32 bytes) {
  constexpr u32 CHUNKS = 4;
  const u32 count = __popc(lanes), rank = rank_in(lanes);
  if (count == 1) {
#pragma unroll 4
    for (u32 at = 0; at < bytes; at += 16) store_chunk(ring, ticket, at, message.chunk(at));
    return;
  }
  for (u32 line = 0; __any_sync(lanes, line < bytes); line += 16 * CHUNKS) {
    ulonglong2 own[CHUNKS] = {};
#pragma unroll
    for (u32 i = 0; i < CHUNKS; i++) {
      if (line < bytes) own[i] = message.chunk(line + 16 * i);
    }
#pragma unroll 1
    for (u32 item = rank; item < count * CHUNKS; item += count) {
      const u32 owner = lanes == ~0u ? item / CHUNKS : __fns(lanes, 0, item / CHUNKS + 1);
      ulonglong2 chunk{};
#pragma unroll
      for (u32 i = 0; i < CHUNKS; i++) {
        const u64 x = __shfl_sync(lanes, own[i].x, owner), y = __shfl_sync(lanes, own[i].y, owner);
        if (i == item % CHUNKS) chunk = {x, y};
      }
      const u32 at = line + 16 * (item % CHUNKS), its_ticket = __shfl_sync(lanes, ticket, owner);
      if (at < __shfl_sync(lanes, bytes, owner)) store_chunk(ring, its_ticket, at, chunk);
    }
  }
}

// One indivisible store, so a small payload needs no fence to arrive with its tag.
CUPTI_RING_FN void store_header(const Ring& ring, u32 ticket, u32 source, u8 kind, u32 length,
                                u64 small) {
  const u64 lap = u8(ticket >> ring.capacity_log2);
  const u64 tag = source | u64(length) << 32 | u64(kind) << 48 | lap << 56;
  asm volatile(
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
      "{ .reg .b128 both; mov.b128 both, {%1, %2}; st.relaxed.sys.global.b128 [%0], both; }"
#else  // The same machine instruction, before PTX had a way to promise that it is indivisible.
      "st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
#endif
      :
      : "l"(ring.headers + slot_of(ring, ticket)), "l"(tag), "l"(small)
      : "memory");
}

// All of `lanes` call this, and those that hold a ticket publish their message.
CUPTI_RING_FN void publish(const Ring& ring, u32 lanes, bool holds, u32 ticket,
                           const Message& message) {
  const bool small = message.length <= SMALL_BYTES;
  if (__any_sync(lanes, holds && !small)) {
    store_payloads(ring, lanes, ticket, message, holds && !small ? message.length : 0);
    __syncwarp(lanes);
    asm volatile("fence.acq_rel.sys;" ::: "memory");
  }
  if (holds) {
    const u64 word = small ? message.word(0) : 0;
    store_header(ring, ticket, message.source, message.kind, message.length, word);
  }
}

// Adds the outcome for those of `lanes` that had a message to the ring's counters.
CUPTI_RING_FN void account(const Ring& ring, u32 lanes, bool had, Status status, u32 length,
                           u64 start_cycle) {
  const bool sent = had && status == Status::Sent, leads = rank_in(lanes) == 0;
  const u32 dropped = __popc(__ballot_sync(lanes, had && !sent));
  if (leads && dropped > 0) atomicAdd(&ring.state->dropped, dropped);
  if (!ring.metrics) return;
  const u32 messages = __popc(__ballot_sync(lanes, sent));
  u32 bytes = 0;
  for (u32 bit = 1; bit <= ring.slot_bytes; bit *= 2) {
    bytes += bit * __popc(__ballot_sync(lanes, sent && (length & bit)));
  }
  if (leads) {
    atomicAdd(&ring.state->messages, messages);
    atomicAdd(&ring.state->bytes, bytes);
    atomicAdd(&ring.state->cycles, clock64() - start_cycle);
  }
}

// Publishes `total` messages in order of `rank`, as fast as `claim_some` finds tickets. Each part
// is published before more is claimed: to wait while holding a ticket could stall the consumer.
template <class Claim>
CUPTI_RING_FN Status deliver(const Ring& ring, u32 lanes, bool queued, u32 rank, u32 total,
                             const Message& message, Claim claim_some) {
  for (u32 done = 0; done < total;) {
    const Grant grant = claim_some(total - done);
    const bool holds = queued && rank - done < grant.count;
    publish(ring, lanes, holds, grant.first + rank - done, message);
    done += grant.count;
    if (grant.rest != Status::Sent && queued && rank >= done) return grant.rest;
    if (grant.rest != Status::Sent) break;
  }
  return queued ? Status::Sent : Status::TooLong;
}

}  // namespace detail

// Sends `length` bytes from any kind of memory. Any lanes may call it; those that do so together
// reserve their slots with one atomic operation. A thread's messages arrive in order.
CUPTI_RING_FN Status send(const Ring& ring, u32 source, u8 kind, const void* payload, u32 length) {
  using namespace detail;
  const u64 start_cycle = clock64();
  const bool fits = length <= ring.slot_bytes;
  const u32 lanes = peers(ring), queue = __ballot_sync(lanes, fits);
  const Message message{source, kind, static_cast<const u8*>(payload), length};
  const Status status = deliver(ring, lanes, fits, rank_in(queue), __popc(queue), message,
                                [&](u32 wanted) { return claim_together(ring, lanes, wanted); });
  account(ring, lanes, true, status, length, start_cycle);
  return status;
}

// Like `send`, with one reservation for a whole block, whose messages arrive in thread order.
// Every thread must call it with the same ring, as with `__syncthreads`. One that has nothing to
// send passes a null payload, and gets `Sent`.
CUPTI_RING_FN Status send_block(const Ring& ring, u32 source, u8 kind, const void* payload,
                                u32 length) {
  using namespace detail;
  __shared__ u32 queued_in_warp[32];
  __shared__ Grant shared_grant;
  const u64 start_cycle = clock64();
  const u32 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const u32 threads = blockDim.x * blockDim.y * blockDim.z, warp = thread / 32;
  const u32 lanes = ~0u >> (32 - min(threads - 32 * warp, 32u));
  const bool has = payload != nullptr, queued = has && length <= ring.slot_bytes;

  const u32 queue = __ballot_sync(lanes, queued);
  if (lane() == 0) queued_in_warp[warp] = __popc(queue);
  const u32 total = __syncthreads_count(queued);
  u32 rank = rank_in(queue);
  for (u32 earlier = 0; earlier < warp; earlier++) rank += queued_in_warp[earlier];

  const Message message{source, kind, static_cast<const u8*>(payload), length};
  const Status status = deliver(ring, lanes, queued, rank, total, message, [&](u32 wanted) {
    __syncthreads();
    if (thread == 0) shared_grant = claim(ring, wanted);
    __syncthreads();
    return shared_grant;
  });
  __syncthreads();
  account(ring, lanes, has, status, length, start_cycle);
  return has ? status : Status::Sent;
}

// A slot taken ahead of time, so that sending is no more than a store.
//
// Later messages wait behind it, so hold it briefly, and send nothing else meanwhile. If it goes
// out of scope unused, the consumer skips the slot and counts it.
class Reservation {
 public:
  CUPTI_RING_FN explicit Reservation(const Ring& ring) : ring_(ring) {
    using namespace detail;
    const u32 lanes = peers(ring), rank = rank_in(lanes);
    const Grant grant = claim_together(ring, lanes, __popc(lanes));
    holds_ = rank < grant.count;
    ticket_ = grant.first + rank;
    // Lets the host count the slot should the kernel trap.
    if (holds_) store_header(ring, ticket_, 0, 0, LENGTH_RESERVED, 0);
  }

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  CUPTI_RING_FN ~Reservation() { cancel(); }

  // Sends in the reserved slot. If there was no room for one, or it is used, this is `send`.
  CUPTI_RING_FN Status send(u32 source, u8 kind, const void* payload, u32 length) {
    using namespace detail;
    const u64 start_cycle = clock64();
    if (length > ring_.slot_bytes) cancel();
    const u32 lanes = peers(ring_);
    const bool held = holds_;
    holds_ = false;
    publish(ring_, lanes, held, ticket_, {source, kind, static_cast<const u8*>(payload), length});
    account(ring_, lanes, held, Status::Sent, length, start_cycle);
    return held ? Status::Sent : cupti_ring::send(ring_, source, kind, payload, length);
  }

 private:
  CUPTI_RING_FN void cancel() {
    if (holds_) detail::store_header(ring_, ticket_, 0, 0, detail::LENGTH_CANCELLED, 0);
    holds_ = false;
  }

  const Ring ring_;
  u32 ticket_;
  bool holds_;
};

}  // namespace cupti_ring

#endif  // CUPTI_RING_CUH
