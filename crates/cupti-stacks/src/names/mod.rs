//! Symbolizes native frames, and adds the text of source lines. Only this module reads binaries and
//! source files.

mod binaries;
mod binary;
mod debug_file;
mod dwarf;
mod files;
mod inlining;
mod kernels;
mod owners;
mod source;
mod spelling;
mod symbols;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::{fmt, mem, thread};

use cupti_records::{Batch, Frame, Language, Name, Owner, ProcessId, Record};
use foldhash::HashMap;

use self::binaries::Binaries;
use self::binary::Call;
use self::inlining::Inlining;
use self::source::Sources;
pub use self::source::source_text;
use crate::expected_text;

/// How far the time of a process's creation may be off, against that of a file.
const CLOCK_ERROR_NS: i64 = 1_000_000_000;
/// Reading DWARF and demangling both recurse, further than the caller's stack may have room for.
const STACK_BYTES: usize = 16 << 20;

/// Completes the frames of a traced process, just before the [`Linker`](cupti_records::Linker).
///
/// - A native frame gets its function, file, line and [`Owner`], from symbols and DWARF. Each call
///   that was inlined at its address becomes a frame, and its stacks are lengthened to match.
/// - If the process [asks for it](cupti_records::Process::source_text), a frame gets its line's text.
///
/// A file that has changed since the process loaded it is not used. A frame that already has a name
/// is left as it is. So a new namer can take over a stream: first give it the process, frame and
/// stack records that the old one returned.
#[derive(Default)]
pub struct Namer {
    processes: HashMap<ProcessId, ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    start_ns: i64,
    /// A source file that has changed after this may not be what the process loaded.
    loaded_ns: i64,
    wants_text: bool,
    sources: Sources,
    binaries: Binaries,
    inlining: Inlining,
}

impl Namer {
    /// A namer that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the batch with its frames completed.
    pub fn name(&mut self, mut batch: Batch) -> Batch {
        let is_relevant = |record: &Record| {
            use Record::{Frame, Process, ProcessEnd, Stack};
            matches!(record, Process(_) | ProcessEnd(_) | Frame(_) | Stack(_))
        };
        if !batch.records.iter().any(is_relevant) {
            return batch;
        }
        let mut found = self.look_up(&batch.records).into_iter();
        let named = Vec::with_capacity(batch.records.len());
        for record in mem::replace(&mut batch.records, named) {
            let out = &mut batch.records;
            match record {
                Record::Frame(frame) => {
                    let state = self.processes.entry(frame.process).or_default();
                    if is_unnamed(&frame) {
                        state.name_native(&frame, found.next().unwrap_or_default(), out);
                    } else {
                        out.push(state.complete(frame).into());
                    }
                }
                Record::Stack(stack) => match self.processes.get(&stack.process) {
                    Some(state) => state.inlining.expand_stack(stack, out),
                    None => out.push(record),
                },
                Record::ProcessEnd(ref end) => {
                    self.processes.remove(&end.process);
                    out.push(record);
                }
                _ => out.push(record),
            }
        }
        batch
    }

    /// Notes new processes, and returns the calls at each unnamed frame, in order.
    fn look_up(&mut self, records: &[Record]) -> Vec<Vec<Call>> {
        let mut unnamed = Vec::new();
        for record in records {
            match record {
                Record::Process(process) => {
                    let state = self.processes.entry(process.id).or_default();
                    state.start_ns = process.start_ns;
                    let created_ns = process.created_ns.unwrap_or(process.start_ns);
                    state.loaded_ns =
                        process.start_ns.min(created_ns.saturating_add(CLOCK_ERROR_NS));
                    state.wants_text = process.source_text;
                }
                Record::Frame(frame) if is_unnamed(frame) => unnamed.push(frame),
                _ => {}
            }
        }
        if unnamed.is_empty() {
            return Vec::new();
        }
        let look_up = || {
            let calls = unnamed.iter().map(|frame| {
                let state = self.processes.entry(frame.process).or_default();
                state.binaries.calls_at(frame, state.start_ns).unwrap_or_default()
            });
            calls.collect()
        };
        let thread = thread::Builder::new().name("cuscope-names".into()).stack_size(STACK_BYTES);
        thread::scope(|scope| thread.spawn_scoped(scope, look_up).ok()?.join().ok())
            .unwrap_or_default()
    }
}

impl fmt::Debug for Namer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Namer").field("processes", &self.processes.keys()).finish_non_exhaustive()
    }
}

fn is_unnamed(frame: &Frame) -> bool {
    frame.language == Language::Native && frame.function.is_empty()
}

impl ProcessState {
    /// Appends to `out` a frame for each of the `calls` at an unnamed frame's address, outermost
    /// first.
    fn name_native(&mut self, unnamed: &Frame, mut calls: Vec<Call>, out: &mut Vec<Record>) {
        if calls.is_empty() {
            calls.push(Call::default());
        }
        for (id, call) in self.inlining.assign_ids(unnamed, calls) {
            let mut frame = unnamed.clone();
            frame.id = id;
            frame.function = call.function.unwrap_or_else(|| name_by_address(unnamed));
            (frame.file, frame.line) = (call.file, call.line);
            frame.function_line = call.function_line;
            frame.owner = call.owner.unwrap_or(Owner::Library);
            frame.source = self.text(&frame, call.built_ns);
            out.push(frame.into());
        }
    }

    fn complete(&mut self, mut frame: Frame) -> Frame {
        if frame.language == Language::Native {
            self.inlining.recall(&frame);
        } else if let Some(expected) = frame.source.take_if(|it| expected_text::is_hash(it)) {
            // The file is read even if its text is left out of the trace.
            let found = self.sources.find(&frame, self.loaded_ns, &expected);
            if found.is_none() {
                frame.owner = Owner::Generated;
            }
            frame.line = found;
            frame.source = self.text(&frame, None);
        } else if frame.source.is_none() {
            frame.source = self.text(&frame, None);
        }
        frame
    }

    fn text(&mut self, frame: &Frame, built_ns: Option<i64>) -> Option<Name> {
        self.wants_text.then(|| self.sources.line(frame, self.loaded_ns, built_ns))?
    }
}

/// Such as `libfoo.so+0x1234`.
fn name_by_address(frame: &Frame) -> Name {
    let (Some(binary), Some(address)) = (&frame.binary, frame.address) else {
        return "(unknown)".into();
    };
    format!("{}+{address:#x}", files::name_of(binary).trim_end_matches(binaries::DELETED)).into()
}
