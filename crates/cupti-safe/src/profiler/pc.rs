//! PC sampling: which instructions warps were found at, and why they were waiting there.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use cupti_sys::CUpti_PCSamplingConfigurationAttributeType as Attribute;
use cupti_sys::{
    CUPTI_STALL_REASON_STRING_SIZE, CUpti_PCSamplingCollectionMode,
    CUpti_PCSamplingConfigurationInfo, CUpti_PCSamplingData, CUpti_PCSamplingPCData,
    CUpti_PCSamplingStallReason, CUptiResult, Cupti, Version,
};

use super::context_bound::{ContextBound, ContextState, leak_reachably};
use super::{Context, Error, call, text};

/// How many instructions a buffer has room for.
const BUFFER_PCS: usize = 4096;

/// The samples of one instruction for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PcSample<'a> {
    /// The [checksum](super::Cubin::checksum) of the module that holds the function.
    pub module: u64,
    /// The function's symbol.
    pub function: &'a CStr,
    /// The instruction's offset in the function.
    pub offset: u64,
    /// NVIDIA's name, such as `smsp__pcsamp_warps_issue_stalled_long_scoreboard`.
    pub reason: &'a str,
    /// How many samples.
    pub samples: u32,
}

/// Samples the kernels of one context, which then run one at a time.
///
/// If the context is destroyed first, sampling ends then, and every later call is an
/// [`Error::Profiler`].
#[derive(Debug)]
pub struct PcSampler {
    sampling: ContextBound<Sampling>,
    /// Each reason's index and name.
    reasons: Vec<(u32, String)>,
    /// The buffer that CUPTI fills when we ask for samples.
    read: Buffer,
}

impl Drop for PcSampler {
    fn drop(&mut self) {
        self.sampling.release();
    }
}

impl PcSampler {
    /// Starts sampling the calling thread's context.
    pub fn start() -> Result<Self, Error> {
        let sampling = ContextBound::new(Sampling::enable)?;
        let reasons = sampling.with(|it| it.configure().map_err(Error::in_setup))?;
        Ok(Self { sampling, read: Buffer::new(BUFFER_PCS, reasons.len()), reasons })
    }

    /// Hands `each` what has been sampled since the last call, and says how many samples the
    /// hardware dropped. Call it after every launch.
    pub fn drain(&mut self, mut each: impl FnMut(PcSample<'_>)) -> Result<u64, Error> {
        let mut dropped = 0;
        loop {
            self.sampling.with(|sampling| sampling.read(&mut self.read))?;
            let head = self.read.visit(&self.reasons, &mut each);
            dropped += head.droppedSamples;
            // CUPTI hands out one kernel's samples a call, and may have several kernels' waiting.
            if head.totalNumPcs == 0 {
                return Ok(dropped);
            }
        }
    }

    /// Stops sampling, and hands `each` the rest. Call it before the context is destroyed.
    pub fn finish(mut self, mut each: impl FnMut(PcSample<'_>)) -> Result<u64, Error> {
        let dropped = self.drain(&mut each)?;
        let held = self.sampling.with(|sampling| {
            sampling.disable().map_err(Error::in_collection)?;
            Ok(sampling.take_held())
        })?;
        held.visit(&self.reasons, &mut each);
        Ok(dropped)
    }
}

/// Its context is live whenever a method runs: `ContextBound` sees to that.
#[derive(Debug)]
struct Sampling {
    cupti: &'static Cupti,
    context: Context,
    /// The buffer that CUPTI fills on its own initiative, until sampling is disabled.
    held: Buffer,
    enabled: bool,
}

impl Sampling {
    fn enable(context: Context) -> Result<Self, Error> {
        let cupti = Cupti::load().map_err(Error::in_setup)?;
        // Before 12.4, CUPTI's PC sampling records had a shorter layout.
        if cupti.version() < Version::new(12, 4) {
            let found = cupti.version();
            return Err(Error::Profiler(format!("PC sampling needs CUPTI 12.4, not {found}")));
        }
        cupti.load_counter_libraries().map_err(Error::in_setup)?;
        // SAFETY: the context is live.
        unsafe {
            call!(cupti, cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams { ctx: context.raw() }))
        }
        .map_err(Error::in_setup)?;
        Ok(Self { cupti, context, held: Buffer::new(0, 0), enabled: true })
    }

    /// Returns each reason's index and name.
    fn configure(&mut self) -> Result<Vec<(u32, String)>, cupti_sys::Error> {
        let reasons = self.stall_reasons()?;
        self.held = Buffer::new(BUFFER_PCS, reasons.len());

        let [mut buffer, mut mode] = [CUpti_PCSamplingConfigurationInfo::default(); 2];
        buffer.attributeType =
            Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER;
        buffer.attributeData.samplingDataBufferData.samplingDataBuffer = self.held.head.cast();
        mode.attributeType = Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE;
        mode.attributeData.collectionModeData.collectionMode =
            CUpti_PCSamplingCollectionMode::CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED;
        let mut attributes = [buffer, mode];
        // SAFETY: the attributes outlive the call, and `held` is freed only after sampling is disabled.
        unsafe {
            call!(
                self.cupti,
                cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams {
                    ctx: self.context.raw(),
                    numAttributes: attributes.len(),
                    pPCSamplingConfigurationInfo: attributes.as_mut_ptr(),
                })
            )
        }
        .map(|_| reasons)
    }

