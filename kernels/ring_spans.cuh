// Marks and spans timed inside a kernel. The host's `SpanRecorder` turns them into trace records.
#ifndef CUPTI_RING_SPANS_CUH
#define CUPTI_RING_SPANS_CUH

#include "ring.cuh"

namespace cupti_ring {

// The kind of message that carries a mark or a span.
constexpr u8 SPAN_KIND = 255;

namespace detail {

// The message's source is the multiprocessor. Its label is padded with NULs.
template <u32 N>
CUPTI_RING_FN Status send_span(const Ring& ring, const char* label, u64 start_ns, u64 end_ns) {
  struct {
    u64 start_ns, end_ns, block;
    char label[(N + 7) / 8 * 8];
  } span{start_ns, end_ns, blockIdx.x + gridDim.x * (blockIdx.y + u64(gridDim.y) * blockIdx.z), {}};
#pragma unroll
  for (u32 i = 0; i < N; i++) span.label[i] = label[i];
  u32 sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  return send(ring, sm, SPAN_KIND, span);
}

}  // namespace detail

// Records an instant. Every calling thread makes a record, so usually one thread per block calls it.
// A slot must have room for 24 bytes and the label.
template <u32 N>
CUPTI_RING_FN Status mark(const Ring& ring, const char (&label)[N]) {
  const u64 time_ns = now_ns();
  return detail::send_span<N>(ring, label, time_ns, time_ns);
}

// Records the time from `start_ns`, a reading of `now_ns()`, until now.
template <u32 N>
CUPTI_RING_FN Status span(const Ring& ring, const char (&label)[N], u64 start_ns) {
  return detail::send_span<N>(ring, label, start_ns, now_ns());
}

}  // namespace cupti_ring

#endif  // CUPTI_RING_SPANS_CUH
