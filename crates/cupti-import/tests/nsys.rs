//! What the tables of an Nsight Systems export become.
#![cfg(feature = "nsys")]

mod common;

use common::*;
use cupti_import::Remark;
use cupti_records::*;

const SESSION_NS: i64 = 1_798_169_797_979_343_322;

/// The export in the fixture, after `changes`.
fn export(changes: &str) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let database = rusqlite::Connection::open(file.path()).unwrap();
    let script = format!("BEGIN; {} {changes}; COMMIT", include_str!("fixtures/nsys.sql"));
    database.execute_batch(&script).unwrap();
    std::fs::read(file.path()).unwrap()
}

#[test]
fn work_is_linked_to_its_call_and_its_range() {
    let trace = import(export(""));
    let (kernel, step) = (all!(trace, Kernel)[0], all!(trace, Range)[1]);
    assert_eq!((&*kernel.name, kernel.mangled_name.as_deref()), ("gemm(int)", Some("_Z4gemmi")));
    assert_eq!(Some(kernel.work.span), Span::new(SESSION_NS + 2000, SESSION_NS + 4400));
    assert_eq!(kernel.work.graph, Some(GraphNode { graph: 2, node: 2 << 32 | 1 }));
    assert_eq!((kernel.total_threads(), kernel.occupancy.unwrap().fraction), (256 * 128, 1.0));
    let launch = Launch { time_ns: SESSION_NS + 1000, thread: ThreadId(1056) };
    assert_eq!(kernel.work.origin.launch, Some(launch));
    assert_eq!(kernel.work.origin.range, Some(RangeRef { id: step.id, inferred: true }));
    assert_eq!(kernel.work.origin.attributes.get("payload"), Some(&Value::Int(42)));

    let call = all!(trace, ApiCall)[0];
    assert_eq!((&*call.name, call.api), ("cudaLaunchKernel", Api::Runtime));
    let copy = all!(trace, Memcpy)[0];
    assert_eq!((copy.direction, copy.bytes), (Direction::HostToDevice, 1 << 20));
    assert_eq!((copy.source, copy.destination), (MemoryKind::Pageable, MemoryKind::Device));
    assert_eq!(all!(trace, GraphRun)[0].graph, 5);
    assert_eq!(all!(trace, Synchronization)[0].kind, SyncKind::Stream);
    assert_eq!(all!(trace, Allocation)[0].operation, MemoryOperation::Free);
}

#[test]
fn a_migration_of_unified_memory_is_no_copy() {
    let trace = import(export("UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET copyKind = 12"));
    let migration = all!(trace, UnifiedMemory)[0];
    assert_eq!((migration.event, migration.bytes), (UnifiedMemoryEvent::DeviceToHost, 1 << 20));
    assert_eq!(all!(trace, Memcpy).len(), 0);
}

#[test]
fn ranges_keep_their_domain_category_and_kind() {
    let trace = import(export(""));
    let [epoch, step, mark] = all!(trace, Range)[..] else { panic!("{trace:?}") };
    assert_eq!((epoch.closed, epoch.span.end_ns()), (false, SESSION_NS + 9000));
    assert_eq!((&*step.name, step.parent.unwrap().id), ("step", epoch.id));
    assert_eq!((step.domain.as_deref(), step.category.as_deref()), (Some("app"), Some("io")));
    assert_eq!(mark.kind, RangeKind::Mark);
}

#[test]
fn only_traced_processes_are_described_and_other_events_are_counted() {
    let trace = import(export(""));
    let [process] = all!(trace, Process)[..] else { panic!("{trace:?}") };
    assert_eq!(
        (&*process.host, process.pid, process.name.as_deref()),
        ("node-1", 999, Some("python3"))
    );
    let device = all!(trace, Device)[0];
    assert_eq!((device.ordinal, &*device.name, device.uuid.is_some()), (0, "NVIDIA H100", true));
    assert_eq!(trace.remarks, [Remark::Unmodelled(vec![("OSRT \"API\"".into(), 2)])]);
}

#[test]
fn long_tables_are_read_whole_and_reversed_times_are_unfinished() {
    let trace = import(export(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 8191)
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, demangledName)
         SELECT 9000 - i, 8999 - i + 2 * (i > 1), 281491737149440, 1 FROM n",
    ));
    assert_eq!((all!(trace, Kernel).len(), all!(trace, Unfinished).len()), (8191, 1));
}

