//! Tells the traces of other profilers, which have the same form and other events.

use foldhash::HashSet;

use super::event::{Event, id};
use crate::harvest::Harvest;
use crate::other_formats::{OLD_AUTOGRAD, ONNX_RUNTIME, ROCPROF};

/// Words that show an event's category, or the name of its process, to be of a GPU.
const GPU_WORDS: &[&str] = &["kernel", "gpu", "cuda", "xpu", "device", "memcpy"];
/// Arguments that only GPU work has.
const GPU_ARGUMENTS: &[&str] = &["stream", "grid", "kernel_details", "memcpy_details"];
const MOST_PIDS: usize = 4096;

#[derive(Default)]
pub struct Others {
    /// What the file has shown itself to be, with what to do.
    pub format: Option<&'static str>,
    /// The `pid`s that are named after a GPU, and those with events that were not read.
    of_gpus: HashSet<i64>,
    unread: HashSet<i64>,
}

impl Others {
    pub fn metadata(&mut self, event: &Event<'_>) {
        let name = event.args.find("name").or(event.args.find("labels"));
        if event.name.raw().starts_with(b"process_")
            && name.is_some_and(|it| is_of_gpu(it.raw()))
            && self.of_gpus.len() < MOST_PIDS
        {
            self.of_gpus.insert(id(event.pid));
        }
    }

    /// Counts an event that no record stands for.
    #[cold]
    pub fn unmodelled(&mut self, event: &Event<'_>, harvest: &mut Harvest) {
        harvest.unmodelled.add(&event.kind(), 1);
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
            harvest.has_unread_gpu_events |= is_of_gpu(event.category)
                || event.tid.raw().to_ascii_lowercase().starts_with(b"stream")
                || is_of_gpu(event.pid.raw())
                || GPU_ARGUMENTS.iter().any(has);
            if self.unread.len() < MOST_PIDS {
                self.unread.insert(id(event.pid));
            }
        }
    }

    pub fn finish(&self, harvest: &mut Harvest) {
        harvest.has_unread_gpu_events |= !self.unread.is_disjoint(&self.of_gpus);
    }
}

fn is_of_gpu(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(&name[..name.len().min(200)]).to_ascii_lowercase();
    GPU_WORDS.iter().any(|word| name.contains(word))
}
