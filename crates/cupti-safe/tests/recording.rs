//! What a session records, against the test double.

mod common;

use common::{all, builder, record};
use cupti_double::Gpu;
use cupti_records::*;
use cupti_safe::Activity;

#[test]
fn a_kernel_arrives_with_its_shape_its_launch_and_its_range() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |session| {
        let _step = session.build_range("step").attribute("elements", 4096).enter();
        gpu.launch("_Z4tickPi", 7, 1500);
    });
    let [kernel] = all!(records, Kernel)[..] else { panic!("{records:?}") };
    let ([call], [range]) = (&all!(records, ApiCall)[..], &all!(records, Range)[..]) else {
        panic!()
    };
    assert_eq!((kernel.name.as_str(), call.name.as_str()), ("tick(int*)", "cuLaunchKernel"));
    assert_eq!((kernel.grid, kernel.block, kernel.total_threads()), ([4, 2, 1], [256, 1, 1], 2048));
    assert_eq!((kernel.work.stream, kernel.work.span.duration_ns()), (7, 1500));
    assert_eq!(kernel.occupancy, Some(Occupancy::new(1.0, 8, Limiter::Warps)));

    let origin = &kernel.work.origin;
    assert_eq!(
        origin.launch,
        Some(Launch { time_ns: call.span.start_ns(), thread: ThreadId::current() })
    );
    assert_eq!(origin.range, Some(RangeRef { id: range.id, inferred: false }));
    assert_eq!(origin.attributes.get("elements"), Some(&Value::Int(4096)));
    assert!(summary.is_complete());
    assert_eq!(
        (records[0].kind(), records.last().unwrap().kind()),
        (Kind::Process, Kind::ProcessEnd)
    );
}

#[test]
fn devices_are_described_even_if_cuda_started_first() {
    let gpu = Gpu::take();
    gpu.init();
    let (records, _) = record(builder(), |_| {});
    let device = all!(records, Device)[1];
    assert_eq!((device.ordinal, device.name.as_str()), (1, "Double GPU"));
    assert_eq!((device.compute_capability, device.driver_version), ((9, 0), 13000));
    assert_eq!((device.uuid, device.limits.multiprocessors), (Some(DeviceUuid([0xd1; 16])), 132));
    assert_eq!(all!(records, Context)[0].null_stream, Some(7));
}

#[test]
fn copies_sets_and_allocations_keep_their_sizes() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |_| {
        gpu.allocate(0x7000, 4096);
        gpu.copy_to_device(3000, 7);
        gpu.set(96, 7);
        gpu.free(0x7000, 4096);
    });
    let (copy, set) = (all!(records, Memcpy)[0], all!(records, Memset)[0]);
    assert_eq!(
        (copy.direction, copy.bytes, copy.gb_per_second()),
        (Direction::HostToDevice, 3000, Some(3.0))
    );
    assert_eq!((copy.source, copy.destination), (MemoryKind::Pageable, MemoryKind::Device));
    assert_eq!((set.bytes, set.value, set.memory), (96, 0xab, MemoryKind::Device));
    let memory: Vec<_> =
        all!(records, Allocation).iter().map(|it| (it.operation, it.address, it.bytes)).collect();
    assert_eq!(
        memory,
        [(MemoryOperation::Allocate, 0x7000, 4096), (MemoryOperation::Free, 0x7000, 4096)]
    );
    assert_eq!(summary.unlinked(), 0);
}

#[test]
fn every_kind_of_wait_is_derived_from_its_call() {
    let gpu = Gpu::take();
    let (records, _) = record(builder(), |_| {
        gpu.sync_device();
        gpu.sync_stream(13);
        gpu.sync_event(0xe0);
        gpu.wait_event(14, 0xe0);
    });
    let syncs = all!(records, Synchronization);
    assert!(syncs.iter().all(|sync| sync.origin.launch.is_some()));
    let found: Vec<_> = syncs.iter().map(|sync| (sync.kind, sync.stream, sync.event)).collect();
    let expected = [
        (SyncKind::Device, None, None),
        (SyncKind::Stream, Some(13), None),
        (SyncKind::Event, None, Some(0xe0)),
        (SyncKind::StreamWait, Some(14), Some(0xe0)),
    ];
    assert_eq!(found, expected);
}

