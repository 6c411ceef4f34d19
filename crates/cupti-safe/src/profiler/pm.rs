//! PM sampling: a GPU's counters at fixed intervals, whichever process is using it.

use std::time::{Duration, Instant};

use cupti_sys::CUpti_PmSampling_DecodeStopReason as StopReason;
use cupti_sys::CUpti_PmSampling_TriggerMode as Trigger;
use cupti_sys::{CUpti_PmSampling_Object, CUpti_PmSampling_SetConfig_Params, CUptiResult, Version};

use super::{Error, Gpu, Schedule, call};

/// Where samples wait to be decoded.
const HARDWARE_BUFFER_BYTES: usize = 128 << 20;
/// The most samples in one decoding. Each takes about 14 KB of the image.
const MAX_IMAGE_SAMPLES: u32 = 16_384;
/// The image has room for this much more time than has passed, as the thread may be held up.
const SLACK: Duration = Duration::from_millis(40);

/// The metrics of one interval.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PmSample<'a> {
    /// When it began, on the clock of activity records.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// A value for each metric of the schedule.
    pub values: &'a [f64],
}

/// Samples one GPU from when it is made until it is stopped or dropped. It needs no context.
#[derive(Debug)]
pub struct PmSampler {
    object: *mut CUpti_PmSampling_Object,
    schedule: Schedule,
    image: Vec<u8>,
    image_samples: u32,
    /// The least time between samples.
    interval: Duration,
    decoded_at: Instant,
    clock: SampleClock,
    running: bool,
    gpu: Gpu,
}

// SAFETY: the object belongs to a device rather than a thread, and is used only through `&mut`.
unsafe impl Send for PmSampler {}

