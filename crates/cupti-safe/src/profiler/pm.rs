//! PM sampling: a GPU's counters at fixed intervals, whichever process is using it.

use std::time::Duration;

use cupti_sys::CUpti_PmSampling_DecodeStopReason as StopReason;
use cupti_sys::CUpti_PmSampling_TriggerMode as Trigger;
use cupti_sys::{CUpti_PmSampling_Object, CUpti_PmSampling_SetConfig_Params, CUptiResult, Version};

use super::{Error, Gpu, Schedule, call};

/// Where samples wait to be decoded: some seconds' worth at the shortest useful interval.
const HARDWARE_BUFFER_BYTES: usize = 256 << 20;
/// How many samples are decoded at a time. Each takes about 14 KB of the image.
const IMAGE_SAMPLES: u32 = 1024;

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
        let mut sampler =
            Self { object, schedule, image: Vec::new(), running: false, gpu: gpu.clone() };
        sampler.configure_and_start(interval).map_err(Error::in_setup)?;
        Ok(sampler)
    }

    fn configure_and_start(&mut self, interval: Duration) -> Result<(), cupti_sys::Error> {
        let (cupti, chip) = (self.gpu.cupti(), self.gpu.chip_name());
        // These chips count only cycles, of a clock near 1 GHz. Samples still carry true times.
        let trigger = if chip.starts_with("TU") || chip == "GA100" {
            Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL
        } else {
            Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL
        };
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
                    samplingInterval: interval.as_nanos() as u64,
                    triggerMode: trigger,
                })
            )?;
            let size = call!(
                cupti,
                cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params {
                    pPmSamplingObject: self.object,
                    pMetricNames: self.schedule.names(),
                    numMetrics: self.schedule.metric_count(),
                    maxSamples: IMAGE_SAMPLES,
                })
            )?;
            self.image = vec![0; size.counterDataSize];
            self.clear_image()?;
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

    /// Hands `each` the oldest samples that are waiting, and says whether more are.
    ///
    /// Samples that the hardware had no room for show as a gap between two others.
    pub fn decode(&mut self, each: impl FnMut(PmSample<'_>)) -> Result<bool, Error> {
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
            == StopReason::CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL)
    }

    fn read_image(&self, mut each: impl FnMut(PmSample<'_>)) -> Result<(), cupti_sys::Error> {
        let (cupti, image, mut values) = (self.gpu.cupti(), &self.image, Vec::new());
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
                let (start_ns, end_ns) = (times.startTimestamp, times.endTimestamp);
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
