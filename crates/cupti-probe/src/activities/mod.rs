//! Runs known work in a session, and compares the records with the expected values.

mod exporters;
mod kernels;
mod memory;
pub mod occupancy;
mod sessions;
mod streams;
mod system;
mod trace;

use anyhow::Result;

use crate::check::{Check, Checks};
use crate::gpu::Gpu;

type Body = fn(&Gpu, &mut Check) -> Result<()>;

const CHECKS: &[(&str, Body)] = &[
    ("device", system::device),
    ("counts", kernels::counts),
    ("duration", kernels::duration),
    ("ranges", kernels::ranges),
    ("dimensions", occupancy::dimensions),
    ("occupancy", occupancy::occupancy),
    ("copies", memory::copies),
    ("sets", memory::sets),
    ("allocations", memory::allocations),
    ("syncs", streams::syncs),
    ("threads", streams::threads),
    ("graphs", streams::graphs),
    ("sessions", sessions::in_a_row),
    ("pause", sessions::pause),
    ("late-whole-graphs", sessions::late_whole_graphs),
    ("small-buffers", sessions::small_buffers),
    ("device-filter", sessions::device_filter),
    ("unified-memory", memory::unified),
    ("exporters", exporters::totals),
    #[cfg(feature = "otlp")]
    ("tracing-span", crate::tracing_span::parents),
];

/// Runs every check.
pub fn run(gpu: &Gpu, checks: &mut Checks) {
    for (name, body) in CHECKS {
        checks.run(name, |check| body(gpu, check));
    }
}
