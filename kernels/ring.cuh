// The device side of cupti-ring: lets any kernel send messages to a consumer on the host.
//
// It compiles under NVRTC and nvcc, for sm_70 or later. `send`, `send_block` and `Reservation` are
// at the end, and crates/cupti-ring/PROTOCOL.md explains the memory ordering.
#ifndef CUPTI_RING_CUH
#define CUPTI_RING_CUH

// The crate's `HEADER` already has the text of ring_tickets.cuh in front, and so needs no include.
#ifndef CUPTI_RING_TICKETS_CUH
#include "ring_tickets.cuh"
#endif

namespace cupti_ring {
namespace detail {

constexpr u32 SMALL_BYTES = 8;
constexpr u32 LINE_CHUNKS = 4;
constexpr u32 LENGTH_RESERVED = 0xffff;
constexpr u32 LENGTH_CANCELLED = 0xfffe;

// A payload whose length and alignment are known only at run time.
struct Bytes {
  const u8* start;
  u32 length;

  static constexpr u32 UNROLL = 1;
  CUPTI_RING_FN bool any_reaches(u32 lanes, u32 offset, bool holds) const {
    return __any_sync(lanes, holds && offset < length);
  }

  // The 8 bytes from `offset`, with zeros past the end.
  CUPTI_RING_FN u64 word(u32 offset) const {
    u64 value = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
      if (offset + i < length) value |= u64(start[offset + i]) << 8 * i;
    }
    return value;
  }

  // The 16 bytes from `offset`, likewise.
  CUPTI_RING_FN ulonglong2 chunk(u32 offset) const {
    if (offset >= length) return {};
    if (offset + 16 > length || u64(start) % 16 != 0) return {word(offset), word(offset + 8)};
    ulonglong2 value;
    memcpy(&value, __builtin_assume_aligned(start + offset, 16), 16);
    return value;
  }
};

// A payload of a known type. Up to 256 bytes of it are copied without ever leaving registers.
template <class T>
struct Value {
  const T& value;
  static constexpr u32 length = sizeof(T);

  static constexpr u32 UNROLL = 4;
  CUPTI_RING_FN bool any_reaches(u32, u32 offset, bool) const { return offset < length; }

  CUPTI_RING_FN u64 word(u32 offset) const {
    const u8* start = static_cast<const u8*>(__builtin_assume_aligned(&value, alignof(T)));
    if (offset + 8 > length) return Bytes{start, length}.word(offset);
    u64 whole;
    memcpy(&whole, start + offset, 8);
    return whole;
  }

  CUPTI_RING_FN ulonglong2 chunk(u32 offset) const { return {word(offset), word(offset + 8)}; }
};

// Left undefined so that sending a pointer by value, which is almost surely a mistake, does not
// compile.
template <class T>
struct Value<T*>;

template <class Payload>
struct Message {
  u32 source;
  u8 kind;
  Payload payload;
};

CUPTI_RING_FN u32 slot_of(const Ring& ring, u32 ticket) {
  return ticket & ((1u << ring.capacity_log2) - 1);
}

CUPTI_RING_FN void store_chunk(const Ring& ring, u32 ticket, u32 offset, ulonglong2 chunk) {
  u8* to = ring.slots + u64(slot_of(ring, ticket)) * ring.slot_bytes + offset;
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(chunk.x), "l"(chunk.y) : "memory");
}

