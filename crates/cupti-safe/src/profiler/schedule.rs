//! A set of metrics, fitted to a chip's counters in one or more passes.

use std::ffi::{CString, c_char};

use super::error::c_name;
use super::{Chip, Error, call};

/// Says which counters to program in each pass, and turns their raw counts into metrics.
#[derive(Debug)]
pub struct Schedule {
    /// A host object of its own, since one remembers the metrics added to it, failures too.
    chip: Chip,
    _names: Vec<CString>,
    pointers: Vec<*const c_char>,
    pub(super) config: Vec<u8>,
    passes: u32,
}

// SAFETY: the pointers are into `_names`, which moves with them and never changes.
unsafe impl Send for Schedule {}

impl Schedule {
    /// Schedules `metrics`, each of which needs its suffix.
    pub fn new(chip: &Chip, metrics: &[impl AsRef<str>]) -> Result<Self, Error> {
        if metrics.is_empty() {
            return Err(Error::InvalidName { name: String::new(), reason: "no metric was named" });
        }
        let metrics = Vec::from_iter(metrics.iter().map(AsRef::as_ref));
        match Self::attempt(chip, &metrics)? {
            Some(schedule) => Ok(schedule),
            None => Err(Self::find_refused_metric(chip, &metrics)?),
        }
    }

    /// The schedule, or `None` if CUPTI refuses these metrics.
    fn attempt(chip: &Chip, metrics: &[&str]) -> Result<Option<Self>, Error> {
        let names: Vec<_> = metrics.iter().map(|name| c_name(name)).collect::<Result<_, _>>()?;
        let mut schedule = Self {
            chip: chip.spec().open()?,
            pointers: names.iter().map(|name| name.as_ptr()).collect(),
            _names: names,
            config: Vec::new(),
            passes: 0,
        };
        Ok(schedule.configure().is_ok().then_some(schedule))
    }

    /// CUPTI does not say which of `metrics` it refused, so smaller sets are tried.
    fn find_refused_metric(chip: &Chip, metrics: &[&str]) -> Result<Error, Error> {
        let is_refused = |metrics: &[&str]| Self::attempt(chip, metrics).map(|it| it.is_none());
        for &metric in metrics {
            if is_refused(&[metric])? {
                return Ok(chip.lacks(metric));
            }
        }
        let mut fitting = 1;
        while fitting + 1 < metrics.len() && !is_refused(&metrics[..=fitting])? {
            fitting += 1;
        }
        let Some(&name) = metrics.get(fitting) else { return Ok(chip.lacks(metrics[0])) };
        let mut others = &metrics[..fitting];
        for other in others {
            if is_refused(&[other, name])? {
                others = std::slice::from_ref(other);
                break;
            }
        }
        let others = others.iter().map(|&other| other.into()).collect();
        Ok(Error::Conflict { name: name.into(), chip: chip.name().into(), others })
    }

    fn configure(&mut self) -> Result<(), cupti_sys::Error> {
        let (cupti, host) = (self.chip.cupti, self.chip.host);
        // SAFETY: the host object and the names are live, and the image has the size asked for.
        unsafe {
            // Metrics that are added by separate calls never share a pass.
            call!(
                cupti,
                cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params {
                    pHostObject: host,
                    ppMetricNames: self.names(),
                    numMetrics: self.metric_count(),
                })
            )?;
            let size = call!(
                cupti,
                cuptiProfilerHostGetConfigImageSize(
                    CUpti_Profiler_Host_GetConfigImageSize_Params { pHostObject: host }
                )
            )?;
            self.config = vec![0; size.configImageSize];
            call!(
                cupti,
                cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params {
                    pHostObject: host,
                    configImageSize: self.config.len(),
                    pConfigImage: self.config.as_mut_ptr(),
                })
            )?;
            let counted = call!(
                cupti,
                cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params {
                    configImageSize: self.config.len(),
                    pConfigImage: self.config.as_mut_ptr(),
                })
            )?;
            self.passes = counted.numOfPasses as u32;
        }
        Ok(())
    }

    /// How many times the work must run to yield every metric.
    pub fn passes(&self) -> u32 {
        self.passes
    }

    pub(super) fn metric_count(&self) -> usize {
        self.pointers.len()
    }

    /// The metrics' names. CUPTI asks for a mutable list, and only reads it.
    pub(super) fn names(&self) -> *mut *const c_char {
        self.pointers.as_ptr().cast_mut()
    }

    /// Puts the metrics of one range or sample in `values`. One that was not collected is NaN.
    ///
    /// # Safety
    ///
    /// CUPTI must have laid `image` out for this schedule, and it must hold entry `index`.
    pub(super) unsafe fn evaluate(
        &self,
        image: &[u8],
        index: usize,
        values: &mut Vec<f64>,
    ) -> Result<(), cupti_sys::Error> {
        values.clear();
        values.resize(self.metric_count(), f64::NAN);
        // SAFETY: the caller vouches for the image, and there is a value for each name.
        unsafe {
            call!(
                self.chip.cupti,
                cuptiProfilerHostEvaluateToGpuValues(
                    CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                        pHostObject: self.chip.host,
                        pCounterDataImage: image.as_ptr(),
                        counterDataImageSize: image.len(),
                        rangeIndex: index,
                        ppMetricNames: self.names(),
                        numMetrics: self.metric_count(),
                        pMetricValues: values.as_mut_ptr(),
                    }
                )
            )
        }
        .map(drop)
    }
}
