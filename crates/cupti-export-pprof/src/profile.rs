//! The totals of each stack, with every function and line stored once.

use std::io::{self, Write};

use cupti_records::{Frame, Name};
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

/// The frame that is used for work without a stack, so that its time still counts.
const NO_STACK: &str = "(no stack)";
const UNNAMED: &str = "(unknown)";

/// What a flame graph's widths stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measure {
    /// The durations of kernels, copies and memsets.
    GpuTime,
    /// The time for which a GPU ran nothing.
    IdleTime,
    /// How many kernels, copies and memsets ran.
    Launches,
}

/// The time and the launches that are attributed to one call stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// See [`Measure::GpuTime`].
    pub gpu_ns: i64,
    /// See [`Measure::IdleTime`].
    pub idle_ns: i64,
    /// See [`Measure::Launches`].
    pub launches: i64,
}

impl Totals {
    pub(crate) fn of(self, measure: Measure) -> i64 {
        match measure {
            Measure::GpuTime => self.gpu_ns,
            Measure::IdleTime => self.idle_ns,
            Measure::Launches => self.launches,
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub name: Name,
    pub file: Option<Name>,
    pub first_line: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// An index in [`Profile::functions`].
    pub function: usize,
    pub line: Option<u32>,
}

/// Totals by call stack, to be written in either format.
#[derive(Debug, Default)]
pub struct Profile {
    pub(crate) functions: IndexSet<Function, RandomState>,
    pub(crate) locations: IndexSet<Location, RandomState>,
    /// Each is one or more indices in `locations`, the outermost first.
    pub(crate) stacks: IndexMap<Box<[usize]>, Totals, RandomState>,
    pub(crate) start_ns: i64,
    pub(crate) duration_ns: i64,
}

impl Profile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets when the trace began, in nanoseconds since the Unix epoch, and how long it lasted.
    pub fn set_time(&mut self, start_ns: i64, duration_ns: i64) {
        (self.start_ns, self.duration_ns) = (start_ns, duration_ns);
    }

    /// Adds to the totals of a stack, whose `frames` go from the outermost to the innermost.
    ///
    /// `work` is the name of the kernel or copy, and becomes the stack's leaf. With no frames, the
    /// stack gets a single frame called `(no stack)`.
    pub fn add<'a>(
        &mut self,
        frames: impl IntoIterator<Item = &'a Frame>,
        work: Option<&Name>,
        totals: Totals,
    ) {
        let mut locations = Vec::from_iter(frames.into_iter().map(|it| self.frame_location(it)));
        if locations.is_empty() {
            locations.push(self.named_location(&NO_STACK.into()));
        }
        locations.extend(work.map(|name| self.named_location(name)));
        let sum = self.stacks.entry(locations.into()).or_default();
        sum.gpu_ns = sum.gpu_ns.saturating_add(totals.gpu_ns);
        sum.idle_ns = sum.idle_ns.saturating_add(totals.idle_ns);
        sum.launches = sum.launches.saturating_add(totals.launches);
    }

    /// Writes pprof's gzipped protobuf. It holds every measure, and a viewer shows `default` first.
    pub fn write_pprof(&self, default: Measure, out: impl Write) -> io::Result<()> {
        crate::pprof::write(self, default, out)
    }

    /// Writes folded stacks: one line for each stack whose `measure` is more than 0.
    pub fn write_folded(&self, measure: Measure, out: impl Write) -> io::Result<()> {
        crate::folded::write(self, measure, out)
    }

    /// Native code with no symbol is named by its binary and address, so that different functions
    /// are not merged.
    fn frame_location(&mut self, frame: &Frame) -> usize {
        let name = match (&frame.binary, frame.address) {
            (Some(binary), Some(address)) if frame.function.is_empty() => {
                format!("{}+{address:#x}", binary.rsplit('/').next().unwrap_or(binary)).into()
            }
            _ => frame.function.clone(),
        };
        let function = Function { name, file: frame.file.clone(), first_line: frame.function_line };
        self.location(function, frame.line)
    }

    fn named_location(&mut self, name: &Name) -> usize {
        self.location(Function { name: name.clone(), file: None, first_line: None }, None)
    }

    fn location(&mut self, mut function: Function, line: Option<u32>) -> usize {
        if function.name.trim().is_empty() {
            function.name = UNNAMED.into();
        }
        let function = self.functions.insert_full(function).0;
        self.locations.insert_full(Location { function, line }).0
    }
}