#[test]
fn getters_are_traced_only_on_request() {
    let gpu = Gpu::take();
    assert_eq!(record(builder(), |_| gpu.getter()).1.count(Kind::ApiCall), 0);
    let everything = builder().enable(Activity::AllDriverCalls).enable(Activity::AllRuntimeCalls);
    let (records, _) = record(everything, |_| gpu.getter());
    let calls: Vec<_> =
        all!(records, ApiCall).iter().map(|call| (call.api, call.name.as_str())).collect();
    assert_eq!(calls, [(Api::Runtime, "cudaGetDevice"), (Api::Driver, "cuCtxGetCurrent")]);
}

#[test]
fn a_graph_is_traced_by_its_nodes_or_as_a_whole() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |_| gpu.launch_graph("node", 7, 3));
    let nodes: Vec<_> =
        all!(records, Kernel).iter().map(|it| it.work.graph.unwrap().node).collect();
    assert_eq!((nodes, summary.unlinked()), (vec![1, 2, 3], 0));
    gpu.unload();
    let (_, whole) =
        record(builder().enable(Activity::WholeGraphs), |_| gpu.launch_graph("node", 7, 3));
    assert_eq!(
        (whole.count(Kind::GraphRun), whole.count(Kind::Kernel), whole.unlinked()),
        (1, 0, 0)
    );
}

#[test]
fn only_the_chosen_kinds_and_devices_are_kept() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder().activities([Activity::Kernels]).devices([1]), |_| {
        for device in [1, 0] {
            gpu.use_device(device);
            gpu.launch("k", 7, 10);
            gpu.copy_to_device(8, 7);
        }
    });
    assert_eq!(
        records.iter().filter_map(Record::work).map(|work| work.device).collect::<Vec<_>>(),
        [1]
    );
    assert_eq!((summary.count(Kind::Device), summary.count(Kind::ApiCall)), (1, 0));
}

#[test]
fn each_of_eight_threads_keeps_its_own_range() {
    let gpu = Gpu::take();
    let busy = builder().buffer_bytes(16 << 10).flush_interval(std::time::Duration::from_millis(1));
    let (records, summary) = record(busy, |session| {
        std::thread::scope(|scope| {
            for stream in 0..8u32 {
                let gpu = &gpu;
                scope.spawn(move || {
                    let _range = session.build_range("worker").attribute("stream", stream).enter();
                    (0..500).for_each(|_| gpu.launch("k", stream, 10));
                });
            }
        });
    });
    assert_eq!((summary.count(Kind::Kernel), summary.lost()), (4000, 0));
    for Kernel { work, .. } in all!(records, Kernel) {
        assert_eq!(work.origin.attributes.get("stream"), Some(&work.stream.into()));
    }
}

#[test]
fn correlation_ids_stay_distinct_and_linked_across_a_wrap() {
    let gpu = Gpu::take();
    gpu.set_correlation(u32::MAX - 1);
    let (records, summary) = record(builder(), |_| (0..4).for_each(|_| gpu.launch("k", 7, 10)));
    let ids: Vec<_> = all!(records, Kernel).iter().map(|it| it.work.origin.correlation).collect();
    assert_eq!(ids, [0xffff_fffe, 0xffff_ffff, 0x1_0000_0001, 0x1_0000_0002]);
    assert_eq!(summary.unlinked(), 0);
}

#[test]
fn a_name_that_is_not_utf8_survives_as_text() {
    let gpu = Gpu::take();
    let (records, _) = record(builder(), |_| gpu.launch(b"a\"b\n\x01\xff", 7, 10));
    assert_eq!(all!(records, Kernel)[0].name, "a\"b\n\u{1}\\xff");
}

