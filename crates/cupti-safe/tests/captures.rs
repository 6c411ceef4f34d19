//! The decoder, on buffers that an H100 produced for `cupti-probe capture`.
//!
//! The expected values are those of that workload: eight steps of a heat simulation, each with one
//! upload, one `warm`, a graph of six `diffuse` kernels and one `total`, and then one `snapshot`.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use common::all;
use cupti_records::*;
use cupti_safe::CaptureReplay;

/// Runs `check` on the records of each CUPTI's capture.
fn on_each_capture(check: impl Fn(&[Record])) {
    for version in ["12.8", "13.0"] {
        let file = format!("tests/captures/h100-cupti-{version}.capture");
        let collector = Collector::new();
        let capture =
            CaptureReplay::open(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
        pump(capture, collector.clone()).unwrap();
        println!("CUPTI {version}");
        check(&collector.take());
    }
}

#[test]
fn nothing_is_lost_unlinked_or_unknown() {
    on_each_capture(|records| {
        let mut summary = Summary::new();
        records.iter().for_each(|record| summary.observe(record));
        assert!(summary.is_complete());
        assert_eq!((summary.unlinked(), summary.count(Kind::Other)), (0, 0));
    });
}

#[test]
fn each_kernel_is_in_the_range_that_launched_it() {
    on_each_capture(|records| {
        let ranges: BTreeMap<_, _> =
            all!(records, Range).iter().map(|it| (it.id, it.name.as_str())).collect();
        let mut counts = BTreeMap::new();
        for kernel in all!(records, Kernel) {
            let function = kernel.name.split('(').next().unwrap();
            *counts
                .entry((function, ranges[&kernel.work.origin.range.unwrap().id]))
                .or_insert(0) += 1;
        }
        let expected = [
            (("heat::diffuse", "diffuse"), 48),
            (("heat::snapshot", "snapshot"), 1),
            (("heat::warm", "warm"), 8),
            (("void heat::total<256>", "measure"), 8),
        ];
        assert_eq!(counts, expected.into());
    });
}

#[test]
fn graph_kernels_have_their_shape_their_node_and_their_steps_attributes() {
    on_each_capture(|records| {
        let kernels = all!(records, Kernel).into_iter().filter(|it| it.work.graph.is_some());
        let mut seen = BTreeSet::new();
        for kernel in kernels {
            assert_eq!((kernel.grid, kernel.block), ([128, 512, 1], [32, 8, 1]));
            assert_eq!(kernel.occupancy, Some(Occupancy::new(1.0, 8, Limiter::Warps)));
            let attributes = &kernel.work.origin.attributes;
            assert_eq!(attributes.get("elements"), Some(&Value::Int(4096 * 4096)));
            seen.insert((
                attributes.get("step").unwrap().to_string(),
                kernel.work.graph.unwrap().node,
            ));
        }
        assert_eq!(seen.len(), 8 * 6);
    });
}

#[test]
fn copies_have_their_direction_their_memory_and_their_size() {
    on_each_capture(|records| {
        let mut counts = BTreeMap::new();
        for copy in all!(records, Memcpy) {
            *counts
                .entry((copy.direction, copy.source, copy.destination, copy.bytes))
                .or_insert(0) += 1;
        }
        use MemoryKind::{Device, Pageable, Pinned};
        let expected = [
            ((Direction::HostToDevice, Pinned, Device, 4 << 20), 8),
            ((Direction::DeviceToHost, Device, Pageable, 4), 8),
            ((Direction::DeviceToDevice, Device, Device, 64 << 20), 1),
        ];
        assert_eq!(counts, expected.into());
    });
}

#[test]
fn the_snapshot_migrates_to_the_device_and_back() {
    on_each_capture(|records| {
        let events = all!(records, UnifiedMemory);
        let of = |kind| events.iter().filter(move |it| it.event == kind);
        assert_eq!(of(UnifiedMemoryEvent::HostToDevice).map(|it| it.bytes).sum::<u64>(), 4 << 16);
        assert!(of(UnifiedMemoryEvent::DeviceToHost).any(|it| it.source_device == Some(0)));
        assert!(of(UnifiedMemoryEvent::GpuFault).any(|it| it.faults > 0));
    });
}

#[test]
fn the_device_and_every_kind_of_synchronization_are_recorded() {
    on_each_capture(|records| {
        let device = all!(records, Device)[0];
        assert_eq!(
            (device.name.as_str(), device.compute_capability),
            ("NVIDIA H100 80GB HBM3", (9, 0))
        );
        assert_eq!(
            (device.limits.multiprocessors, device.limits.shared_bytes_per_sm),
            (132, 228 << 10)
        );
        let waits: BTreeSet<_> = all!(records, Synchronization).iter().map(|it| it.kind).collect();
        assert_eq!(
            waits,
            [SyncKind::Device, SyncKind::Stream, SyncKind::Event, SyncKind::StreamWait].into()
        );
    });
}
