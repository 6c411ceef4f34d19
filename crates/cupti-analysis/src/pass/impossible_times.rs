//! Finds times in another tool's trace that cannot be true.

use cupti_records::{ProcessId, Work};
use foldhash::HashMap;

use crate::units::{counted, duration};
use crate::views::kernels::Kernels;
use crate::{View, short_name};

/// Tracers convert the GPU's clock to the host's with errors up to this size. Such errors change no
/// finding.
const TOLERANCE_NS: i64 = 50_000;
const MAX_STREAMS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct ImpossibleTimes {
    /// How many operations start before their launch call, and the largest such difference.
    early: (u64, i64),
    /// The kernel that ends last so far, by process, device, context and stream.
    running: HashMap<(ProcessId, u32, u32, u32), Running>,
    overruns: u64,
    /// The duration and the name index of the longest kernel that ends after a later kernel of its
    /// stream.
    longest_overrun: Option<(i64, usize)>,
}

#[derive(Debug)]
struct Running {
    end_ns: i64,
    duration_ns: i64,
    name: usize,
    correlation: u64,
    is_counted: bool,
}

impl ImpossibleTimes {
    /// The views whose figures such times make wrong.
    pub const VIEWS: &[View] = &[View::Utilization, View::Kernels, View::Idle, View::Delays];

    /// Takes work in order of start. `kernel` is the index of a kernel's name.
    #[inline]
    pub fn observe(&mut self, work: &Work, kernel: Option<usize>) {
        let (start_ns, end_ns) = (work.span.start_ns(), work.span.end_ns());
        let lead_ns = work.origin.launch.map_or(0, |launch| launch.time_ns - start_ns);
        if lead_ns > TOLERANCE_NS {
            self.early = (self.early.0 + 1, self.early.1.max(lead_ns));
        }
        // Skip graph nodes. The branches of a graph run concurrently, but are all reported in the
        // graph's stream.
        let Some(name) = kernel.filter(|_| work.graph.is_none()) else { return };
        let (correlation, duration_ns) = (work.origin.correlation, work.span.duration_ns());
        let new = Running { end_ns, duration_ns, name, correlation, is_counted: false };
        let stream = (work.process, work.device, work.context, work.stream);
        let has_room = self.running.len() < MAX_STREAMS;
        match self.running.get_mut(&stream) {
            None if has_room => _ = self.running.insert(stream, new),
            None => {}
            // On one stream, a kernel may start before the previous one ends, but cannot end before
            // it.
            Some(last) if last.end_ns <= end_ns => *last = new,
            Some(last) => {
                let is_of_one_graph = correlation != 0 && correlation == last.correlation;
                if last.end_ns - end_ns > TOLERANCE_NS && !is_of_one_graph && !last.is_counted {
                    last.is_counted = true;
                    self.overruns += 1;
                    self.longest_overrun =
                        self.longest_overrun.max(Some((last.duration_ns, last.name)));
                }
            }
        }
    }

    pub fn notes(&self, kernels: &Kernels) -> Vec<String> {
        let (count, lead_ns) = self.early;
        let early = (count > 0).then(|| {
            format!(
                "Some times are impossible: {}, by up to {}. The GPU's clock and the host's \
                 disagree, so launch delays and the causes of idle time may be wrong.",
                counted(
                    count,
                    "GPU operation starts before its launch",
                    "GPU operations start before their launch"
                ),
                duration(lead_ns as f64)
            )
        });
        let overrun = self.longest_overrun.map(|(duration_ns, name)| {
            format!(
                "Some times are impossible: {} later kernels of the same stream, above all `{}` \
                 with {}. Its total and the busy time may be too high.",
                counted(self.overruns, "kernel overruns", "kernels overrun"),
                short_name(kernels.name(name), 48),
                duration(duration_ns as f64)
            )
        });
        early.into_iter().chain(overrun).collect()
    }
}
