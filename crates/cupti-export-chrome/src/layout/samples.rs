//! Draws what each sampled thread was doing: the user's line, and in it the innermost function.
//!
//! ```text
//! | train.py:31 main                     | train.py:32 main | train.py:33 main |
//! | Queue.get      | default_collate     |                  | Tensor.item      |
//! ```
//!
//! Consecutive samples share a slice if they have the same line (upper level) or the same function
//! (lower level). A slice must be written before the slices inside it, so a row's samples are held
//! until their line changes.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use cupti_records::{CallStacks, Frame, HostSample, Interner, Name, ProcessId, Record, Span};

use super::rows::{RowContent, RowId, Rows};
use super::{plain, unless_implied};
use crate::canvas::{Canvas, Category, Slice, Track};

/// A line that goes through more functions than this continues in a new slice.
const MAX_FUNCTIONS: usize = 1024;
/// How many samples wait for the timeline's first event. The oldest go first.
const MAX_EARLY: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Samples {
    /// The samples that came before the first event.
    early: VecDeque<HostSample>,
    runs: BTreeMap<(ProcessId, RowId), Run>,
    names: Interner,
}

/// The samples of one thread at one line of the user's, or outside the user's code.
struct Run {
    whole: HostSample,
    functions: Vec<HostSample>,
}

impl Samples {
    /// Holds a sample until the first event, because a sample must not begin the timeline.
    pub(super) fn hold(&mut self, sample: HostSample) {
        if self.early.len() == MAX_EARLY {
            self.early.pop_front();
        }
        self.early.push_back(sample);
    }

    pub(super) fn earliest_held_ns(&self) -> Option<i64> {
        self.early.iter().map(|sample| sample.span.start_ns()).min()
    }

    pub(super) fn release(&mut self, first_ns: i64, rows: &mut Rows<impl Canvas>) {
        mem::take(&mut self.early).into_iter().for_each(|sample| self.add(sample, first_ns, rows));
    }

    /// Adds the part of `sample` from `first_ns` on.
    pub(super) fn add(
        &mut self,
        mut sample: HostSample,
        first_ns: i64,
        rows: &mut Rows<impl Canvas>,
    ) {
        let (start_ns, end_ns) = (sample.span.start_ns().max(first_ns), sample.span.end_ns());
        if end_ns <= start_ns || rows.catalog.stacks().stack(sample.stack).is_none() {
            return;
        }
        sample.span = Span::between(start_ns, end_ns);
        let key =
            (sample.process, rows.find_or_add(sample.process, RowContent::Samples(sample.thread)));
        if self.runs.get_mut(&key).is_some_and(|run| run.extend(sample, rows.catalog.stacks())) {
            return;
        }
        if let Some(run) = self.runs.insert(key, Run { whole: sample, functions: vec![sample] }) {
            run.draw(key.1, &mut self.names, rows);
        }
    }

    /// Draws the held samples of the processes for which `is_over` is true.
    pub(super) fn end(
        &mut self,
        is_over: impl Fn(ProcessId) -> bool,
        rows: &mut Rows<impl Canvas>,
    ) {
        for ((_, row), run) in self.runs.extract_if(.., |(process, _), _| is_over(*process)) {
            run.draw(row, &mut self.names, rows);
        }
    }
}

impl Run {
    /// Adds `next` if it continues this run, and returns whether it did.
    fn extend(&mut self, next: HostSample, stacks: &CallStacks) -> bool {
        let line = |sample: &HostSample| {
            stacks.user_frame(sample.stack).map(|it| (&it.file, it.line, &it.function))
        };
        let function = |sample: &HostSample| {
            stacks.frames(sample.stack).next().map(|it| (&it.file, &it.function))
        };
        let belongs = next.thread == self.whole.thread
            && next.span.start_ns() == self.whole.span.end_ns()
            && line(&next) == line(&self.whole)
            && self.functions.len() < MAX_FUNCTIONS;
        if belongs {
            join(&mut self.whole, &next);
            match self.functions.last_mut() {
                Some(last) if function(last) == function(&next) => join(last, &next),
                _ => self.functions.push(next),
            }
        }
        belongs
    }

    fn draw(self, row: RowId, names: &mut Interner, rows: &mut Rows<impl Canvas>) {
        let subtrack = rows.row(row).subtracks.place_alone(self.whole.span);
        let track = rows.track(row, subtrack);
        let (stacks, canvas) = (rows.catalog.stacks(), &mut rows.canvas);
        let mut draw = |sample, category, name: &Name| {
            draw_slice(sample, track, category, name, stacks, canvas);
        };
        let line = stacks.user_frame(self.whole.stack);
        if let Some(frame) = line {
            draw(self.whole, Category::SampledLine, &names.intern(line_title(frame)));
        }
        for sample in self.functions {
            let innermost = stacks.frames(sample.stack).next();
            if let Some(frame) = innermost.filter(|it| Some(it.id) != line.map(|line| line.id)) {
                let name = if frame.function.is_empty() { UNNAMED } else { &frame.function };
                draw(sample, Category::SampledFunction, &names.intern(name));
            }
        }
    }
}

const UNNAMED: &str = "(unknown)";

fn join(sample: &mut HostSample, next: &HostSample) {
    sample.span = Span::between(sample.span.start_ns(), next.span.end_ns());
    sample.count = sample.count.saturating_add(next.count);
}

fn draw_slice(
    sample: HostSample,
    track: Track,
    category: Category,
    name: &Name,
    stacks: &CallStacks,
    canvas: &mut impl Canvas,
) {
    let record = Record::HostSample(sample);
    let slice = plain(&record, sample.span, track, category, name);
    canvas.slice(&Slice { thread: unless_implied(sample.thread, track), ..slice }, stacks);
}

/// Such as `train.py:51 log_norms`.
fn line_title(frame: &Frame) -> String {
    let file = frame.file.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or(UNNAMED);
    let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{file}{line} {}", frame.function).trim_end().to_owned()
}
