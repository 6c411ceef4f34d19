//! A row for each step of each process.

use cupti_records::Name;

use crate::table::row;

row! {
    /// One step of one process.
    pub struct StepRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// Its number. Inferred steps count from 0.
        step: u64 => Id "step",
        /// When it begins, since the trace's first event.
        offset_ns: i64 => Offset "at",
        /// Its range's length or, if inferred, the time from its first GPU work to the next step's.
        duration_ns: i64 => Nanoseconds "duration",
        /// How long its work kept a GPU busy.
        gpu_busy_ns: i64 => Nanoseconds "GPU busy",
        /// From the first start of its GPU work to the last end.
        gpu_span_ns: i64 => Nanoseconds "GPU span",
        /// The kernels that it launched.
        kernels: u64 => Count "kernels",
        /// Whether it was found in the sequence of launches, so that its times are the GPU's.
        inferred: bool => Text "inferred" Prose,
        /// When it begins, since the Unix epoch.
        start_ns: i64 => Id,
        /// The process, as the dataset identifies it.
        process_id: i64 => Id,
        /// What sets it apart, such as `prefill`, if its process has several kinds of step.
        kind: Option<Name> => Text "kind",
        /// False for a step of the warm-up, and for one that the trace cuts off.
        steady: bool => Text "steady" Prose,
        /// When `gpu_span_ns` begins, since the Unix epoch, if it has GPU work.
        gpu_start_ns: Option<i64> => Id,
        /// When its range launched the work that starts then. An inferred step has none.
        launch_ns: Option<i64> => Id,
        /// The energy that its process's GPUs used during the step, for all processes on them. It
        /// is interpolated between readings.
        joules: Option<f64> => Number "joules",
    }
}
