//! Builds traces in the form that torch.profiler writes. Times are in microseconds.

use serde_json::{Value, json};
use tempfile::TempDir;

pub const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

pub struct Trace {
    pub header: Value,
    pub events: Vec<Value>,
    pub device: i64,
    pid: i64,
}

impl Trace {
    /// The trace of process number `index`, which has a pid and a device of its own but no rank.
    pub fn new(index: i64) -> Self {
        let header = json!({"baseTimeNanoseconds": 1_790_000_000_000_000_000i64});
        Self { header, events: Vec::new(), device: index, pid: 100 + index }
    }

    pub fn of_rank(rank: i64, size: i64) -> Self {
        let mut trace = Self::new(rank);
        trace.header["distributedInfo"] = json!({"rank": rank, "world_size": size});
        trace
    }

    pub fn host(&mut self, category: &str, name: &str, start: i64, length: i64) -> &mut Value {
        self.events.push_mut(json!({
            "ph": "X", "cat": category, "name": name, "pid": self.pid, "tid": self.pid,
            "ts": start, "dur": length, "args": {"correlation": self.events.len() + 1},
        }))
    }

    /// Work on `stream`, launched 10 µs before its start. Gives its arguments.
    pub fn work(&mut self, name: &str, stream: i64, start: i64, length: i64) -> &mut Value {
        let (call, category) = match name.starts_with("Memcpy") {
            true => ("cudaMemcpyAsync", "gpu_memcpy"),
            false => ("cudaLaunchKernel", "kernel"),
        };
        let correlation =
            self.host("cuda_runtime", call, start - 10, 4)["args"]["correlation"].clone();
        &mut self.events.push_mut(json!({
            "ph": "X", "cat": category, "name": name, "pid": self.device, "tid": stream,
            "ts": start, "dur": length,
            "args": {"device": self.device, "stream": stream, "correlation": correlation},
        }))["args"]
    }

    /// Ten steps of 2 ms from `start` on. Each ends in a `collective` that begins `late`.
    pub fn train(mut self, first_step: i64, start: i64, collective: &str, late: i64) -> Self {
        for step in 0..10 {
            let (at, number) = (start + 2000 * step, first_step + step);
            self.host("user_annotation", &format!("ProfilerStep#{number}"), at, 2000);
            self.work("gemm", 7, at + 20, 1000 + late);
            self.work(collective, 20, at + 1020 + late, 970 - late);
        }
        self
    }

    pub fn text(&self) -> String {
        let mut whole = self.header.clone();
        whole["traceEvents"] = self.events.clone().into();
        whole.to_string()
    }
}

/// A folder with the files `0.json`, `1.json` and so on.
pub fn folder(traces: impl IntoIterator<Item = Trace>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (index, trace) in traces.into_iter().enumerate() {
        std::fs::write(folder.path().join(format!("{index}.json")), trace.text()).unwrap();
    }
    folder
}

/// A job in which rank 1 is half a millisecond late in each step.
pub fn late_job(collective: &str) -> [Trace; 2] {
    [0, 1].map(|rank| Trace::of_rank(rank, 2).train(0, 1000, collective, 500 * rank))
}
