//! Reads the GPU's clock and the trace's together, by a ping-pong with a kernel.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use cupti_nvrtc::cudarc::driver::{CudaEvent, CudaStream};
use cupti_records::now_ns;

use super::clock::Reading;
use crate::gpu::device::{Kernels, grid};
use crate::gpu::pinned::Pinned;
use crate::memory::Pages;
use crate::{Error, GpuProducer};

const ROUNDS: usize = 48;
const PHASE_STEP: Duration = Duration::from_nanos(50);
/// The round's number is the page's first word, and the answers are on other cache lines.
const TIMES_AT: usize = 256;

#[derive(Debug)]
pub(super) struct ClockReader {
    page: Arc<Pinned<Pages>>,
    /// Its own, so as not to queue behind the kernel that is being timed.
    stream: Arc<CudaStream>,
    kernels: Kernels,
    /// The end of a kernel that did not answer in time, and may still write to the page.
    late_kernel: Option<CudaEvent>,
}

impl ClockReader {
    pub(super) fn new(producer: &GpuProducer) -> Result<Self, Error> {
        let context = producer.stream().context();
        let page = Arc::new(Pinned::new(Pages::new(TIMES_AT + 8 * ROUNDS)?, context)?);
        producer.recorder_pages.lock().unwrap_or_else(PoisonError::into_inner).push(page.clone());
        let kernels = producer.kernels.clone();
        Ok(Self { page, stream: context.new_stream()?, kernels, late_kernel: None })
    }

    /// The middle of the quickest round trip. The GPU read its clock within that trip, so the
    /// error is at most half of it.
    pub(super) fn read(&mut self, timeout: Duration) -> Result<Reading, Error> {
        if self.late_kernel.as_ref().is_some_and(|end| !end.is_complete()) {
            return Err(Error::ClockUnread);
        }
        self.word(0).store(0, Relaxed);
        (0..ROUNDS).for_each(|round| self.word(TIMES_AT + 8 * round).store(0, Relaxed));
        let (page, times) = (self.page.address, self.page.address + TIMES_AT as u64);
        // SAFETY: the page has room for the answers, and stays pinned while any kernel runs.
        unsafe { self.kernels.tell_time(&self.stream, grid(1, 1), page, times, ROUNDS as u32) }?;

        let deadline = Instant::now() + timeout;
        let trips: Vec<_> = (0..ROUNDS).map_while(|round| self.ask(round, deadline)).collect();
        self.late_kernel = None;
        if trips.len() < ROUNDS {
            self.late_kernel = Some(self.stream.record_event(None)?);
        }
        // The first trip includes the launch.
        let quickest = trips.into_iter().skip(1).min_by_key(|(trip_ns, _)| *trip_ns);
        quickest.map(|(_, reading)| reading).ok_or(Error::ClockUnread)
    }

    fn ask(&self, round: usize, deadline: Instant) -> Option<(u64, Reading)> {
        // A round trip is short only if the request arrives just before the kernel polls, so each
        // round starts at a different offset.
        let start = Instant::now();
        while start.elapsed() < PHASE_STEP * round as u32 {}
        let (answer, asked_ns) = (self.word(TIMES_AT + 8 * round), now_ns());
        self.word(0).store(round as u64 + 1, Relaxed);
        loop {
            match answer.load(Relaxed) {
                0 if Instant::now() > deadline => return None,
                0 => {}
                gpu_ns => {
                    let answered_ns = now_ns();
                    let reading = Reading { gpu_ns, trace_ns: asked_ns.midpoint(answered_ns) };
                    return Some((answered_ns.abs_diff(asked_ns), reading));
                }
            }
        }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the host touches this page nowhere else.
        unsafe { self.page.owner.word(offset) }
    }
}
