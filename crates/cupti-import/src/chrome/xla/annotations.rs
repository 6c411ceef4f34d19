//! Tells the program's annotations from those of XLA's runtime, which look the same.
//!
//! The runtime's become operators, so that they stay out of the paths of ranges. They are those on its
//! own threads, those with its known names, and all that lie inside one of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cupti_records::*;

use crate::harvest::Harvest;

/// How the names of the runtime's threads begin.
const THREADS: &[&str] = &["pjrt", "py_xla", "tf_", "xla"];
/// How the names begin of the events with which it starts on a thread of the program's.
const EVENTS: &[&str] = &[
    "BufferSequencingEvent::",
    "CommonPjRt",
    "DevicePut",
    "GpuExecutable::",
    "JaxCompiledFunction",
    "PJRT_",
    "PjRt",
    "PjitFunction",
    "PythonRefManager::",
    "ThreadpoolListener::",
    "Wait for donation holds",
    "Wait for usage holds",
    "tsl::",
    "xla::",
];

#[derive(Default)]
pub struct Annotations(Vec<Annotation>);

struct Annotation {
    thread: ThreadId,
    span: Span,
    name: Name,
    /// The `step_num` of a `StepTraceAnnotation`.
    step: Option<Name>,
    is_instant: bool,
}

impl Annotations {
    pub fn push(
        &mut self,
        thread: ThreadId,
        span: Span,
        name: Name,
        step: Option<Name>,
        is_instant: bool,
    ) {
        self.0.push(Annotation { thread, span, name, step, is_instant });
    }

    pub fn finish(
        mut self,
        process: ProcessId,
        threads: &BTreeMap<ThreadId, Name>,
        harvest: &mut Harvest,
    ) {
        self.0.sort_by_key(|it| (it.thread, it.span.start_ns(), Reverse(it.span.end_ns())));
        for of_thread in self.0.chunk_by(|a, b| a.thread == b.thread) {
            let thread = of_thread[0].thread;
            let is_runtimes_thread =
                threads.get(&thread).is_some_and(|name| begins_with(THREADS, name));
            let mut in_runtime_until_ns = if is_runtimes_thread { i64::MAX } else { i64::MIN };
            for Annotation { span, name, step, is_instant, .. } in of_thread {
                if step.is_none() && begins_with(EVENTS, name) {
                    in_runtime_until_ns = in_runtime_until_ns.max(span.end_ns());
                }
                let kind = match (span.end_ns() <= in_runtime_until_ns, is_instant) {
                    (true, true) => {
                        harvest.redundant.add(b"marks of XLA's runtime", 1);
                        continue;
                    }
                    (true, false) => RangeKind::Operator,
                    (false, true) => RangeKind::Mark,
                    (false, false) => RangeKind::Nested,
                };
                let step = step.as_ref().map(|number| Name::from(format!("step {number}")));
                for name in step.iter().chain([name]) {
                    let mut range =
                        Range::new(process, harvest.range_id(process), *span, thread, name);
                    range.kind = kind;
                    harvest.push(range.into());
                }
            }
        }
    }
}

fn begins_with(starts: &[&str], name: &str) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
