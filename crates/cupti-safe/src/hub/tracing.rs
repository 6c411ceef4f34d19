//! The hub's side of a session: which activity kinds are on, and flushing.

use std::sync::Arc;

use cupti_sys::{
    CUpti_ActivityFlag, CUpti_ActivityKind as Kind, CUpti_ActivityThreadIdType,
    CUpti_ActivityUnifiedMemoryCounterConfig, CUpti_ActivityUnifiedMemoryCounterKind as Counter,
    CUpti_ActivityUnifiedMemoryCounterScope as Scope, Cupti, DriverCallKind,
};

use super::graphs::{self, GRAPH_TRACE, NODE_KINDS, Phase, Sampler};
use super::subscriber::GraphCallbacks;
use super::{BufferSettings, Consumer, Hub, buffers, drain_calls, nccl};
use crate::{Error, GraphNodes, os};

/// These describe what the other records refer to. They stay on during a pause.
const DESCRIPTIONS: [Kind; 3] = [
    Kind::CUPTI_ACTIVITY_KIND_DEVICE,
    Kind::CUPTI_ACTIVITY_KIND_CONTEXT,
    Kind::CUPTI_ACTIVITY_KIND_STREAM,
];

/// What a session asks of CUPTI.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub kinds: Vec<Kind>,
    pub calls: Vec<DriverCallKind>,
    pub all_driver_calls: bool,
    pub all_runtime_calls: bool,
    /// `None` traces the nodes of every launch, and does not prepare graphs for a later change.
    pub graph_nodes: Option<GraphNodes>,
}

#[derive(Debug)]
pub(super) struct Tracing {
    holder: String,
    pub plan: Plan,
    pub paused: bool,
    /// Whether the stacks of new graph nodes are noted, during a pause too.
    watches_nodes: bool,
    /// The kinds that a pause turns off.
    enabled: Vec<Kind>,
    /// Turns on and off the kinds that affect graphs. `None` only while tracing is starting.
    pub sampler: Option<&'static Sampler>,
}

impl Tracing {
    pub(super) fn graph_callbacks(&self, is_running: bool) -> GraphCallbacks {
        let calls = &[
            DriverCallKind::GraphInstantiate,
            DriverCallKind::GraphLaunch,
            DriverCallKind::GraphDestroy,
        ];
        let samples = self.plan.graph_nodes.is_some_and(|share| share != GraphNodes::ALL);
        GraphCallbacks { calls, nodes: self.watches_nodes, kernel_launches: samples && is_running }
    }

    pub(super) fn enable(&mut self, cupti: &Cupti) -> Result<(), cupti_sys::Error> {
        for &kind in &self.plan.kinds {
            // Only the sampler knows when that kind can be turned on.
            if kind == GRAPH_TRACE || self.enabled.contains(&kind) {
                continue;
            }
            if kind == Kind::CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER {
                configure_unified_memory(cupti)?;
            }
            match self.sampler.filter(|_| NODE_KINDS.contains(&kind)) {
                Some(sampler) => sampler.set_kind_enabled(kind, true)?,
                // SAFETY: CUPTI checks the kind, and the buffer callbacks are registered.
                None => unsafe { cupti.cuptiActivityEnable(kind)? },
            }
            self.enabled.push(kind);
        }
        Ok(())
    }

    pub(super) fn disable(&mut self, cupti: &Cupti) {
        if let Some(sampler) = self.sampler {
            // After a failure its records come, and are still handled.
            let owned = self.enabled.extract_if(.., |kind| NODE_KINDS.contains(kind));
            owned.for_each(|kind| _ = sampler.set_kind_enabled(kind, false));
        }
        disable(cupti, self.enabled.drain(..));
    }

    pub(super) fn update_graph_sampler(&self, is_suspended: bool) {
        let phase = match (is_suspended, self.paused) {
            (true, _) => Phase::Suspended,
            (false, true) => Phase::Paused,
            (false, false) => Phase::Running,
        };
        let share = self.plan.graph_nodes.unwrap_or(GraphNodes::ALL);
        self.sampler.inspect(|sampler| sampler.set_phase_and_share(phase, share));
    }
}

fn disable(cupti: &Cupti, kinds: impl IntoIterator<Item = Kind>) {
    for kind in kinds {
        // SAFETY: CUPTI checks the kind. After a failure its records come, and are still handled.
        let _ = unsafe { cupti.cuptiActivityDisable(kind) };
    }
}

fn configure_unified_memory(cupti: &Cupti) -> Result<(), cupti_sys::Error> {
    let mut counters = [
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT,
    ]
    .map(|kind| CUpti_ActivityUnifiedMemoryCounterConfig {
        scope: Scope::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
        kind,
        deviceId: 0,
        enable: 1,
    });
    // SAFETY: the pointer and the count are those of a live array.
    unsafe {
        cupti.cuptiActivityConfigureUnifiedMemoryCounter(
            counters.as_mut_ptr(),
            counters.len() as u32,
        )
    }
}

