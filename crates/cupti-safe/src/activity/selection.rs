//! What a session records, and what that asks of CUPTI.

use std::fmt;
use std::str::FromStr;

use cupti_records::Record;
use cupti_sys::CUpti_ActivityKind as Kind;

use crate::hub::Plan;
use crate::{Error, GraphNodes};

/// Something that a session can record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// Kernels, those of graphs included.
    Kernels,
    /// Copies.
    Copies,
    /// Memsets.
    Sets,
    /// The driver calls that launch, copy, fill, allocate, map and free. Without them, GPU work has
    /// no launch time and no range.
    Calls,
    /// The driver calls that synchronize. Each one that waits for GPU work or an event also gets a
    /// synchronization record.
    Synchronizations,
    /// Allocations and frees, with their sizes.
    Allocations,
    /// Transfers and faults of unified memory.
    UnifiedMemory,
    /// CUPTI's own work, and lazy loading.
    Overhead,
    /// Each run of a graph as one record, in place of its nodes: the same as
    /// [`graph_nodes`](crate::SessionBuilder::graph_nodes) with [`GraphNodes::NONE`].
    WholeGraphs,
    /// Every driver call. Most are getters, and there are many for each kernel.
    AllDriverCalls,
    /// Every runtime call. Most are getters, and there are many for each kernel.
    AllRuntimeCalls,
    /// CUPTI's own synchronization records, in place of the ones made from calls. They slow every
    /// call of the program.
    CuptiSynchronizations,
    /// Any `CUpti_ActivityKind`, by number. One with no record type yields generic records.
    Other(u32),
}

impl Activity {
    /// What a session records by default. Together these cost little more than kernels alone.
    pub const DEFAULT: &[Self] = &[
        Self::Kernels,
        Self::Copies,
        Self::Sets,
        Self::Calls,
        Self::Synchronizations,
        Self::Allocations,
    ];

    /// Every activity that has a name, with that name as a command line spells it.
    pub const NAMED: &[(&str, Self)] = &[
        ("kernels", Self::Kernels),
        ("copies", Self::Copies),
        ("sets", Self::Sets),
        ("calls", Self::Calls),
        ("syncs", Self::Synchronizations),
        ("allocations", Self::Allocations),
        ("unified-memory", Self::UnifiedMemory),
        ("overhead", Self::Overhead),
        ("whole-graphs", Self::WholeGraphs),
        ("all-driver-calls", Self::AllDriverCalls),
        ("all-runtime-calls", Self::AllRuntimeCalls),
        ("cupti-syncs", Self::CuptiSynchronizations),
    ];
}

/// Writes its name, or the number of an [`Activity::Other`].
impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(kind) => kind.fmt(f),
            _ => f.pad(Self::NAMED.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name)),
        }
    }
}

/// Reads what `Display` writes.
impl FromStr for Activity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::NAMED.iter().find(|(name, _)| *name == text).map(|(_, it)| *it);
        named
            .or(text.parse().ok().map(Self::Other))
            .ok_or_else(|| Error::UnknownActivity(text.into()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub activities: Vec<Activity>,
    /// `None` keeps every device.
    pub devices: Option<crate::devices::DeviceFilter>,
}

impl Selection {
    pub(crate) fn has(&self, activity: Activity) -> bool {
        self.activities.contains(&activity)
    }

    /// Whether synchronization records are made from the calls that wait.
    pub(crate) fn derives_synchronizations(&self) -> bool {
        self.has(Activity::Synchronizations) && !self.has(Activity::CuptiSynchronizations)
    }

    /// What to enable in CUPTI. It leaves out unified memory, which can be enabled only once the
    /// driver is initialized.
    pub(crate) fn plan(&self, graph_nodes: Option<GraphNodes>) -> Plan {
        use cupti_sys::CallKind::*;
        const COPIES: [Kind; 2] =
            [Kind::CUPTI_ACTIVITY_KIND_MEMCPY, Kind::CUPTI_ACTIVITY_KIND_MEMCPY2];
        let (kinds, calls, all_driver_calls, all_runtime_calls) = Default::default();
        let mut plan = Plan { kinds, calls, all_driver_calls, all_runtime_calls, graph_nodes };
        for activity in &self.activities {
            match activity {
                Activity::Kernels => {
                    // CUPTI 13.0 leaks for a graph's copy and fill nodes unless those are traced too.
                    plan.kinds.extend(COPIES);
                    plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_MEMSET);
                    plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
                }
                Activity::Copies => plan.kinds.extend(COPIES),
                Activity::Sets => plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_MEMSET),
                Activity::Calls => {
                    plan.calls.extend([Launch, GraphLaunch, Copy, Set, Allocate, Free, Enqueue])
                }
                Activity::Synchronizations | Activity::CuptiSynchronizations => {
                    plan.calls.extend([
                        ContextSynchronize,
                        StreamSynchronize,
                        EventSynchronize,
                        StreamWait,
                        ContextWait,
                        ValueWait,
                    ]);
                }
                Activity::Allocations => plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_MEMORY2),
                Activity::UnifiedMemory => {}
                Activity::Overhead => plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_OVERHEAD),
                Activity::WholeGraphs => plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE),
                Activity::AllDriverCalls => plan.all_driver_calls = true,
                Activity::AllRuntimeCalls => plan.all_runtime_calls = true,
                Activity::Other(kind) => plan.kinds.push(Kind(*kind)),
            }
        }
        if self.has(Activity::CuptiSynchronizations) {
            plan.kinds.push(Kind::CUPTI_ACTIVITY_KIND_SYNCHRONIZATION);
        }
        let is_whole = plan.kinds.contains(&Kind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
        plan.graph_nodes = graph_nodes.or(is_whole.then_some(GraphNodes::NONE));
        plan
    }

    /// Whether a record that CUPTI delivered was asked for.
    #[inline]
    pub(crate) fn keeps(&self, record: &Record) -> bool {
        let kind = if let Record::Unfinished(it) = record { it.kind } else { record.kind() };
        let wanted = match kind {
            cupti_records::Kind::Memcpy => self.has(Activity::Copies),
            cupti_records::Kind::Memset => self.has(Activity::Sets),
            _ => true,
        };
        let Some(devices) = &self.devices else { return wanted };
        devices.learn(record);
        let on = |device: u32| devices.contains(device);
        wanted
            && match record {
                Record::Memcpy(copy) if copy.peers.is_some() => {
                    copy.peers.is_some_and(|peers| on(peers.source) || on(peers.destination))
                }
                Record::Device(device) => on(device.ordinal),
                Record::Allocation(allocation) => on(allocation.device),
                Record::UnifiedMemory(event) => event.device.or(event.source_device).is_none_or(on),
                Record::Unfinished(work) => work.device.is_none_or(on),
                _ => record.work().is_none_or(|work| on(work.device)),
            }
    }
}
