//! Detects the traces of other profilers, which use Chrome's format with events that are not read.

use foldhash::HashSet;

use super::event::{Event, id};
use crate::builder::TraceBuilder;
use crate::other_formats::{OLD_AUTOGRAD, ONNX_RUNTIME, ROCPROF};

/// Words that suggest GPU work, in an event's category or in the name of its process.
const GPU_WORDS: &[&str] = &["kernel", "gpu", "cuda", "xpu", "device", "memcpy"];
/// Arguments that only GPU work has.
const GPU_ARGUMENTS: &[&str] = &["stream", "grid", "kernel_details", "memcpy_details"];
const MAX_PIDS: usize = 4096;

#[derive(Default)]
pub struct OtherProfilers {
    /// The advice for the file's format, once that has been recognized as unsupported.
    pub format: Option<&'static str>,
    /// The `pid`s that are named after a GPU, and those with events that were not read.
    gpu_pids: HashSet<i64>,
    unread_pids: HashSet<i64>,
}

impl OtherProfilers {
    pub fn metadata(&mut self, event: &Event<'_>) {
        let name = event.args.find("name").or(event.args.find("labels"));
        if event.name.raw().starts_with(b"process_")
            && name.is_some_and(|it| suggests_gpu(it.raw()))
            && self.gpu_pids.len() < MAX_PIDS
        {
            self.gpu_pids.insert(id(event.pid));
        }
    }

    /// Counts an event for which there is no record type.
    #[cold]
    pub fn unmodelled(&mut self, event: &Event<'_>, builder: &mut TraceBuilder) {
        builder.unmodelled.add(&event.kind(), 1);
        let has = |key: &&str| event.args.find(key).is_some();
        self.format = self.format.or(match (event.category, event.name.raw()) {
            (b"Session", name) if name.starts_with(b"model_") => Some(ONNX_RUNTIME),
            (b"Session", b"session_initialization") => Some(ONNX_RUNTIME),
            (b"Node", _) if has(&"op_name") => Some(ONNX_RUNTIME),
            _ if matches!(event.pid.raw(), b"CPU functions" | b"CUDA functions") => {
                Some(OLD_AUTOGRAD)
            }
            _ if has(&"BeginNs") => Some(ROCPROF),
            _ => None,
        });
        if matches!(event.phase, b"X" | b"B" | b"b") {
            builder.has_unread_gpu_events |= suggests_gpu(event.category)
                || event.tid.raw().to_ascii_lowercase().starts_with(b"stream")
                || suggests_gpu(event.pid.raw())
                || GPU_ARGUMENTS.iter().any(has);
            if self.unread_pids.len() < MAX_PIDS {
                self.unread_pids.insert(id(event.pid));
            }
        }
    }

    pub fn finish(&self, builder: &mut TraceBuilder) {
        builder.has_unread_gpu_events |= !self.unread_pids.is_disjoint(&self.gpu_pids);
    }
}

fn suggests_gpu(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(&name[..name.len().min(200)]).to_ascii_lowercase();
    GPU_WORDS.iter().any(|word| name.contains(word))
}
