//! CUPTI allows one callback subscriber in a process. This module subscribes, enables the callbacks
//! that are needed, and names the other tool if one has subscribed first.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::{env, ptr};

use cupti_sys::{
    CUpti_CallbackDomain as Domain, CUpti_CallbackIdResource, CUpti_CallbackIdState,
    CUpti_SubscriberHandle, CUpti_SubscriberParams, CUptiResult, Cupti, Driver, DriverCall,
    DriverCallKind,
};

use super::callbacks::Route;
use super::listener::RESOURCE_EVENTS;
use super::{Interests, Plan, callbacks, nodes};
use crate::{Error, os};

/// The subscriber, until it is dropped.
#[derive(Debug)]
pub(super) struct Subscriber {
    cupti: &'static Cupti,
    handle: CUpti_SubscriberHandle,
    enabled: BTreeSet<Switch>,
}

// SAFETY: the handle is an opaque token that CUPTI accepts from any thread.
unsafe impl Send for Subscriber {}

/// More ids than any CUPTI has for the driver's calls.
const MAX_DRIVER_CALLS: u32 = 2048;

/// The callbacks that graphs need, during a pause too.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GraphCallbacks {
    pub calls: &'static [DriverCallKind],
    /// Whether to report the creation, cloning and destruction of graph nodes.
    pub nodes: bool,
    /// The launches of single kernels, which must wait while kernel records are off for a graph.
    pub kernel_launches: bool,
}

/// A callback domain, and either one callback id or `None` for the whole domain.
type Switch = (u32, Option<u32>);