// Copies the payload of each lane that holds a ticket to its slot. Writes to host memory are three
// times faster in whole cache lines, so the lanes exchange 16-byte chunks until neighbouring lanes
// hold one line of one message. They exchange through shuffles, because a payload may be in local
// memory, which no other lane can read.
template <class Payload>
CUPTI_RING_FN void store_payloads(const Ring& ring, u32 lanes, bool holds, u32 ticket,
                                  const Payload& payload) {
  const u32 count = __popc(lanes), bytes = holds ? payload.length : 0;
#pragma unroll Payload::UNROLL
  for (u32 line = 0; payload.any_reaches(lanes, line, holds); line += 16 * LINE_CHUNKS) {
    ulonglong2 own[LINE_CHUNKS] = {};
#pragma unroll
    for (u32 i = 0; i < LINE_CHUNKS; i++) {
      if (holds) own[i] = payload.chunk(line + 16 * i);
    }
#pragma unroll 1
    for (u32 item = rank_in(lanes); item < count * LINE_CHUNKS; item += count) {
      const u32 nth = item / LINE_CHUNKS, owner = lanes == ~0u ? nth : __fns(lanes, 0, nth + 1);
      ulonglong2 chunk{};
#pragma unroll
      for (u32 i = 0; i < LINE_CHUNKS; i++) {
        const u64 x = __shfl_sync(lanes, own[i].x, owner), y = __shfl_sync(lanes, own[i].y, owner);
        if (i == item % LINE_CHUNKS) chunk = {x, y};
      }
      const u32 at = line + 16 * (item % LINE_CHUNKS), its_ticket = __shfl_sync(lanes, ticket, owner);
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

CUPTI_RING_FN void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

template <class M>
CUPTI_RING_FN void store_message_header(const Ring& ring, u32 ticket, const M& message) {
  const u32 length = message.payload.length;
  const u64 small = length <= SMALL_BYTES ? message.payload.word(0) : 0;
  store_header(ring, ticket, message.source, message.kind, length, small);
}

// All of `lanes` call this, and those that hold a ticket publish their message.
template <class M>
CUPTI_RING_FN void publish(const Ring& ring, u32 lanes, bool holds, u32 ticket, const M& message) {
  if (message.payload.any_reaches(lanes, SMALL_BYTES, holds)) {
    const bool needs_slot = holds && message.payload.length > SMALL_BYTES;
    store_payloads(ring, lanes, needs_slot, ticket, message.payload);
    __syncwarp(lanes);
    fence();
  }
  if (holds) store_message_header(ring, ticket, message);
}

template <class Payload>
CUPTI_RING_FN void publish_alone(const Ring& ring, u32 ticket, const Message<Payload>& message) {
  if (message.payload.length > SMALL_BYTES) {
#pragma unroll Payload::UNROLL * Payload::UNROLL
    for (u32 at = 0; at < message.payload.length; at += 16) {
      store_chunk(ring, ticket, at, message.payload.chunk(at));
    }
    fence();
  }
  store_message_header(ring, ticket, message);
}

// Adds the outcome to the ring's counters, for each of `lanes` that had a message.
CUPTI_RING_FN void update_counters(const Ring& ring, u32 lanes, bool had, Status status, u32 length,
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
// is published before more tickets are claimed, because waiting while holding a ticket could block
// the consumer.
template <class M, class Claim>
CUPTI_RING_FN Status deliver(const Ring& ring, u32 lanes, bool queued, u32 rank, u32 total,
                             const M& message, Claim claim_some) {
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

template <class M>
CUPTI_RING_FN Status send_by_warp(const Ring& ring, const M& message) {
  const u64 start_cycle = clock64();
  const bool fits = message.payload.length <= ring.slot_bytes;
  Status status = Status::TooLong;
  u32 lanes = 1u << lane();
  if (!is_alone()) {
    lanes = peers(ring);
    const u32 queue = __ballot_sync(lanes, fits);
    status = deliver(ring, lanes, fits, rank_in(queue), __popc(queue), message,
                     [&](u32 wanted) { return claim_together(ring, lanes, wanted); });
  } else if (fits) {
    const Grant grant = claim(ring, 1);
    if (grant.count > 0) publish_alone(ring, grant.first, message);
    status = grant.count > 0 ? Status::Sent : grant.rest;
    if (status == Status::Sent && !ring.metrics) return status;
  }
  update_counters(ring, lanes, true, status, message.payload.length, start_cycle);
  return status;
}

template <class M>
CUPTI_RING_FN Status send_by_block(const Ring& ring, bool has, const M& message) {
  __shared__ u32 queued_in_warp[32];
  __shared__ Grant shared_grant;
  const u64 start_cycle = clock64();
  const u32 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const u32 threads = blockDim.x * blockDim.y * blockDim.z, warp = thread / 32;
  const u32 lanes = ~0u >> (32 - min(threads - 32 * warp, 32u));
  const bool queued = has && message.payload.length <= ring.slot_bytes;

  const u32 queue = __ballot_sync(lanes, queued);
  if (lane() == 0) queued_in_warp[warp] = __popc(queue);
  const u32 total = __syncthreads_count(queued);
  u32 rank = rank_in(queue);
  for (u32 earlier = 0; earlier < warp; earlier++) rank += queued_in_warp[earlier];

  const Status status = deliver(ring, lanes, queued, rank, total, message, [&](u32 wanted) {
    __syncthreads();
    if (thread == 0) shared_grant = claim(ring, wanted);
    __syncthreads();
    return shared_grant;
  });
  __syncthreads();
  update_counters(ring, lanes, has, status, message.payload.length, start_cycle);
  return has ? status : Status::Sent;
}

CUPTI_RING_FN Message<Bytes> message_of(u32 source, u8 kind, const void* payload, u32 length) {
  return {source, kind, {static_cast<const u8*>(payload), length}};
}

template <class T>
CUPTI_RING_FN Message<Value<T>> message_of(u32 source, u8 kind, const T& value) {
  return {source, kind, {value}};
}

}  // namespace detail

// Sends a payload from any kind of memory, given as a value, or as an address and a length:
//
//     send(ring, source, kind, token);
//     send(ring, source, kind, text, length);
//
// Any lanes may call it. Those that do so together reserve their slots with one atomic operation.
// A thread's messages arrive in order.
template <class... Payload>
CUPTI_RING_FN Status send(const Ring& ring, u32 source, u8 kind, const Payload&... payload) {
  return detail::send_by_warp(ring, detail::message_of(source, kind, payload...));
}

// Like `send`, with one reservation for a whole block, whose messages arrive in thread order. Every
// thread must call it with the same ring, as with `__syncthreads`. Only those for which `has` is
// true send, and the others get `Sent`.
template <class... Payload>
CUPTI_RING_FN Status send_block(const Ring& ring, bool has, u32 source, u8 kind,
                                const Payload&... payload) {
  return detail::send_by_block(ring, has, detail::message_of(source, kind, payload...));
}

// A slot taken ahead of time, so that sending is no more than a store.
//
// Later messages wait behind it, so hold it briefly, and send nothing else meanwhile. If it goes
// out of scope unused, the consumer skips the slot and counts it.
class Reservation {
 public:
  CUPTI_RING_FN explicit Reservation(const Ring& ring) : ring_(ring) {
    using namespace detail;
    u32 rank = 0;
    Grant grant;
    if (is_alone()) {
      grant = claim(ring, 1);
    } else {
      const u32 lanes = peers(ring);
      rank = rank_in(lanes);
      grant = claim_together(ring, lanes, __popc(lanes));
    }
    holds_ = rank < grant.count;
    ticket_ = grant.first + rank;
    // Marks the slot as reserved, so that the host can count it if the kernel traps.
    if (holds_) store_header(ring, ticket_, 0, 0, LENGTH_RESERVED, 0);
  }

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  CUPTI_RING_FN ~Reservation() { cancel(); }

  // Sends in the reserved slot. If no slot could be reserved, or it has been used, this acts as `send`.
  template <class... Payload>
  CUPTI_RING_FN Status send(u32 source, u8 kind, const Payload&... payload) {
    using namespace detail;
    const u64 start_cycle = clock64();
    const auto message = message_of(source, kind, payload...);
    if (message.payload.length > ring_.slot_bytes) cancel();
    const bool held = holds_;
    holds_ = false;
    u32 lanes = 1u << lane();
    if (!is_alone()) {
      lanes = peers(ring_);
      publish(ring_, lanes, held, ticket_, message);
    } else if (held) {
      publish_alone(ring_, ticket_, message);
    }
    if (ring_.metrics) {
      update_counters(ring_, lanes, held, Status::Sent, message.payload.length, start_cycle);
    }
    return held ? Status::Sent : send_by_warp(ring_, message);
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
