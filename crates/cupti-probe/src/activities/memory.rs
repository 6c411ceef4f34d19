//! Copies, memsets, allocations and unified memory.

use anyhow::Result;
use cudarc::driver::{DevicePtrMut, result, sys};
use cupti_records::Direction::{DeviceToDevice, DeviceToHost, HostToDevice, HostToHost};
use cupti_records::MemoryKind::{Device, Pageable, Pinned};
use cupti_records::MemoryOperation::{Allocate, Free};
use cupti_records::UnifiedMemoryEvent as Event;
use cupti_safe::{Activity, Session};

use super::trace::{Trace, all, is_in};
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::Known;

const MIB: usize = 1 << 20;

/// Each copy has its direction, its kinds of memory and its size.
pub fn copies(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let stream = gpu.context.new_stream()?;
    let (mut first, mut second) =
        (stream.alloc_zeros::<u8>(4 * MIB)?, stream.alloc_zeros::<u8>(4 * MIB)?);
    // SAFETY: the host never reads it.
    let mut pinned = unsafe { gpu.context.alloc_pinned_with_flags::<u8>(4 * MIB, 0) }?;
    let host = pinned.as_mut_ptr()? as u64;
    stream.synchronize()?;
    let trace = Trace::of(gpu, check, |_| {
        stream.memcpy_htod(&[7u8; 1001], &mut first)?;
        stream.memcpy_htod(&pinned, &mut first)?;
        stream.memcpy_dtod(&first.slice(..3 * MIB), &mut second)?;
        stream.memcpy_dtoh(&second, &mut pinned)?;
        stream.clone_dtoh(&second.slice(..12_345))?;
        // SAFETY: these are the first and second mebibyte of `pinned`, which outlives the wait.
        unsafe { sys::cuMemcpyAsync(host, host + MIB as u64, MIB, stream.cu_stream()) }.result()?;
        Ok(stream.synchronize()?)
    })?;

    let expected = [
        (HostToDevice, Pageable, Device, 1001),
        (HostToDevice, Pinned, Device, 4 * MIB),
        (DeviceToDevice, Device, Device, 3 * MIB),
        (DeviceToHost, Device, Pinned, 4 * MIB),
        (DeviceToHost, Device, Pageable, 12_345),
        (HostToHost, Pinned, Pinned, MIB),
    ];
    let copies = all!(Memcpy in trace);
    check.equal("copies", expected.len(), copies.len());
    for (expected, copy) in expected.into_iter().zip(copies) {
        check.equal(
            "copy",
            expected,
            (copy.direction, copy.source, copy.destination, copy.bytes as usize),
        );
        let speed = copy.gb_per_second().unwrap_or(0.0);
        check.holds(
            "its GB/s",
            "over 0 and under 20000",
            format!("{speed:.1}"),
            speed > 0.0 && speed < 2e4,
        );
    }
    Ok(())
}

/// Each memset has its size and its value.
pub fn sets(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let stream = gpu.context.new_stream()?;
    let mut data = stream.alloc_zeros::<u8>(MIB)?;
    stream.synchronize()?;
    let trace = Trace::of(gpu, check, |_| {
        stream.memset_zeros(&mut data.slice_mut(..777))?;
        let (address, _in_use) = data.device_ptr_mut(&stream);
        // SAFETY: that many words are exactly `data`, which belongs to this stream.
        Ok(unsafe { sys::cuMemsetD32Async(address, 0xC0FFEE, MIB / 4, stream.cu_stream()) }
            .result()?)
    })?;
    let sets =
        all!(Memset in trace).into_iter().map(|set| (set.bytes as usize, set.value, set.memory));
    check.equal(
        "bytes, value and memory",
        vec![(777, 0, Device), (MIB, 0xC0FFEE, Device)],
        sets.collect(),
    );
    Ok(())
}

/// An allocation and its free have the block's address, size and kind.
pub fn allocations(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let stream = gpu.context.new_stream()?;
    let mut blocks = Vec::new();
    let trace = Trace::of(gpu, check, |session| {
        let _blocks = session.range("blocks");
        // SAFETY: each block is freed once, by the call that matches its allocation, and unused.
        unsafe {
            let plain = result::malloc_sync(3 * MIB)?;
            let pinned = result::malloc_host(2 * MIB, 0)?;
            let pooled = result::malloc_async(stream.cu_stream(), MIB)?;
            result::free_async(pooled, stream.cu_stream())?;
            result::free_host(pinned)?;
            result::free_sync(plain)?;
            blocks = vec![
                ("plain", plain, 3 * MIB, Device),
                ("pinned", pinned as u64, 2 * MIB, Pinned),
                ("pooled", pooled, MIB, Device),
            ];
        }
        Ok(())
    })?;
    // CUPTI may also report a stream-ordered free from before the session, at the same address.
    let (range, mut recorded) = (trace.range("blocks")?, all!(Allocation in trace));
    recorded.retain(|allocation| is_in(&allocation.origin, range));
    for (what, address, bytes, memory) in blocks {
        let found = recorded.iter().filter(|it| it.address == address);
        let found = found.map(|it| (it.operation, it.bytes as usize, it.memory));
        check.equal(what, vec![(Allocate, bytes, memory), (Free, bytes, memory)], found.collect());
    }
    Ok(())
}

/// Pages that go to the device and come back are counted each way, with their faults.
pub fn unified(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const BYTES: usize = 8 * MIB;
    let known = Known::load(gpu)?;
    let mut valid = false;
    let trace =
        Trace::with(Session::builder().enable(Activity::UnifiedMemory), gpu, check, |_| {
            // SAFETY: it is filled before it is read.
            let mut data = unsafe { gpu.context.alloc_unified::<f32>(BYTES / 4, true) }?;
            data.as_mut_slice()?.fill(1.0);
            known.increment(&mut data)?;
            known.stream.synchronize()?;
            valid = data.as_slice()?.iter().all(|&value| value == 2.0);
            Ok(())
        })?;

    check.equal("the data came back valid", true, valid);
    let records = all!(UnifiedMemory in trace);
    let of = |event| records.iter().filter(move |record| record.event == event);
    for (what, event) in
        [("bytes to the device", Event::HostToDevice), ("bytes to the host", Event::DeviceToHost)]
    {
        check.equal(what, BYTES as u64, of(event).map(|record| record.bytes).sum());
    }
    for (what, event) in [("GPU faults", Event::GpuFault), ("CPU faults", Event::CpuFault)] {
        check.at_least(what, 1u64, of(event).map(|record| record.faults).sum());
    }
    Ok(())
}