impl PmSampler {
    /// Starts sampling the metrics of a schedule that has one pass.
    pub fn start(gpu: &Gpu, schedule: Schedule, interval: Duration) -> Result<Self, Error> {
        if schedule.passes() > 1 {
            let passes = schedule.passes();
            let reason = format!("sampled metrics must fit one pass, and these take {passes}");
            return Err(Error::Profiler(reason));
        }
        // SAFETY: the device exists.
        let enabled = unsafe {
            call!(
                gpu.cupti(),
                cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params {
                    deviceIndex: gpu.ordinal() as usize,
                })
            )
        };
        let object = enabled.map_err(Error::in_setup)?.pPmSamplingObject;
        // These chips count only cycles, at up to 2 GHz. Their samples still carry true times.
        let counts_cycles = gpu.chip_name().starts_with("TU") || gpu.chip_name() == "GA100";
        let (trigger, ticks) = if counts_cycles {
            (Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL, 2 * interval.as_nanos())
        } else {
            (Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL, interval.as_nanos())
        };
        let mut sampler = Self {
            object,
            schedule,
            image: Vec::new(),
            image_samples: 0,
            interval,
            clock: SampleClock::default(),
            decoded_at: Instant::now(),
            running: false,
            gpu: gpu.clone(),
        };
        sampler.configure_and_start(trigger, ticks as u64).map_err(Error::in_setup)?;
        Ok(sampler)
    }

    fn configure_and_start(
        &mut self,
        trigger: Trigger,
        ticks: u64,
    ) -> Result<(), cupti_sys::Error> {
        let cupti = self.gpu.cupti();
        // 12.6 knows the struct only up to a field that is left at its default anyway.
        let size = if cupti.version() < Version::new(12, 8) {
            std::mem::offset_of!(CUpti_PmSampling_SetConfig_Params, hwBufferAppendMode)
        } else {
            CUpti_PmSampling_SetConfig_Params::new().structSize
        };
        // SAFETY: the object and the names are live, and the configuration outlives the object.
        unsafe {
            call!(
                cupti,
                cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params {
                    pPmSamplingObject: self.object,
                    structSize: size,
                    configSize: self.schedule.config.len(),
                    pConfig: self.schedule.config.as_ptr(),
                    hardwareBufferSize: HARDWARE_BUFFER_BYTES,
                    samplingInterval: ticks,
                    triggerMode: trigger,
                })
            )?;
            self.fit_image()?;
            call!(
                cupti,
                cuptiPmSamplingStart(CUpti_PmSampling_Start_Params {
                    pPmSamplingObject: self.object,
                })
            )?;
        }
        self.running = true;
        Ok(())
    }

    /// Sizes the counter data image for the samples that are waiting. Decoding takes all samples
    /// from the hardware and drops those that do not fit, but an image that is always large is slow
    /// to clear.
    fn fit_image(&mut self) -> Result<(), cupti_sys::Error> {
        let waiting = (self.decoded_at.elapsed() + SLACK).div_duration_f64(self.interval) + 8.0;
        let samples = ((1.5 * waiting) as u32).min(MAX_IMAGE_SAMPLES);
        let has_room = f64::from(self.image_samples) >= (1.2 * waiting).min(samples.into());
        if has_room && self.image_samples <= 4 * samples {
            return Ok(());
        }
        // SAFETY: the object and the names are live.
        let size = unsafe {
            call!(
                self.gpu.cupti(),
                cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params {
                    pPmSamplingObject: self.object,
                    pMetricNames: self.schedule.names(),
                    numMetrics: self.schedule.metric_count(),
                    maxSamples: samples,
                })
            )
        }?;
        (self.image, self.image_samples) = (vec![0; size.counterDataSize], 0);
        self.clear_image().map(|()| self.image_samples = samples)
    }

    fn clear_image(&mut self) -> Result<(), cupti_sys::Error> {
        // SAFETY: the object is live, and the image has the size that CUPTI asked for.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiPmSamplingCounterDataImageInitialize(
                    CUpti_PmSampling_CounterDataImage_Initialize_Params {
                        pPmSamplingObject: self.object,
                        counterDataSize: self.image.len(),
                        pCounterData: self.image.as_mut_ptr(),
                    }
                )
            )
        }
        .map(drop)
    }

    /// Hands `each` the samples that are waiting, and says whether that was all of them.
    ///
    /// Samples that did not fit are lost. If the hardware's buffer overflowed, no more will come:
    /// drop the sampler and start another.
    pub fn decode(&mut self, each: impl FnMut(PmSample<'_>)) -> Result<bool, Error> {
        self.fit_image().map_err(Error::in_collection)?;
        self.decoded_at = Instant::now();
        let mut params = cupti_sys::CUpti_PmSampling_DecodeData_Params::new();
        params.pPmSamplingObject = self.object;
        params.pCounterDataImage = self.image.as_mut_ptr();
        params.counterDataImageSize = self.image.len();
        // SAFETY: the object is live, and CUPTI laid the image out for it.
        let decoded = unsafe { self.gpu.cupti().cuptiPmSamplingDecodeData(&mut params) };
        // An overflow is reported as a lack of memory, and what came before it is still good.
        match decoded {
            Err(error) if error.status() != Some(CUptiResult::CUPTI_ERROR_OUT_OF_MEMORY) => {
                return Err(Error::in_collection(error));
            }
            _ => self.read_image(each).and_then(|()| self.clear_image()),
        }
        .map_err(Error::in_collection)?;
        Ok(params.decodeStopReason
            != StopReason::CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
            && params.overflow == 0)
    }

    fn read_image(&mut self, mut each: impl FnMut(PmSample<'_>)) -> Result<(), cupti_sys::Error> {
        let (cupti, image, mut values) = (self.gpu.cupti(), &self.image, Vec::new());
        let offset_ns = self.gpu.hub.clock_offset_ns();
        // SAFETY: CUPTI laid the image out for this schedule, and each index is below its count.
        unsafe {
            let info = call!(
                cupti,
                cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params {
                    pCounterDataImage: image.as_ptr(),
                    counterDataImageSize: image.len(),
                })
            )?;
            for index in 0..info.numCompletedSamples {
                let times = call!(
                    cupti,
                    cuptiPmSamplingCounterDataGetSampleInfo(
                        CUpti_PmSampling_CounterData_GetSampleInfo_Params {
                            pPmSamplingObject: self.object,
                            pCounterDataImage: image.as_ptr(),
                            counterDataImageSize: image.len(),
                            sampleIndex: index,
                        }
                    )
                )?;
                self.schedule.evaluate(image, index, &mut values)?;
                let (start, end) = (times.startTimestamp, times.endTimestamp);
                let (start_ns, end_ns) = self.clock.span(start, end, offset_ns);
                each(PmSample { start_ns, end_ns, values: &values });
            }
        }
        Ok(())
    }

    /// Stops sampling. The samples that are waiting can still be decoded.
    pub fn stop(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.running) {
            return Ok(());
        }
        // SAFETY: the object is live.
        unsafe {
            call!(
                self.gpu.cupti(),
                cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params {
                    pPmSamplingObject: self.object
                })
            )
        }
        .map(drop)
        .map_err(Error::in_collection)
    }
}

impl Drop for PmSampler {
    fn drop(&mut self) {
        let _ = self.stop();
        // SAFETY: the object is live, and is not used again.
        let _ = unsafe {
            call!(
                self.gpu.cupti(),
                cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params {
                    pPmSamplingObject: self.object,
                })
            )
        };
    }
}

/// Puts samples on the wall clock, which CUPTI does not use on WSL.
#[derive(Debug, Default)]
struct SampleClock {
    /// The end of the last sample, on CUPTI's clock and on the wall clock.
    last_end: (u64, u64),
}

impl SampleClock {
    fn span(&mut self, start: u64, end: u64, offset_ns: i64) -> (u64, u64) {
        // Zero stands for no time.
        let shift = |ns: u64| if ns == 0 { 0 } else { ns.saturating_add_signed(offset_ns) };
        let (last_end, last_end_ns) = std::mem::replace(&mut self.last_end, (end, shift(end)));
        // Each measurement of the offset differs a little, and must not open a gap between samples.
        let follows =
            start == last_end && shift(start).abs_diff(last_end_ns) < end.abs_diff(start) / 2;
        (if follows { last_end_ns } else { shift(start) }, shift(end))
    }
}
