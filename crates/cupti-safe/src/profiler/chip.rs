//! What a chip can measure, from CUPTI's host API, which needs no GPU.

use std::ffi::{CString, c_char};
use std::slice;
use std::sync::Mutex;

use cupti_sys::{CUpti_MetricType, CUpti_Profiler_Host_Object, CUpti_ProfilerType, Cupti};

use super::error::c_name;
use super::{Error, call, near, text};
use crate::os::lock;

/// CUPTI's host API sets itself up on first use, and fails or crashes if two threads do that at once.
static SETTING_UP: Mutex<()> = Mutex::new(());

/// How metrics will be collected. Sampling offers fewer of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// By the range profiler, in as many passes as it takes.
    Replay,
    /// By PM sampling, in one pass.
    Sampling,
}

/// A metric, as NVIDIA describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetricInfo {
    /// Its name, with or without a suffix such as `.sum`.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// The unit of its values, such as `byte`.
    pub unit: String,
    /// The part of the chip that counts it, such as `dram`.
    pub hardware_unit: String,
    kind: CUpti_MetricType,
}

/// The catalogue of one chip's metrics.
#[derive(Debug)]
pub struct Chip {
    pub(super) cupti: &'static Cupti,
    pub(super) host: *mut CUpti_Profiler_Host_Object,
    name: String,
    purpose: Purpose,
}

// SAFETY: the host object is plain memory that is tied to no thread, and `Chip` is not `Sync`.
unsafe impl Send for Chip {}

impl Chip {
    /// The names of the chips that the loaded CUPTI knows.
    pub fn names() -> Result<Vec<String>, Error> {
        let cupti = Cupti::load_for_host_api().map_err(Error::in_setup)?;
        cupti.load_counter_libraries().map_err(Error::in_setup)?;
        let _alone = lock(&SETTING_UP);
        // SAFETY: the call has no inputs.
        let found = unsafe {
            call!(
                cupti,
                cuptiProfilerHostGetSupportedChips(CUpti_Profiler_Host_GetSupportedChips_Params {})
            )
        };
        match found {
            // SAFETY: it yields that many C strings.
            Ok(found) => Ok(unsafe { texts(found.ppChipNames, found.numChips) }),
            Err(error) if cupti.api_version() == 0 && error.status().is_some() => {
                Err(Error::Profiler(format!(
                    "{} lists no chips without a driver ({error}); CUPTI 12.6 to 13.0 do",
                    cupti.path().display()
                )))
            }
            Err(error) => Err(Error::in_setup(error)),
        }
    }

    /// The catalogue of the chip with this name, such as `GH100`, in either case.
    pub fn named(name: &str, purpose: Purpose) -> Result<Self, Error> {
        let (name, known) = (name.to_ascii_uppercase(), Self::names()?);
        if !known.contains(&name) {
            let known = known.join(", ");
            return Err(Error::Profiler(format!("CUPTI knows no chip {name:?}, only {known}")));
        }
        let cupti = Cupti::load_for_host_api().map_err(Error::in_setup)?;
        let c_name = c_name(&name)?;
        let _alone = lock(&SETTING_UP);
        // SAFETY: the name outlives the call.
        let made = unsafe {
            call!(
                cupti,
                cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params {
                    pChipName: c_name.as_ptr(),
                    profilerType: match purpose {
                        Purpose::Replay => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                        Purpose::Sampling => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_PM_SAMPLING,
                    },
                })
            )
        };
        Ok(Self { cupti, host: made.map_err(Error::in_setup)?.pHostObject, name, purpose })
    }

    /// The chip's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the catalogue is for.
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// The names of all its metrics, without suffixes, in order.
    pub fn metrics(&self) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for kind in 0..CUpti_MetricType::CUPTI_METRIC_TYPE__COUNT.0 {
            // SAFETY: the host object is live, and the call yields that many C strings.
            names.extend(unsafe {
                let found = call!(
                    self.cupti,
                    cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params {
                        pHostObject: self.host,
                        metricType: CUpti_MetricType(kind),
                    })
                )
                .map_err(Error::in_setup)?;
                texts(found.ppMetricNames, found.numMetrics)
            });
        }
        names.sort();
        Ok(names)
    }

    /// Whether it has a metric of this name, with or without a suffix.
    pub fn has(&self, name: &str) -> bool {
        c_name(name).is_ok_and(|name| self.look_up(&name).is_some())
    }

    /// Describes a metric. The error for one that it lacks suggests the nearest names.
    pub fn describe(&self, name: &str) -> Result<MetricInfo, Error> {
        self.look_up(&c_name(name)?).ok_or_else(|| self.lacks(name))
    }

    /// The suffixes, such as `.sum`, of which a metric needs one to be collected.
    pub fn suffixes(&self, metric: &MetricInfo) -> Result<Vec<String>, Error> {
        let name = c_name(&metric.name)?;
        // SAFETY: the host object and the name are live, and the call yields that many C strings.
        unsafe {
            let found = call!(
                self.cupti,
                cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params {
                    pHostObject: self.host,
                    metricType: metric.kind,
                    pMetricName: name.as_ptr(),
                })
            )
            .map_err(Error::in_setup)?;
            Ok(texts(found.ppSubMetrics, found.numOfSubmetrics))
        }
    }

    pub(super) fn lacks(&self, name: &str) -> Error {
        Error::Metric { name: name.into(), chip: self.name.clone(), near: near::names(self, name) }
    }

    pub(super) fn look_up(&self, name: &CString) -> Option<MetricInfo> {
        // SAFETY: the host object and the name are live, and the outputs are C strings or null.
        unsafe {
            let found = call!(
                self.cupti,
                cuptiProfilerHostGetMetricProperties(
                    CUpti_Profiler_Host_GetMetricProperties_Params {
                        pHostObject: self.host,
                        pMetricName: name.as_ptr(),
                    }
                )
            )
            .ok()?;
            Some(MetricInfo {
                name: name.to_string_lossy().into_owned(),
                description: text(found.pDescription),
                unit: text(found.pDimUnit),
                hardware_unit: text(found.pHwUnit),
                kind: found.metricType,
            })
        }
    }
}

impl Drop for Chip {
    fn drop(&mut self) {
        // SAFETY: the host object is live, and is not used again.
        let _ = unsafe {
            call!(
                self.cupti,
                cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params {
                    pHostObject: self.host,
                })
            )
        };
    }
}

/// # Safety
///
/// `list` must be null, or point at `count` C strings.
unsafe fn texts(list: *const *const c_char, count: usize) -> Vec<String> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller vouches for the list and its items.
    unsafe { slice::from_raw_parts(list, count).iter().map(|&item| text(item)).collect() }
}
