// A simulated NCCL for the test program. It makes the same NVTX calls as the real one, and launches
// kernels of the same names on the double.
#pragma once
#include "double.h"
#include "payloads.h"

enum { REDUCTION_SCHEMA = (1 << 24) + 11 };

static struct {
  void *domain;
  // The communicator that calls are made on.
  uint64_t hash;
  int size, rank, open_groups, is_capturing, captured;
  int64_t duration_ns;
  // The kernel that the calls so far need.
  const char *kernel;
} nccl = {.duration_ns = 1000};

static void *nccl_domain(void) {
  if (nccl.domain) return nccl.domain;
  nvtxPayloadEnum_t names[] = {{"Sum", 0}, {"Product", 1}, {"Max", 2}};
  nvtxPayloadEnumAttr_t reductions = {
      .fieldMask = NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
                   NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID,
      .entries = names, .numEntries = 3, .sizeOfEnum = sizeof(int), .schemaId = REDUCTION_SCHEMA};
  nccl.domain = nvtxDomainCreateA("NCCL");
  nvtxPayloadEnumRegister(nccl.domain, &reductions);
  return nccl.domain;
}

static void nccl_enter(const char *title, nvtxPayloadData_t *data) {
  void *name = nvtxDomainRegisterStringA(nccl_domain(), title);
  nvtxDomainRangePushEx(nccl_domain(), EVENT(.messageType = 3, .message.registered = name,
                                             .payloadType = data ? NVTX_PAYLOAD_TYPE_EXT : 0, .reserved0 = !!data,
                                             .payload.llValue = (intptr_t)data));
}

static void nccl_leave(void) {
  if (nccl.kernel && !nccl.open_groups) {
    if (nccl.is_capturing) double_capture_launch(nccl.kernel), nccl.captured++;
    else double_launch(nccl.kernel, 9, nccl.duration_ns);
    nccl.kernel = NULL;
  }
  nvtxDomainRangePop(nccl_domain());
}

// A communicator is described when the function that makes it returns.
static void nccl_init(uint64_t hash, int size, int rank) {
  struct { uint64_t hash; int size, rank, device; } made = {nccl.hash = hash, nccl.size = size, nccl.rank = rank, 0};
  PAYLOAD(data, nccl_domain(), made, ENTRY(UINT64, "NCCL communicator ID"), ENTRY(INT, "No. of ranks"),
          ENTRY(INT, "Rank"), ENTRY(INT, "CUDA device"));
  cuInit(0);
  nccl_enter("ncclCommInitRankConfig", NULL);
  nvtxRangePopPayload(nccl_domain(), &data, 1);
}

// The size and the rank in this payload are the parent's.
static void nccl_split(uint64_t hash, int key) {
  struct { uint64_t hash, parent; int size, rank, device, key; } made = {hash, nccl.hash, nccl.size, nccl.rank, 0, key};
  PAYLOAD(data, nccl_domain(), made, ENTRY(UINT64, "NCCL communicator ID"), ENTRY(UINT64, "Parent NCCL communicator ID"),
          ENTRY(INT, "No. of ranks"), ENTRY(INT, "Rank"), ENTRY(INT, "CUDA device"), ENTRY(INT, "Key"));
  nccl_enter("ncclCommSplit", NULL);
  nvtxRangePopPayload(nccl_domain(), &data, 1);
  nccl.hash = hash;
}

// `third` describes the argument that follows the size: a reduction, a root or a peer.
static void nccl_call(const char *title, const char *kernel, size_t bytes, nvtxPayloadSchemaEntry_t third, int value) {
  struct { uint64_t hash; size_t bytes; int value; } call = {nccl.hash, bytes, value};
  PAYLOAD(data, nccl_domain(), call, ENTRY(UINT64, "NCCL communicator ID"), ENTRY(SIZE, "Message size [bytes]"), third);
  nccl_enter(title, &data);
  if (bytes) nccl.kernel = kernel;
  nccl_leave();
}

static void nccl_all_reduce(size_t bytes) {
  nvtxPayloadSchemaEntry_t reduction = {.type = REDUCTION_SCHEMA, .name = "Reduction operation"};
  nccl_call("ncclAllReduce", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", bytes, reduction, 2);
}

static void nccl_broadcast(size_t bytes, int root) {
  nccl_call("ncclBroadcast", "ncclDevKernel_Broadcast_RING_LL", bytes, (nvtxPayloadSchemaEntry_t)ENTRY(INT, "Root"), root);
}

static void nccl_transfer(const char *title, size_t bytes, int peer) {
  nccl_call(title, "ncclDevKernel_SendRecv", bytes, (nvtxPayloadSchemaEntry_t)ENTRY(INT, "Peer rank"), peer);
}

static void nccl_group(int change) {
  nccl_enter(change > 0 ? "ncclGroupStart" : "ncclGroupEnd", NULL);
  nccl.open_groups += change;
  nccl_leave();
}

// Ends a capture.
static uint64_t nccl_instantiate(void) {
  int kernels = nccl.captured;
  nccl.is_capturing = nccl.captured = 0;
  return double_instantiate("ncclDevKernel_AllReduce_Sum_f32_RING_LL", kernels, 0, 0);
}
