//! The range profiler: exact counters for ranges of work, which is run once for each pass.

use std::cell::Cell;
use std::marker::PhantomData;

use super::context_bound::ContextBound;
use super::range_object::{RangeObject, range_name};
use super::{Error, Gpu, Schedule};

/// What the range profiler measures, and who repeats the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ranges {
    /// What lies between each push and pop. The caller repeats it for every pass and level.
    Pushed {
        /// How deep the ranges nest.
        levels: u16,
    },
    /// Each kernel. CUPTI replays it, and restores device memory between passes.
    Kernels,
}

/// The metrics of one range.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RangeValues {
    /// The names of the range and of those around it, joined by `/`; for a kernel, its number.
    pub path: String,
    /// A value for each metric of the schedule. One that has none, as the hit rate of no requests, is NaN.
    pub values: Vec<f64>,
}

/// Holds a GPU's counters for the calling thread's context, until it is dropped.
///
/// Kernel tracing is suspended meanwhile, because it adds instructions to each kernel. If the context
/// is destroyed first, the counters are released then, and every later call is an [`Error::Profiler`].
#[derive(Debug)]
pub struct RangeProfiler {
    object: ContextBound<RangeObject>,
    /// Keeps CUPTI's profiler from being deinitialised inside the callback of the context's end.
    _gpu: Gpu,
    _not_sync: PhantomData<Cell<()>>,
}

// The `Cell` is only a marker and holds nothing, so a panic cannot leave it half changed.
impl std::panic::RefUnwindSafe for RangeProfiler {}

impl Drop for RangeProfiler {
    fn drop(&mut self) {
        self.object.release();
    }
}

impl RangeProfiler {
    /// Prepares to measure up to `max_ranges` ranges between one [`decode`](Self::decode) and the next.
    pub fn enable(schedule: Schedule, ranges: Ranges, max_ranges: u32) -> Result<Self, Error> {
        let gpu = Gpu::current()?;
        let enable =
            |context| RangeObject::enable(context, gpu.clone(), schedule, ranges, max_ranges);
        Ok(Self { object: ContextBound::new(enable)?, _gpu: gpu, _not_sync: PhantomData })
    }

    /// Begins a pass.
    pub fn start(&mut self) -> Result<(), Error> {
        self.object.with(RangeObject::start)
    }

    /// Opens a range, once the work before it is done.
    pub fn push(&mut self, name: &str) -> Result<(), Error> {
        self.object.with(|object| object.push(name))
    }

    /// Closes the innermost range, once the work in it is done, on whichever stream.
    pub fn pop(&mut self) -> Result<(), Error> {
        self.object.with(RangeObject::pop)
    }

    /// Ends the pass and any open ranges, and returns whether all passes are complete.
    pub fn stop(&mut self) -> Result<bool, Error> {
        self.object.with(RangeObject::stop)
    }

    /// The ranges measured since the last call. Call it once [`stop`](Self::stop) has returned
    /// `true`.
    pub fn decode(&mut self) -> Result<Vec<RangeValues>, Error> {
        self.object.with(RangeObject::decode)
    }

    /// Checks that `name` can name a range.
    pub fn check_name(name: &str) -> Result<(), Error> {
        range_name(name).map(drop)
    }
}