impl Hub {
    /// Makes `consumer` the process's only tracer until [`Self::end_tracing`]. Tracing always
    /// begins paused. `stays_paused` says that the caller will not resume it at once.
    pub(crate) fn begin_tracing(
        &'static self,
        holder: &str,
        plan: Plan,
        stays_paused: bool,
        settings: BufferSettings,
        consumer: Arc<dyn Consumer>,
    ) -> Result<(), Error> {
        let mut state = self.subscribed(holder)?;
        if let Some(tracing) = &state.tracing {
            return Err(Error::Busy { holder: format!("`{}`", tracing.holder) });
        }
        let graph_nodes = plan.graph_nodes;
        state.tracing = Some(Tracing {
            holder: holder.into(),
            plan,
            paused: true,
            watches_nodes: false,
            enabled: Vec::new(),
            sampler: None,
        });
        drop(state);
        // Calls that were under way when the last session ended.
        drain_calls(drop);
        nccl::listen(Some(self));

        let begin = || {
            let system = CUpti_ActivityThreadIdType::CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
            // SAFETY: the call takes a plain value. CUPTI refuses it after an earlier session,
            // which is harmless.
            let _ = unsafe { self.cupti.cuptiSetThreadIdType(system) };
            buffers::attach(self.cupti, settings, consumer)?;
            for kind in DESCRIPTIONS {
                // SAFETY: CUPTI checks the kind, and the buffer callbacks are registered.
                unsafe { self.cupti.cuptiActivityEnableAndDump(kind)? };
            }
            // This turns on the callbacks of graphs.
            self.set_paused(true)?;
            let sampler = Some(graphs::start(self.cupti, self.driver, graph_nodes, stays_paused));
            self.change(|state| state.tracing.iter_mut().for_each(|it| it.sampler = sampler))?;
            graph_nodes.map_or(Ok(()), |share| self.set_graph_nodes(share))
        };
        begin().inspect_err(|_| self.end_tracing())
    }

    /// The graph sampler of the running session, if there is one.
    pub(crate) fn graph_sampler(&self) -> Option<&'static Sampler> {
        os::lock(&self.state).tracing.as_ref()?.sampler
    }

    /// Sets the share of graphs' launches whose nodes are traced.
    pub(crate) fn set_graph_nodes(&self, share: GraphNodes) -> Result<(), Error> {
        self.change(|state| {
            if let Some(Tracing { plan, .. }) = &mut state.tracing {
                // Without kernel records, a sampled launch would have no record at all.
                let can_sample = share == GraphNodes::ALL || plan.kinds.contains(&NODE_KINDS[0]);
                plan.graph_nodes = Some(if can_sample { share } else { GraphNodes::NONE });
            }
        })
    }

    pub(crate) fn set_paused(&self, paused: bool) -> Result<(), Error> {
        self.change(|state| state.tracing.iter_mut().for_each(|tracing| tracing.paused = paused))
    }

    /// Records the call stack that creates each graph node, until tracing ends.
    pub(crate) fn watch_nodes(&self) -> Result<(), Error> {
        self.change(|state| {
            state.tracing.iter_mut().for_each(|tracing| tracing.watches_nodes = true)
        })
    }

    /// Adds a kind to the plan of the running session.
    pub(crate) fn extend_plan(&self, kind: Kind) -> Result<(), Error> {
        let edit = |add: bool| {
            self.change(|state| {
                if let Some(Tracing { plan, .. }) = &mut state.tracing {
                    plan.kinds.retain(|planned| *planned != kind);
                    plan.kinds.extend(add.then_some(kind));
                }
            })
        };
        edit(true).inspect_err(|_| _ = edit(false))
    }

    /// Has CUPTI deliver the buffers whose work has all finished or, if `forced`, every buffer.
    /// Work that a forced flush finds unfinished is not delivered again.
    pub(crate) fn flush(&self, forced: bool) -> Result<(), cupti_sys::Error> {
        let flag = if forced { CUpti_ActivityFlag::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED.0 } else { 0 };
        // SAFETY: the buffer callbacks are registered, and no caller is inside one.
        unsafe { self.cupti.cuptiActivityFlushAll(flag) }
    }

    /// Delivers the remaining records and releases CUPTI. It does not call `cuptiFinalize`, which
    /// races with launching threads and breaks graphs when tracing starts again.
    pub(crate) fn end_tracing(&self) {
        let _ = self.set_paused(true);
        // Flush first: once the sampler stops, a graph launch would overwrite the timestamps of
        // that graph's last sample.
        let _ = self.flush(false);
        graphs::stop();
        disable(self.cupti, DESCRIPTIONS);
        if let Err(error) = self.flush(true) {
            buffers::report_failure(&error.to_string());
        }
        buffers::detach(self.cupti);
        nccl::listen(None);
        let _ = self.change(|state| state.tracing = None);
    }
}
