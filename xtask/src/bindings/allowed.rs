//! What is taken from the headers, as patterns that must match a whole name.

pub const HEADERS: &[&str] = &[
    "cupti.h",
    "cupti_pcsampling.h",
    "cupti_pmsampling.h",
    "cupti_profiler_host.h",
    "cupti_profiler_target.h",
    "cupti_range_profiler.h",
    "cupti_target.h",
];

pub const CUPTI_FUNCTIONS: &[&str] = &[
    "cuptiActivity(Enable|Disable)(Context)?",
    "cuptiActivity(Get|Set)Attribute",
    "cuptiActivity(Push|Pop)ExternalCorrelationId",
    "cuptiActivityConfigureUnifiedMemoryCounter",
    "cuptiActivityEnable(AndDump|DriverApi|RuntimeApi|AllSyncRecords|LatencyTimestamps)",
    "cuptiActivityFlush(All|Period)",
    "cuptiActivityGet(NextRecord|NumDroppedRecords)",
    "cuptiActivityRegisterCallbacks",
    "cuptiDeviceGetChipName",
    "cuptiEnable(Callback|Domain|AllDomains)",
    "cuptiFinalize",
    "cuptiGet(Context|Device|Stream|Graph|GraphExec|GraphNode)Id(Ex)?",
    "cuptiGet(CallbackName|CubinCrc|LastError|ResultString|Timestamp|Version)",
    "cuptiGetSassToSourceCorrelation",
    "cuptiPCSampling.*",
    "cuptiPmSampling.*",
    "cuptiProfiler(Initialize|DeInitialize|GetCounterAvailability)",
    "cuptiProfilerHost.*",
    "cuptiRangeProfiler.*",
    "cuptiSetThreadIdType",
    "cuptiSubscribe(_v2)?",
    "cuptiUnsubscribe",
];

pub const DRIVER_FUNCTIONS: &[&str] = &[
    "cuCtx(GetCurrent|GetDevice|GetId|SetCurrent|Synchronize)",
    "cuDeviceGet(Attribute|Count|Name|Uuid_v2)?",
    "cuDevicePrimaryCtx(GetState|Release_v2|Retain)",
    "cuDriverGetVersion",
    "cuGetErrorName",
    "cuGraph(Create|Destroy|ExecDestroy|InstantiateWithFlags|Launch)",
    "cuInit",
    "cuStream(GetCtx|IsCapturing)",
    "cuThreadExchangeStreamCaptureMode",
];

/// Types that no function names: records in buffers, and what callbacks point at.
pub const TYPES: &[&str] = &[
    "CUpti_Activity(API|Context|Context3|Device4|Device5|GraphTrace|GraphTrace2|Stream)",
    "CUpti_Activity(Kernel9|Kernel10|Memcpy5|Memcpy6|MemcpyPtoP4|Memset4|Memory3|Memory4)",
    "CUpti_Activity(Flag|MemcpyKind|MemoryKind|StreamFlag)",
    "CUpti_Activity(Overhead|Overhead3|Synchronization|Synchronization2)",
    "CUpti_ActivityUnifiedMemory(Counter2|Counter3|AccessType|MigrationCause)",
    "CUpti_(Callback|Resource|ModuleResource|Graph|State)Data",
    "CUpti_CallbackId(Resource|State|Sync)",
    "CUpti_driver_api_trace_cbid",
    "cu(StreamSynchronize|EventSynchronize|StreamWaitEvent|CtxSynchronize_v2)(_ptsz)?_params",
    "cu(Green)?CtxWaitEvent_params",
    "cuGraphInstantiateWith(Flags|Params)_params",
    "cuGraphLaunch_params",
    "CUgraphInstantiate_flags",
    "cuLaunch(Kernel|KernelEx|CooperativeKernel)_params",
    "CUpti_PCSamplingData",
];

pub const CONSTANTS: &[&str] = &[
    "CUPTI_API_VERSION",
    "CUPTI_(CORRELATION|GRID)_ID_UNKNOWN",
    "CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN",
    "CUPTI_STALL_REASON_STRING_SIZE",
    "CUPTI_SUBSCRIBER_NAME_MAX_LEN",
    "CUPTI_TIMESTAMP_UNKNOWN",
];

/// The driver calls worth tracing, by kind. Each pattern also takes the `_v2`, `_ptsz` and `_ptds`
/// variants, and the first that matches wins.
pub const DRIVER_CALLS: &[(&str, &str)] = &[
    ("Launch", "cuLaunch(Grid|GridAsync|Kernel|KernelEx|CooperativeKernel(MultiDevice)?)?"),
    ("GraphLaunch", "cuGraphLaunch"),
    ("Copy", "cuMemcpy[0-9A-Za-z]*|cuMem(DiscardAnd)?Prefetch(Batch)?Async"),
    ("Set", "cuMemset[0-9A-Za-z]*"),
    ("ContextSynchronize", "cuCtxSynchronize"),
    ("StreamSynchronize", "cuStreamSynchronize"),
    ("EventSynchronize", "cuEventSynchronize"),
    ("StreamWait", "cuStreamWaitEvent"),
    ("Allocate", "cuMemAlloc[A-Za-z]*|cuMemHostAlloc|cuMemCreate|cu(Mipmapped)?Array(3D)?Create"),
    ("Allocate", "cuMem(AddressReserve|Map|MapArrayAsync|SetAccess|HostRegister)"),
    ("Allocate", "cuMemPool(Create|SetAccess)|cuMulticast(Create|BindMem|BindAddr)"),
    ("Allocate", "cuMemImportFromShareableHandle|cuIpcOpenMemHandle"),
    ("Free", "cuMemFree(Host|Async)?|cuMemRelease|cu(Mipmapped)?ArrayDestroy"),
    ("Free", "cuMem(AddressFree|Unmap|HostUnregister)|cuMemPool(Destroy|TrimTo)"),
    ("Free", "cuDeviceGraphMemTrim|cuMulticastUnbind|cuIpcCloseMemHandle"),
    ("ProfilerStart", "cuProfilerStart"),
    ("ProfilerStop", "cuProfilerStop"),
    ("ContextWait", "cu(Green)?CtxWaitEvent"),
    ("ValueWait", "cuStream(WaitValue(32|64)|BatchMemOp)|cuWaitExternalSemaphoresAsync"),
    ("Enqueue", "cuStreamWriteValue(32|64)|cuGraphUpload"),
    ("Enqueue", "cuMem(BatchDecompress|DiscardBatch)Async|cuSignalExternalSemaphoresAsync"),
    ("GraphInstantiate", "cuGraphInstantiate(WithFlags|WithParams)?"),
    ("GraphDestroy", "cuGraphExecDestroy"),
];