#[test]
fn work_that_starts_at_zero_is_unfinished() {
    let trace = import(export("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 0"));
    assert_eq!((all!(trace, Kernel).len(), all!(trace, Unfinished).len()), (0, 1));
}

#[test]
fn a_database_that_is_damaged_or_something_else_is_refused() {
    let whole = export("");
    for (bytes, cause) in [
        (export("DROP TABLE StringIds"), "no export of Nsight Systems"),
        (
            export("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridX = 'wide'"),
            "KIND_KERNEL, row 1: Invalid column type Text",
        ),
        (whole[..whole.len() / 2].to_vec(), "malformed"),
        (export("ALTER TABLE StringIds RENAME TO StringTable"), "nvprof"),
        (export("ALTER TABLE StringIds RENAME TO rocpd_string"), "rocprof"),
        (
            export(
                "DROP TABLE CUPTI_ACTIVITY_KIND_MEMCPY; DROP TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
                ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL RENAME TO VULKAN_WORKLOAD",
            ),
            "its GPU events are of kinds that are not read",
        ),
    ] {
        let error = try_import(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_compressed_export_reads_like_the_plain_one() {
    let plain = export("");
    for bytes in [gzip(&plain), zstd(&plain), zip(&[("a.sqlite", &plain)])] {
        assert_eq!(import(bytes).records, import(&plain).records);
    }
}

/// A second process, with a kernel on its device 0.
const SECOND_PROCESS: &str =
    "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid)
    VALUES (2000, 3000, 0, 281491753926656)";

#[test]
fn an_old_export_finds_its_gpus_by_their_ordinal() {
    let old =
        "DROP TABLE TARGET_INFO_CUDA_DEVICE; ALTER TABLE TARGET_INFO_GPU ADD cuDevice DEFAULT 0;
        INSERT INTO TARGET_INFO_GPU (id, name, cuDevice) VALUES (0, 'NVIDIA T4', 1)";
    let trace = import(export(old));
    let [device] = all!(trace, Device)[..] else { panic!("{trace:?}") };
    assert_eq!((&*device.name, device.uuid.is_some()), ("NVIDIA H100", true));
    assert!(all!(trace, Kernel)[0].occupancy.is_some());

    // Each may have been shown another GPU.
    let trace = import(export(&format!("{old}; {SECOND_PROCESS}")));
    assert_eq!(Vec::from_iter(all!(trace, Device).iter().map(|it| it.uuid)), [None, None]);
}

#[test]
fn mig_slices_are_separate_gpus() {
    let trace = import(export(&format!(
        "{SECOND_PROCESS}; ALTER TABLE TARGET_INFO_GPU ADD smCount DEFAULT 132;
         DROP TABLE TARGET_INFO_CUDA_DEVICE;
         CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid, uuid, numMultiprocessors);
         INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES
             (3, 0, 999, 'MIG-aaaaaaaa-0405-0607-0809-0a0b0c0d0e0f', 16),
             (3, 0, 1000, 'bbbbbbbb-0405-0607-0809-0a0b0c0d0e0f', 60)"
    )));
    let mut slices = Vec::from_iter(
        all!(trace, Device).iter().map(|it| (it.uuid.unwrap().0[0], it.limits.multiprocessors)),
    );
    slices.sort();
    assert_eq!(slices, [(0xaa, 16), (0xbb, 60)]);
}

#[test]
fn the_ranges_of_emit_nvtx_are_operators_with_shapes() {
    let trace = import(export(
        "UPDATE StringIds SET value = 'aten::mm, seq = 3, op_id = 17, sizes = [[2, 3], [3, 4]]' WHERE id = 4;
         UPDATE NVTX_EVENTS SET text = 'epoch, op_id = 1' WHERE start = 100",
    ));
    let [epoch, mm, _] = all!(trace, Range)[..] else { panic!("{trace:?}") };
    assert_eq!((&*epoch.name, epoch.kind), ("epoch", RangeKind::Nested));
    assert_eq!(
        (&*mm.name, mm.kind, mm.shapes.as_deref()),
        ("aten::mm", RangeKind::Operator, Some("[[2, 3], [3, 4]]"))
    );
}

#[test]
fn page_faults_and_their_migrations_are_unified_memory() {
    let trace = import(export(
        "ALTER TABLE CUPTI_ACTIVITY_KIND_MEMCPY ADD migrationCause DEFAULT 2;
         CREATE TABLE CUDA_UM_CPU_PAGE_FAULT_EVENTS (start, globalPid, address);
         INSERT INTO CUDA_UM_CPU_PAGE_FAULT_EVENTS VALUES (100, 281491737149440, 4096);
         CREATE TABLE CUDA_UM_GPU_PAGE_FAULT_EVENTS (start, end, globalPid, deviceId, numberOfPageFaults);
         INSERT INTO CUDA_UM_GPU_PAGE_FAULT_EVENTS VALUES (2100, 2200, 281491737149440, 0, 12)",
    ));
    use UnifiedMemoryEvent::*;
    let events = Vec::from_iter(all!(trace, UnifiedMemory).iter().map(|it| (it.event, it.faults)));
    assert_eq!(events, [(CpuFault, 1), (GpuFault, 12), (HostToDevice, 0)]);
}

#[test]
fn each_nsight_warning_is_reported_once() {
    let trace = import(export(
        "CREATE TABLE DIAGNOSTIC_EVENT (timestamp, severity, text, globalPid);
         INSERT INTO DIAGNOSTIC_EVENT VALUES
             (1, 1, 'Profiling has started.', NULL),
             (2, 2, 'Not all CUDA events might have been collected.', 281491737149440),
             (3, 2, 'Not all CUDA events might have been collected.', 281491737149440),
             (4, 2, 'No CUDA events collected. Does the process use CUDA?', 281474993487872),
             (5, 2, 'CPU sampling is off.', NULL)",
    ));
    let said = ["Not all CUDA events might have been collected.", "CPU sampling is off."];
    assert_eq!(
        trace.remarks[..trace.remarks.len() - 1],
        said.map(|it| Remark::Diagnostic(it.into()))
    );
    assert_eq!(all!(trace, Loss).iter().filter(|it| it.cause == LossCause::Unverified).count(), 1);
}

#[test]
fn a_call_gets_its_own_stack_however_the_chains_are_numbered() {
    let frames = |referred_to: u32, function: &str| {
        let trace = import(export(&format!(
            "ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD callchainId DEFAULT {referred_to};
             INSERT INTO StringIds VALUES (10, '0x7f00'), (11, '/nsys/libcupti.so.12'), (12, '{function}'),
                 (13, '/cuda/libcudart.so.12'), (14, 'cudaError cudaLaunchKernel<char>(char const*, dim3)'),
                 (15, 'solve(int)'), (16, '/home/app');
             CREATE TABLE CUDA_CALLCHAINS (id, symbol, module, stackDepth);
             INSERT INTO CUDA_CALLCHAINS VALUES (1, 10, 11, 0), (1, 12, 13, 1), (1, 14, 16, 2), (1, 15, 16, 3)"
        )));
        let id = all!(trace, Kernel)[0].work.origin.stack?;
        let stack = *all!(trace, Stack).into_iter().find(|it| it.id == id).unwrap();
        let name = |id| {
            all!(trace, Frame).iter().find(|it| Some(it.id) == id).unwrap().function.to_string()
        };
        Some([name(stack.user_frame), name(Some(stack.frame))])
    };
    let expected = Some(["solve(int)", "cudaLaunchKernel"].map(String::from));
    assert_eq!(
        [frames(1, "cudaLaunchKernel"), frames(0, "cudaLaunchKernel")],
        [expected.clone(), expected]
    );
    assert_eq!(frames(1, "cudaMalloc"), None);
}

proptest::proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_damaged_export_is_read_or_refused(edits in proptest::collection::vec((0..64usize, 1..300usize, 0..=255u8), 1..6)) {
        let mut bytes = export("");
        for (page, from_end, byte) in edits {
            // A page fills from its end.
            let at = (page % (bytes.len() / 4096) + 1) * 4096 - from_end;
            bytes[at] = byte;
        }
        match try_import(bytes) {
            Ok(trace) => assert!(!all!(trace, Process).is_empty()),
            Err(error) => assert!(error.to_string().contains("a trace "), "{error}"),
        }
    }
}