#[test]
fn activities_read_back_from_their_names() {
    let _gpu = Gpu::take();
    for activity in Activity::NAMED.iter().map(|named| named.1).chain([Activity::Other(36)]) {
        assert_eq!(activity.to_string().parse::<Activity>().unwrap(), activity);
    }
    assert!("kernel".parse::<Activity>().unwrap_err().to_string().contains("kernels, copies"));
}

#[test]
fn a_capture_replays_as_what_the_session_recorded() {
    let (gpu, folder) = (Gpu::take(), tempfile::tempdir().unwrap());
    let path = folder.path().join("run.capture");
    let (live, _) = record(builder().capture(&path), |session| {
        let _step = session.build_range("step").attribute("rate", 0.5).attribute("n", 3).enter();
        gpu.launch(b"k\xff", 7, 10);
        gpu.copy_to_device(8, 7);
        gpu.sync_stream(7);
    });
    let replayed = Collector::new();
    pump(cupti_safe::Capture::open(&path).unwrap(), replayed.clone()).unwrap();
    let [replayed, live] = [replayed.take(), live].map(|records| {
        let mut between_the_ends = records[1..records.len() - 1].to_vec();
        between_the_ends.sort_by_key(Record::order);
        between_the_ends
    });
    assert_eq!(replayed, live);

    let refusal = builder().capture(&path).start().unwrap_err().to_string();
    assert!(refusal.contains("run.capture") && refusal.contains("exists"), "{refusal}");
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn mapping_memory_and_the_waits_of_contexts_are_traced() {
    let gpu = Gpu::take();
    let expected = [
        ("cuMemMap", CallKind::Memory),
        ("cuMemSetAccess", CallKind::Memory),
        ("cuMemUnmap", CallKind::Memory),
        ("cuCtxWaitEvent", CallKind::StreamWait),
        ("cuGreenCtxWaitEvent", CallKind::StreamWait),
        ("cuStreamBatchMemOp", CallKind::StreamWait),
        ("cuMemBatchDecompressAsync", CallKind::Other),
    ];
    let (records, _) = record(builder(), |_| {
        [551, 553, 552, 756, 750, 667, 761].into_iter().for_each(|id| gpu.call(id, 9, 0xe0));
    });
    let calls = all!(records, ApiCall);
    assert_eq!(Vec::from_iter(calls.iter().map(|it| (it.name.as_str(), it.kind))), expected);
    let syncs = all!(records, Synchronization);
    let waits = Vec::from_iter(syncs.iter().map(|it| (it.context, it.stream, it.event)));
    assert_eq!(waits, [(9, None, Some(0xe0)), (0, None, Some(0xe0))]);
}

#[test]
fn work_is_on_the_wall_clock_whichever_clock_cupti_has() {
    let (gpu, folder) = (Gpu::take(), tempfile::tempdir().unwrap());
    assert_eq!(cupti_safe::hub::Hub::get().unwrap().clock_offset_ns(), 0);
    gpu.use_monotonic_clock();
    let path = folder.path().join("run.capture");
    let (live, _) = record(builder().capture(&path), |_| {
        gpu.launch("k", 7, 1500);
        gpu.allocate(0x7000, 64);
        gpu.launch("hung", 7, cupti_double::HANG);
    });
    let (calls, work) = (all!(live, ApiCall), &all!(live, Kernel)[0].work);
    for (call, time_ns) in
        calls.iter().zip([work.span.start_ns(), all!(live, Allocation)[0].time_ns])
    {
        let around = call.span.start_ns() - 1_000_000..call.span.end_ns() + 1_000_000;
        assert!(around.contains(&time_ns), "{time_ns} is not during {call:?}");
    }
    assert_eq!((work.span.duration_ns(), all!(live, Unfinished).len()), (1500, 1));

    let replayed = Collector::new();
    pump(cupti_safe::Capture::open(&path).unwrap(), replayed.clone()).unwrap();
    assert_eq!(all!(replayed.take(), Kernel)[0].work.span, work.span);
}
