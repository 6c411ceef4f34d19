//! The calls that the callback timed, and the records that they become.

use std::ffi::CStr;
use std::ptr;

use cupti_records::{
    Api, ApiCall, CallKind, Name, ProcessId, Record, Span, StackId, SyncKind, Synchronization,
    ThreadId,
};
use cupti_sys::{CUpti_CallbackDomain as Domain, Cupti, DriverCall, DriverCallKind};
use foldhash::HashMap;

/// A call that has returned, in a compact form that is cheap to queue from the callback.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "capture", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct RawCall {
    pub start_ns: i64,
    pub end_ns: i64,
    pub thread: u32,
    /// The callback id, in the runtime's domain or else the driver's.
    pub id: u16,
    pub runtime: bool,
    pub correlation: u32,
    pub result: u32,
    pub waited: Waited,
    /// The number of its stack, or 0. It means nothing outside this process.
    #[cfg_attr(feature = "capture", serde(skip))]
    pub stack: u32,
}

impl RawCall {
    #[inline]
    pub(crate) fn span(&self) -> Span {
        // If the call was entered before tracing began, its start is zero or a stale value.
        let has_start = (self.end_ns.saturating_sub(MAX_CALL_NS)..=self.end_ns)
            .contains(&self.start_ns)
            && self.start_ns > 0;
        Span::between(if has_start { self.start_ns } else { self.end_ns }, self.end_ns)
    }
}

/// What a synchronizing call waited for. A field that does not apply is 0.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "capture", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Waited {
    pub context: u32,
    pub stream: u32,
    pub event: u64,
}

impl Waited {
    pub(crate) fn kind_of(call: DriverCallKind) -> Option<SyncKind> {
        match call {
            DriverCallKind::ContextSynchronize => Some(SyncKind::Device),
            DriverCallKind::StreamSynchronize => Some(SyncKind::Stream),
            DriverCallKind::EventSynchronize => Some(SyncKind::Event),
            DriverCallKind::StreamWait | DriverCallKind::ContextWait => Some(SyncKind::StreamWait),
            _ => None,
        }
    }
}

#[derive(Debug)]
struct Function {
    name: Name,
    kind: CallKind,
    waits: Option<SyncKind>,
}

/// Turns callback ids into names, once each.
#[derive(Debug)]
pub(crate) struct CallNames {
    /// Knows the calls that [`DriverCall`] does not list.
    cupti: Option<&'static Cupti>,
    functions: HashMap<(bool, u16), Function>,
}

impl CallNames {
    pub(crate) fn new(cupti: Option<&'static Cupti>) -> Self {
        Self { cupti, functions: HashMap::default() }
    }

    /// Adds the call's record to `out`, and then its synchronization if `derive` is set.
    pub(crate) fn convert(
        &mut self,
        process: ProcessId,
        raw: &RawCall,
        stack: Option<StackId>,
        derive: bool,
        out: &mut Vec<Record>,
    ) {
        let cupti = self.cupti;
        let key = (raw.runtime, raw.id);
        let function =
            self.functions.entry(key).or_insert_with(|| look_up(cupti, raw.runtime, raw.id.into()));
        let span = raw.span();

        let mut call =
            ApiCall::new(process, span, ThreadId(raw.thread.into()), &function.name, function.kind);
        call.api = if raw.runtime { Api::Runtime } else { Api::Driver };
        (call.correlation, call.stack) = (raw.correlation.into(), stack);
        if !raw.runtime || !RETURN_NO_STATUS.contains(&call.name.as_str()) {
            call.result = raw.result;
        }
        out.push(call.into());

        if let Some(kind) = function.waits.filter(|_| derive && raw.result == 0) {
            let mut sync = Synchronization::new(process, span, kind);
            sync.context = raw.waited.context;
            sync.stream = Some(raw.waited.stream).filter(|id| *id != 0);
            sync.event = Some(raw.waited.event).filter(|id| *id != 0);
            sync.origin.correlation = raw.correlation.into();
            out.push(sync.into());
        }
    }
}

/// A year.
const MAX_CALL_NS: i64 = 365 * 86_400 * 1_000_000_000;
const RETURN_NO_STATUS: [&str; 3] =
    ["cudaGetErrorName", "cudaGetErrorString", "cudaCreateChannelDesc"];

fn look_up(cupti: Option<&Cupti>, runtime: bool, id: u32) -> Function {
    let listed = DriverCall::from_id(id).filter(|_| !runtime);
    let asked = || {
        let domain = if runtime {
            Domain::CUPTI_CB_DOMAIN_RUNTIME_API
        } else {
            Domain::CUPTI_CB_DOMAIN_DRIVER_API
        };
        let mut name = ptr::null();
        // SAFETY: on success CUPTI sets the pointer to a static C string.
        unsafe {
            cupti?.cuptiGetCallbackName(domain, id, &mut name).ok()?;
            (!name.is_null()).then(|| CStr::from_ptr(name).to_str().ok())?
        }
    };
    let name = match listed.map(|call| call.name).or_else(asked) {
        Some(name) => Name::new(without_suffixes(name)),
        None => format!("{} call {id}", if runtime { Api::Runtime } else { Api::Driver }).into(),
    };
    Function {
        kind: CallKind::of(&name),
        name,
        waits: listed.and_then(|call| Waited::kind_of(call.kind)),
    }
}

/// Drops `_v2`, `_v7000`, `_ptsz` and `_ptds`, which mark variants of one function.
fn without_suffixes(mut name: &str) -> &str {
    let is_version =
        |it: &str| it.strip_prefix('v').is_some_and(|digits| digits.parse::<u32>().is_ok());
    while let Some((stem, suffix)) = name.rsplit_once('_')
        && (suffix == "ptsz" || suffix == "ptds" || is_version(suffix))
    {
        name = stem;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_of_a_function_share_its_name() {
        let names = ["cuMemcpyHtoD_v2_ptds", "cudaMalloc_v3020", "__cudaRegisterFunction_v3020"];
        assert_eq!(
            names.map(without_suffixes),
            ["cuMemcpyHtoD", "cudaMalloc", "__cudaRegisterFunction"]
        );
    }

    #[test]
    fn every_listed_call_is_sorted_alike_by_its_name() {
        for call in DriverCall::ALL.iter().filter(|call| !call.name.contains("Prefetch")) {
            let expected = match call.kind {
                DriverCallKind::Launch => CallKind::Launch,
                DriverCallKind::GraphLaunch => CallKind::GraphLaunch,
                DriverCallKind::Copy => CallKind::Copy,
                DriverCallKind::Set => CallKind::Set,
                DriverCallKind::Allocate | DriverCallKind::Free => CallKind::Memory,
                DriverCallKind::StreamWait
                | DriverCallKind::ContextWait
                | DriverCallKind::ValueWait => CallKind::StreamWait,
                kind if Waited::kind_of(kind).is_some() => CallKind::Sync,
                _ => CallKind::Other,
            };
            assert_eq!(CallKind::of(call.name), expected, "{}", call.name);
        }
    }
}