impl Subscriber {
    pub(super) fn take(cupti: &'static Cupti, holder: &str) -> Result<Self, Error> {
        let mut handle = ptr::null_mut();
        let (callback, context) =
            (Some(callbacks::on_callback as _), ptr::from_ref(cupti).cast_mut().cast());
        let holder = CString::new(holder).unwrap_or_default();
        let mut previous = [0u8; 256];
        let outcome = if cupti.has("cuptiSubscribe_v2") {
            let mut params = CUpti_SubscriberParams::new();
            params.subscriberName = holder.as_ptr();
            params.oldSubscriberName = previous.as_mut_ptr().cast();
            params.oldSubscriberSize = previous.len() - 1;
            // SAFETY: the pointers outlive the call, and `context` is the `&'static Cupti` that the
            // callback expects.
            unsafe { cupti.cuptiSubscribe_v2(&mut handle, callback, context, &mut params) }
        } else {
            // SAFETY: as above.
            unsafe { cupti.cuptiSubscribe(&mut handle, callback, context) }
        };
        match outcome {
            Ok(()) => Ok(Self { cupti, handle, enabled: BTreeSet::new() }),
            Err(error)
                if error.status()
                    == Some(CUptiResult::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) =>
            {
                let previous = CStr::from_bytes_until_nul(&previous).unwrap_or_default();
                Err(Error::Busy { holder: describe_holder(&previous.to_string_lossy()) })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Enables exactly the callbacks that the plan, graphs and the listeners need. There is no plan
    /// during a pause.
    pub(super) fn select<'a>(
        &mut self,
        plan: Option<&Plan>,
        graphs: GraphCallbacks,
        listeners: impl Iterator<Item = &'a Interests> + Clone,
    ) -> Result<(), Error> {
        let (driver, runtime) =
            (Domain::CUPTI_CB_DOMAIN_DRIVER_API.0, Domain::CUPTI_CB_DOMAIN_RUNTIME_API.0);
        let fatal = CUpti_CallbackIdState::CUPTI_CBID_STATE_FATAL_ERROR.0;
        let mut wanted = BTreeSet::from([(Domain::CUPTI_CB_DOMAIN_STATE.0, Some(fatal))]);
        let all_driver_calls = plan.is_some_and(|plan| plan.all_driver_calls);
        callbacks::trace_unlisted_calls(all_driver_calls);
        wanted.extend(all_driver_calls.then_some((driver, None)));
        wanted.extend(plan.is_some_and(|plan| plan.all_runtime_calls).then_some((runtime, None)));
        for call in DriverCall::ALL {
            let traced =
                all_driver_calls || plan.is_some_and(|plan| plan.calls.contains(&call.kind));
            let has_listener =
                listeners.clone().any(|interests| interests.calls.contains(&call.kind));
            let graph = graphs.calls.contains(&call.kind);
            let takes_mode_lock = graphs.kernel_launches && call.kind == DriverCallKind::Launch;
            callbacks::route(
                call,
                Route { traced, has_listener, graph, takes_mode_lock, paused: plan.is_none() },
            );
            wanted.extend(
                (traced || has_listener || graph || takes_mode_lock)
                    .then_some((driver, Some(call.id))),
            );
        }
        let resource =
            |event: CUpti_CallbackIdResource| (Domain::CUPTI_CB_DOMAIN_RESOURCE.0, Some(event.0));
        if listeners.clone().any(|interests| interests.resources) {
            wanted.extend(RESOURCE_EVENTS.map(resource));
        }
        if graphs.nodes {
            wanted.extend(nodes::EVENTS.map(resource));
        }

        for &(domain, id) in self.enabled.clone().difference(&wanted) {
            if (domain, id) == (driver, None) {
                // Disabling the whole domain would also disable the graph callbacks for a moment,
                // and a launch could be missed.
                let ids = (1..MAX_DRIVER_CALLS).map(|id| (driver, Some(id)));
                ids.filter(|it| !wanted.contains(it)).try_for_each(|it| self.set(it, false))?;
            } else {
                self.set((domain, id), false)?;
            }
            self.enabled.remove(&(domain, id));
        }
        for switch in wanted {
            if !self.enabled.contains(&switch) {
                self.set(switch, true)?;
                self.enabled.insert(switch);
            }
        }
        Ok(())
    }

    fn set(&self, (domain, id): Switch, on: bool) -> Result<(), cupti_sys::Error> {
        let (on, domain) = (u32::from(on), Domain(domain));
        // SAFETY: the handle is live, and CUPTI checks the numbers.
        let outcome = unsafe {
            match id {
                Some(id) => self.cupti.cuptiEnableCallback(on, self.handle, domain, id),
                None => self.cupti.cuptiEnableDomain(on, self.handle, domain),
            }
        };
        match outcome {
            // A CUPTI refuses the ids of calls that are newer than it, and those never happen.
            Err(error) if error.status() == Some(CUptiResult::CUPTI_ERROR_INVALID_PARAMETER) => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { self.cupti.cuptiUnsubscribe(self.handle) };
    }
}

/// The library that the driver will load into this process, unless this code is that library.
fn injected_tool() -> Option<PathBuf> {
    let tool = PathBuf::from(env::var_os("CUDA_INJECTION64_PATH").filter(|path| !path.is_empty())?);
    let is_us = os::own_file().is_some_and(|own| {
        own.file_name() == tool.file_name() || own.canonicalize().ok() == tool.canonicalize().ok()
    });
    (!is_us).then_some(tool)
}

/// The driver starts an injected tool in `cuInit`. Whoever ran the program under that tool asked for
/// its trace, so it gets the subscriber even if the program starts a session first.
pub(super) fn let_injected_tool_go_first(driver: &Driver) {
    if injected_tool().is_some() {
        // SAFETY: `cuInit` may be called any number of times. A failure shows in the calls that follow.
        let _ = unsafe { driver.cuInit(0) };
    }
}

/// Names the tool that holds CUPTI. From 13.0 on, CUPTI reports the name that the tool gave it, if
/// any. Otherwise this guesses.
fn describe_holder(reported: &str) -> String {
    let reported = reported.trim_start_matches("CUPTI for ").trim_start_matches("<not provided>");
    match injected_tool() {
        Some(tool) if tool.to_string_lossy().contains("cupti_inject") => "`cuscope record`".into(),
        Some(tool) => format!("the injected tool {}", tool.display()),
        None if !reported.is_empty() => format!("`{reported}`"),
        None => "another profiler (such as torch.profiler or Nsight Systems)".into(),
    }
}
