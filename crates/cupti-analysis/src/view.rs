//! The list of views, and what each needs from a trace.

use std::fmt;

use cupti_records::{Kind, Kinds, Needs};

use crate::host::SLOW_CALL_NS;
use crate::{Report, Table};

/// Declares [`View`] and [`Report::table`] from one list. A view's name is its field's.
macro_rules! views {
    ($($variant:ident $field:ident $title:literal $description:literal,)+) => {
        /// One table of a [`Report`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum View { $(#[doc = $description] $variant,)+ }

        impl View {
            /// Every view.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// Its name on the command line.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($field),)+ }
            }

            /// Its heading.
            pub const fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)+ }
            }

            /// What it shows, in a line.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => $description,)+ }
            }
        }

        impl Report {
            /// The rows of `view` in generic form.
            pub fn table(&self, view: View) -> Table {
                let mut table = match view {
                    $(View::$variant => Table::of(view.name(), $title, &self.$field),)+
                };
                // A short path has to differ from every path in the trace, not just from those in
                // the table.
                table.paths.extend(&self.paths);
                table
            }
        }
    };
}

views! {
    Findings findings "Findings" "What wastes GPU time, with evidence and a next step",
    Kernels kernels "Kernels" "Time and duration statistics of each kernel",
    Utilization utilization "Utilization" "Busy, idle, compute and communication time of each rank and device",
    Idle idle "Idle time" "Gaps on the GPU, by cause, line and the range open at the time",
    Blocked blocked "Host blocked" "Host time blocked in CUDA, by call, copy, range and line",
    Copies copies "Copies and sets" "Copies, sets and migrations, by direction and kind of memory",
    Calls calls "API calls" "Calls into CUDA, by function",
    Delays delays "Launch delays" "The time from each kernel's launch to its start",
    Occupancy occupancy "Occupancy" "Launch shapes, theoretical occupancy and its limiter",
    Memory memory "Memory" "Memory in use over time",
    Ranges ranges "Ranges" "Own and total GPU time of each named range",
    Operators operators "Operators" "Own and total GPU time of each framework operator",
    Shapes shapes "Operators by shape" "The same for each operator and its input shapes",
    Steps steps "Steps" "The time of each step, marked by a range or inferred",
    Collectives collectives "Collectives" "Collectives matched across ranks: size, speed and who was late",
    Stragglers stragglers "Stragglers" "How often and how long each rank was late",
    Efficiency efficiency "Efficiency" "How close each kernel runs to the limits of its GPU, from sampled counters",
    Counters counters "Counters" "Hardware counters measured by replay",
    Stalls stalls "Stalls" "Stall reasons by kernel, instruction and source line",
    Losses losses "Losses" "Records that are missing, by cause",
    Unfinished unfinished "Unfinished work" "Work that never finished, and where a killed or running process's threads were",
    Lines lines "Lines" "GPU time and idle time of each line of the program's own code",
    Functions functions "Functions" "Own and total GPU time of each function, libraries' too",
    Gaps gaps "Gaps" "The longest idle gaps, each with the line that the host was at",
    Classes classes "Classes" "Kernel time by kind of work: matmul, attention, elementwise and so on",
    Hang hang "Hang" "The ranks of a hung job: who waits, who is absent, and at which lines",
    Health health "GPU health" "Clocks, throttling, power, energy, temperature and Xid errors of each GPU",
}

impl View {
    /// The views of the default report.
    pub const DEFAULT: &'static [Self] = &[
        Self::Findings,
        Self::Utilization,
        Self::Steps,
        Self::Kernels,
        Self::Losses,
        Self::Unfinished,
        Self::Lines,
    ];

    /// The view with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|view| view.name() == name)
    }

    /// The other views that this view is computed from.
    const fn sources(self) -> &'static [Self] {
        match self {
            Self::Findings => &[
                Self::Idle,
                Self::Blocked,
                Self::Copies,
                Self::Occupancy,
                Self::Steps,
                Self::Stragglers,
                Self::Hang,
            ],
            Self::Blocked | Self::Lines | Self::Functions | Self::Gaps => &[Self::Idle],
            Self::Copies => &[Self::Blocked, Self::Idle],
            Self::Collectives => &[Self::Stragglers],
            _ => &[],
        }
    }

    /// The kinds of record that this view needs, besides the times and names of GPU work.
    const fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Idle => &[Kind::ApiCall, Kind::Range, Kind::Overhead, Kind::HostSample],
            Self::Utilization => &[Kind::Overhead],
            Self::Stragglers => &[Kind::CollectiveCall],
            Self::Hang => &[
                Kind::CollectiveCall,
                Kind::ApiCall,
                Kind::Range,
                Kind::Overhead,
                Kind::HostSample,
            ],
            Self::Copies => &[Kind::UnifiedMemory],
            Self::Calls => &[Kind::ApiCall],
            Self::Memory => &[Kind::Allocation],
            Self::Ranges | Self::Operators | Self::Shapes | Self::Steps => &[Kind::Range],
            Self::Unfinished => &[Kind::Range, Kind::HostSample],
            Self::Efficiency => &[Kind::CounterSample, Kind::Metric, Kind::Overhead],
            Self::Counters => &[Kind::CounterValue, Kind::Metric],
            Self::Stalls => &[Kind::StallSample],
            _ => &[],
        }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of views: those that were asked for, and those that they are computed from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Views(u32);

impl Views {
    pub fn with_sources(views: &[View]) -> Self {
        let all = views.iter().flat_map(|view| view.sources().iter().chain([view]));
        Self(all.fold(0, |bits, view| bits | 1 << *view as u32))
    }

    pub fn without(self, view: View) -> Self {
        Self(self.0 & !(1 << view as u32))
    }

    #[inline]
    pub fn has(self, view: View) -> bool {
        self.0 >> view as u32 & 1 != 0
    }

    #[inline]
    pub fn has_any(self, views: &[View]) -> bool {
        views.iter().any(|view| self.has(*view))
    }

    pub fn are_all(self) -> bool {
        // Efficiency may be fitted outside the pass.
        View::ALL.iter().all(|view| self.has(*view) || *view == View::Efficiency)
    }

    pub fn needs(self) -> Needs {
        let mut needs = Needs::only(Kinds::GPU_WORK);
        for view in View::ALL.iter().filter(|view| self.has(**view)) {
            needs.kinds = needs.kinds.union(Kinds::of(view.kinds()));
        }
        // These views report times since the trace's first event, and that event may be of any
        // kind.
        if self.has_any(&[View::Memory, View::Steps, View::Collectives, View::Gaps, View::Health]) {
            needs.kinds = Kinds::ALL;
        }
        needs.origins = needs.kinds.contains(Kind::Range) || self.has(View::Delays);
        needs.shapes = self.has_any(&[View::Occupancy, View::Efficiency]);
        needs.min_call_ns = if self.has(View::Calls) { 0 } else { SLOW_CALL_NS };
        needs
    }
}