    fn stall_reasons(&self) -> Result<Vec<(u32, String)>, cupti_sys::Error> {
        let mut count = 0;
        // SAFETY: there is an index, and a buffer of the header's size for a name, for each reason.
        unsafe {
            call!(
                self.cupti,
                cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams {
                    ctx: self.context.raw(),
                    numStallReasons: &raw mut count,
                })
            )?;
            let mut indexes = vec![0; count];
            let mut names = vec![[0 as c_char; CUPTI_STALL_REASON_STRING_SIZE as usize]; count];
            let mut pointers: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
            call!(
                self.cupti,
                cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams {
                    ctx: self.context.raw(),
                    numStallReasons: count,
                    stallReasonIndex: indexes.as_mut_ptr(),
                    stallReasons: pointers.as_mut_ptr(),
                })
            )?;
            Ok(indexes.into_iter().zip(names.iter().map(|name| text(name.as_ptr()))).collect())
        }
    }

    fn read(&mut self, into: &mut Buffer) -> Result<(), Error> {
        into.reset();
        // SAFETY: sampling is enabled, and the buffer has the room that its head says.
        let got = unsafe {
            call!(
                self.cupti,
                cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams {
                    ctx: self.context.raw(),
                    pcSamplingData: into.head.cast(),
                })
            )
        };
        got.map(drop).map_err(|error| match error.status() {
            Some(CUptiResult::CUPTI_ERROR_OUT_OF_MEMORY) => {
                Error::Collection("the hardware's buffer of PC samples is full".into())
            }
            _ => Error::in_collection(error),
        })
    }

    fn take_held(&mut self) -> Buffer {
        std::mem::replace(&mut self.held, Buffer::new(0, 0))
    }

    fn disable(&mut self) -> Result<(), cupti_sys::Error> {
        if !std::mem::take(&mut self.enabled) {
            return Ok(());
        }
        // SAFETY: sampling is enabled on this context.
        unsafe {
            call!(
                self.cupti,
                cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams { ctx: self.context.raw() })
            )
        }
        .map(drop)
    }
}

impl ContextState for Sampling {
    fn abandon(&mut self) {
        self.enabled = false;
        leak_reachably(self.take_held());
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        let _ = self.disable();
    }
}

/// CUPTI's nested buffer: a header that points to an array of instructions, each of which points to
/// an array with room for every stall reason.
#[derive(Debug)]
struct Buffer {
    /// A leaked box, since CUPTI's threads write to it.
    head: *mut CUpti_PCSamplingData,
    pcs: Vec<CUpti_PCSamplingPCData>,
    _reasons: Vec<CUpti_PCSamplingStallReason>,
}

// SAFETY: its pointers are to memory that it owns, and that is tied to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    fn new(pc_count: usize, reason_count: usize) -> Self {
        let mut reasons = vec![CUpti_PCSamplingStallReason::default(); pc_count * reason_count];
        let pcs = (0..pc_count).map(|index| CUpti_PCSamplingPCData {
            size: size_of::<CUpti_PCSamplingPCData>(),
            stallReason: reasons.as_mut_ptr().wrapping_add(index * reason_count),
            ..Default::default()
        });
        let mut buffer =
            Self { head: Box::into_raw(Box::default()), pcs: pcs.collect(), _reasons: reasons };
        buffer.reset();
        buffer
    }

    fn reset(&mut self) {
        let head = CUpti_PCSamplingData {
            size: size_of::<CUpti_PCSamplingData>(),
            collectNumPcs: self.pcs.len(),
            pPcData: self.pcs.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: the head is this buffer's own, and CUPTI is not using it.
        unsafe { ptr::write(self.head, head) };
    }

    /// Goes through what CUPTI has finished writing, and returns the head.
    fn visit(
        &self,
        reasons: &[(u32, String)],
        each: &mut impl FnMut(PcSample<'_>),
    ) -> CUpti_PCSamplingData {
        // SAFETY: the head is this buffer's own, and CUPTI has returned.
        let head = unsafe { *self.head };
        for pc in self.pcs.iter().take(head.totalNumPcs).filter(|pc| !pc.functionName.is_null()) {
            // SAFETY: the name is a C string, which is never freed because records share it. The
            // counts are within this instruction's part of `_reasons`.
            let (function, counts) = unsafe {
                let count = pc.stallReasonCount.min(reasons.len());
                (CStr::from_ptr(pc.functionName), slice::from_raw_parts(pc.stallReason, count))
            };
            for count in counts.iter().filter(|count| count.samples > 0) {
                let known = reasons.iter().find(|(id, _)| *id == count.pcSamplingStallReasonIndex);
                let reason = known.map_or("unknown", |(_, name)| name);
                let (module, offset) = (pc.cubinCrc, pc.pcOffset);
                each(PcSample { module, function, offset, reason, samples: count.samples });
            }
        }
        head
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the head came from `Box::into_raw`, and sampling is disabled by now.
        drop(unsafe { Box::from_raw(self.head) });
    }
}
