//! CUPTI's range profiler object, and the calls that [`super::RangeProfiler`] makes on it.

use std::sync::Mutex;
use std::{mem, ptr};

use cupti_sys::{CUpti_ProfilerRange, CUpti_ProfilerReplayMode, CUpti_RangeProfiler_Object};

use super::context_bound::{ContextState, leak_reachably};
use super::error::c_name;
use super::passes::Passes;
use super::{Context, Error, Gpu, RangeValues, Ranges, Schedule, call, text};
use crate::hub::Suspension;
use crate::os;

/// The devices that have a range profiler. A device's counters serve one at a time.
static CLAIMED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

pub(super) fn is_measuring_on(device: u32) -> bool {
    os::lock(&CLAIMED).contains(&device)
}

#[derive(Debug)]
struct Claim(u32);

impl Claim {
    fn new(device: u32) -> Result<Self, Error> {
        let mut claimed = os::lock(&CLAIMED);
        if claimed.contains(&device) {
            let reason = format!("another collector of this process is measuring on GPU {device}");
            return Err(Error::Profiler(reason));
        }
        claimed.push(device);
        Ok(Self(device))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        os::lock(&CLAIMED).retain(|device| *device != self.0);
    }
}

/// Its context is live whenever a method runs: `ContextBound` sees to that.
#[derive(Debug)]
pub(super) struct RangeObject {
    /// Null once it is abandoned.
    object: *mut CUpti_RangeProfiler_Object,
    schedule: Schedule,
    /// CUPTI keeps a pointer to it, and decodes into it.
    image: Vec<u8>,
    ranges: Ranges,
    max_ranges: u32,
    running: bool,
    passes: Passes,
    gpu: Gpu,
    _untraced: Suspension,
    _claim: Claim,
}

// SAFETY: the object belongs to a context rather than a thread, and is used only through `&mut`.
unsafe impl Send for RangeObject {}

