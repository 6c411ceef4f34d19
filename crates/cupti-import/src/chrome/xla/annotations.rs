//! Separates the program's annotations from those of XLA's runtime, which have the same form.
//!
//! The runtime's annotations become operators, so that they do not appear in range paths. An
//! annotation is the runtime's if any of these holds:
//! - it is on one of the runtime's own threads;
//! - it has one of the runtime's known names;
//! - it lies inside another annotation of the runtime's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cupti_records::*;

use crate::builder::TraceBuilder;

/// Name prefixes of the runtime's threads.
const THREADS: &[&str] = &["pjrt", "py_xla", "tf_", "xla"];
/// Name prefixes of the runtime's outermost events on the program's own threads.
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
        builder: &mut TraceBuilder,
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
                        builder.redundant.add(b"marks of XLA's runtime", 1);
                        continue;
                    }
                    (true, false) => RangeKind::Operator,
                    (false, true) => RangeKind::Mark,
                    (false, false) => RangeKind::Nested,
                };
                let step = step.as_ref().map(|number| Name::from(format!("step {number}")));
                for name in step.iter().chain([name]) {
                    let mut range =
                        Range::new(process, builder.range_id(process), *span, thread, name);
                    range.kind = kind;
                    builder.push(range.into());
                }
            }
        }
    }
}

fn begins_with(starts: &[&str], name: &str) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
