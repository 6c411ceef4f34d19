//! What a chip can measure, from CUPTI's host API, which needs no GPU.

use std::ffi::{CString, c_char};
use std::sync::{Arc, Mutex};
use std::{fmt, ptr, slice};

use cupti_sys::{CUpti_MetricType, CUpti_Profiler_Host_Object, CUpti_ProfilerType, Cupti};

use super::error::c_name;
use super::{Error, Gpu, availability, call, near, suffixes, text};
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
    /// The name under which CUPTI described it.
    known_as: CString,
}

/// What a [`Chip`] is made from. Unlike a chip, it can be cloned and shared between threads.
#[derive(Clone)]
pub struct ChipSpec {
    name: String,
    purpose: Purpose,
    availability: Option<Arc<[u8]>>,
}

impl ChipSpec {
    /// Another catalogue of the same chip.
    pub fn open(&self) -> Result<Chip, Error> {
        let cupti = Cupti::load_for_host_api().map_err(Error::in_setup)?;
        let c_name = c_name(&self.name)?;
        let availability = self.availability.as_deref().map_or(ptr::null(), <[u8]>::as_ptr);
        let _alone = lock(&SETTING_UP);
        // SAFETY: the name outlives the call. The image is null or CUPTI's own, and the chip keeps it.
        let made = unsafe {
            call!(
                cupti,
                cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params {
                    pChipName: c_name.as_ptr(),
                    pCounterAvailabilityImage: availability,
                    profilerType: match self.purpose {
                        Purpose::Replay => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                        Purpose::Sampling => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_PM_SAMPLING,
                    },
                })
            )
        };
        Ok(Chip { cupti, host: made.map_err(Error::in_setup)?.pHostObject, spec: self.clone() })
    }
}

impl fmt::Debug for ChipSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ChipSpec").field("name", &self.name).field("purpose", &self.purpose))
            .finish_non_exhaustive()
    }
}

/// The catalogue of one chip's metrics.
#[derive(Debug)]
pub struct Chip {
    pub(super) cupti: &'static Cupti,
    pub(super) host: *mut CUpti_Profiler_Host_Object,
    spec: ChipSpec,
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
        ChipSpec { name, purpose, availability: None }.open()
    }

    /// The catalogue of a GPU's chip, which may be newer than the loaded CUPTI.
    ///
    /// The driver is asked which counters the GPU has. If it does not say, this is [`Self::named`].
    pub fn of(gpu: &Gpu, purpose: Purpose) -> Result<Self, Error> {
        let with_image_for = |query| {
            let availability = Some(availability::image(gpu, query)?);
            ChipSpec { name: gpu.chip_name().into(), purpose, availability }.open().ok()
        };
        if let Some(chip) = with_image_for(purpose) {
            return Ok(chip);
        }
        // Replay's query needs a context on that GPU, and sampling's does not.
        Self::named(gpu.chip_name(), purpose).or_else(|error| match purpose {
            Purpose::Replay => with_image_for(Purpose::Sampling).ok_or(error),
            Purpose::Sampling => Err(error),
        })
    }

    /// The chip's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// What the catalogue is for.
    pub fn purpose(&self) -> Purpose {
        self.spec.purpose
    }

    /// What makes another catalogue like this one.
    pub fn spec(&self) -> &ChipSpec {
        &self.spec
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
        self.look_up(name).is_some()
    }

    /// Describes a metric. The error for one that it lacks suggests the nearest names.
    pub fn describe(&self, name: &str) -> Result<MetricInfo, Error> {
        c_name(name)?;
        self.look_up(name).ok_or_else(|| self.lacks(name))
    }

    /// The suffixes, such as `.sum`, of which a metric needs one to be collected.
    pub fn suffixes(&self, metric: &MetricInfo) -> Result<Vec<String>, Error> {
        // SAFETY: the host object and the name are live, and the call yields that many C strings.
        unsafe {
            let found = call!(
                self.cupti,
                cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params {
                    pHostObject: self.host,
                    metricType: metric.kind,
                    pMetricName: metric.known_as.as_ptr(),
                })
            )
            .map_err(Error::in_setup)?;
            Ok(texts(found.ppSubMetrics, found.numOfSubmetrics))
        }
    }

    pub(super) fn lacks(&self, name: &str) -> Error {
        Error::Metric { name: name.into(), chip: self.name().into(), near: near::names(self, name) }
    }

    pub(super) fn look_up(&self, name: &str) -> Option<MetricInfo> {
        // Before 13.0, CUPTI lists names without suffixes but answers only for names with one.
        let with_suffix = || suffixes::OF_EACH_KIND.iter().find_map(|it| self.ask(name, it));
        self.ask(name, "").or_else(|| suffixes::split(name).1.is_empty().then(with_suffix)?)
    }

    fn ask(&self, name: &str, suffix: &str) -> Option<MetricInfo> {
        let known_as = c_name(&format!("{name}{suffix}")).ok()?;
        // SAFETY: the host object and the name are live, and the outputs are C strings or null.
        unsafe {
            let found = call!(
                self.cupti,
                cuptiProfilerHostGetMetricProperties(
                    CUpti_Profiler_Host_GetMetricProperties_Params {
                        pHostObject: self.host,
                        pMetricName: known_as.as_ptr(),
                    }
                )
            )
            .ok()?;
            Some(MetricInfo {
                name: name.into(),
                description: text(found.pDescription),
                unit: text(found.pDimUnit),
                hardware_unit: text(found.pHwUnit),
                kind: found.metricType,
                known_as,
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