impl RangeObject {
    pub fn enable(
        context: Context,
        gpu: Gpu,
        schedule: Schedule,
        ranges: Ranges,
        max_ranges: u32,
    ) -> Result<Self, Error> {
        let claim = Claim::new(gpu.ordinal())?;
        let untraced = gpu.hub.suspend_tracing().map_err(Error::in_hub)?;
        // SAFETY: the context is live.
        let enabled = unsafe {
            call!(
                gpu.cupti(),
                cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params { ctx: context.raw() })
            )
        };
        let mut profiler = Self {
            object: enabled.map_err(Error::in_setup)?.pRangeProfilerObject,
            schedule,
            image: Vec::new(),
            ranges,
            max_ranges,
            running: false,
            passes: Passes::default(),
            gpu,
            _untraced: untraced,
            _claim: claim,
        };
        profiler.configure().map_err(Error::in_setup)?;
        Ok(profiler)
    }

    fn configure(&mut self) -> Result<(), cupti_sys::Error> {
        use {CUpti_ProfilerRange as Range, CUpti_ProfilerReplayMode as Replay};
        let (range, replay, levels) = match self.ranges {
            Ranges::Pushed { levels } => (Range::CUPTI_UserRange, Replay::CUPTI_UserReplay, levels),
            Ranges::Kernels => (Range::CUPTI_AutoRange, Replay::CUPTI_KernelReplay, 1),
        };
        // SAFETY: the object and the names are live. Both images stay in place, and outlive the object.
        unsafe {
            let size = call!(
                self.gpu.cupti(),
                cuptiRangeProfilerGetCounterDataSize(
                    CUpti_RangeProfiler_GetCounterDataSize_Params {
                        pRangeProfilerObject: self.object,
                        pMetricNames: self.schedule.names(),
                        numMetrics: self.schedule.metric_count(),
                        maxNumOfRanges: self.max_ranges as usize,
                        maxNumRangeTreeNodes: self.max_ranges,
                    }
                )
            )?;
            self.image = vec![0; size.counterDataSize];
            self.clear_image()?;
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params {
                    pRangeProfilerObject: self.object,
                    configSize: self.schedule.config.len(),
                    pConfig: self.schedule.config.as_ptr(),
                    counterDataImageSize: self.image.len(),
                    pCounterDataImage: self.image.as_mut_ptr(),
                    range: range,
                    replayMode: replay,
                    maxRangesPerPass: self.max_ranges as usize,
                    numNestingLevels: levels,
                    minNestingLevel: 1,
                    targetNestingLevel: 1,
                })
            )
            .map(drop)
        }
    }

    fn clear_image(&mut self) -> Result<(), cupti_sys::Error> {
        // SAFETY: the object is live, and the image has the size that CUPTI asked for.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerCounterDataImageInitialize(
                    CUpti_RangeProfiler_CounterDataImage_Initialize_Params {
                        pRangeProfilerObject: self.object,
                        counterDataSize: self.image.len(),
                        pCounterData: self.image.as_mut_ptr(),
                    }
                )
            )
        }
        .map(drop)
    }

    pub fn start(&mut self) -> Result<(), Error> {
        if self.running {
            return Err(Error::Collection("the last pass has not ended".into()));
        }
        // SAFETY: the object is live.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params {
                    pRangeProfilerObject: self.object,
                })
            )
        }
        .map_err(Error::in_setup)?;
        self.running = true;
        Ok(())
    }

    pub fn push(&mut self, name: &str) -> Result<(), Error> {
        let (name, depth) = (range_name(name)?, self.passes.depth());
        if !matches!(self.ranges, Ranges::Pushed { levels } if self.running && depth < levels.into())
        {
            let reason = "a range needs a pass that has begun, and a nesting level of its own";
            return Err(Error::Collection(reason.into()));
        }
        self.synchronize()?;
        // SAFETY: the object and the name are live.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params {
                    pRangeProfilerObject: self.object,
                    pRangeName: name.as_ptr(),
                })
            )
        }
        .map_err(Error::in_collection)?;
        self.passes.open(name);
        Ok(())
    }

    pub fn pop(&mut self) -> Result<(), Error> {
        self.passes.close().ok_or_else(|| Error::Collection("no range is open".into()))?;
        self.synchronize()?;
        self.pop_range()
    }

    fn pop_range(&mut self) -> Result<(), Error> {
        // SAFETY: the object is live.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerPopRange(CUpti_RangeProfiler_PopRange_Params {
                    pRangeProfilerObject: self.object,
                })
            )
        }
        .map(drop)
        .map_err(Error::in_collection)
    }

    pub fn stop(&mut self) -> Result<bool, Error> {
        if !mem::take(&mut self.running) {
            return Err(Error::Collection("no pass has begun".into()));
        }
        let popped = (0..self.passes.depth()).try_for_each(|_| self.pop());
        self.passes.end_pass();
        let stopped = self.stop_pass();
        popped.and(stopped)
    }

    fn stop_pass(&mut self) -> Result<bool, Error> {
        // SAFETY: the object is live.
        let stopped = unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params {
                    pRangeProfilerObject: self.object,
                })
            )
        };
        Ok(stopped.map_err(Error::in_collection)?.isAllPassSubmitted != 0)
    }

    fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the call has no inputs.
        unsafe { self.gpu.hub.driver().cuCtxSynchronize() }.map_err(Error::in_collection)
    }

    pub fn decode(&mut self) -> Result<Vec<RangeValues>, Error> {
        let passes = mem::take(&mut self.passes);
        // SAFETY: the object is live, and so is the image that it decodes into.
        let decoded = unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params {
                    pRangeProfilerObject: self.object,
                })
            )
        };
        let dropped = decoded.map_err(Error::in_collection)?.numOfRangeDropped;
        let ranges = self.read_image();
        let ranges = self.clear_image().and(ranges).map_err(Error::in_collection)?;
        if dropped > 0 {
            let limit = self.max_ranges;
            return Err(Error::Collection(format!("there were more than {limit} ranges")));
        }
        if passes.differed() {
            return Err(Error::Collection("a range was not the same in every pass".into()));
        }
        Ok(ranges)
    }

    fn read_image(&self) -> Result<Vec<RangeValues>, cupti_sys::Error> {
        let (cupti, image) = (self.gpu.cupti(), &self.image);
        // SAFETY: CUPTI laid the image out for this schedule, and each index is below its count.
        unsafe {
            let info = call!(
                cupti,
                cuptiRangeProfilerGetCounterDataInfo(
                    CUpti_RangeProfiler_GetCounterDataInfo_Params {
                        pCounterDataImage: image.as_ptr(),
                        counterDataImageSize: image.len(),
                    }
                )
            )?;
            let read = |index| {
                let range = call!(
                    cupti,
                    cuptiRangeProfilerCounterDataGetRangeInfo(
                        CUpti_RangeProfiler_CounterData_GetRangeInfo_Params {
                            pCounterDataImage: image.as_ptr(),
                            counterDataImageSize: image.len(),
                            rangeIndex: index,
                            rangeDelimiter: c"/".as_ptr(),
                        }
                    )
                )?;
                let (path, mut values) = (text(range.rangeName), Vec::new());
                self.schedule.evaluate(image, index, &mut values)?;
                Ok(RangeValues { path, values })
            };
            (0..info.numTotalRanges).map(read).collect()
        }
    }
}

impl ContextState for RangeObject {
    fn abandon(&mut self) {
        self.object = ptr::null_mut();
        leak_reachably((mem::take(&mut self.image), mem::take(&mut self.schedule.config)));
    }
}

impl Drop for RangeObject {
    fn drop(&mut self) {
        if self.object.is_null() {
            return;
        }
        // This may run in a resource callback, where CUDA must not be called, so it waits for no work.
        if self.running {
            let _ = (0..self.passes.depth()).try_for_each(|_| self.pop_range());
            let _ = self.stop_pass();
        }
        // SAFETY: the object is live, and is not used again.
        let _ = unsafe {
            call!(
                self.gpu.cupti(),
                cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params {
                    pRangeProfilerObject: self.object,
                })
            )
        };
    }
}

pub(super) fn range_name(name: &str) -> Result<std::ffi::CString, Error> {
    if name.contains('/') {
        let reason = "`/` joins the names of nested ranges";
        return Err(Error::InvalidName { name: name.into(), reason });
    }
    c_name(name)
}
