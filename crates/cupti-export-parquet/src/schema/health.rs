//! The columns of a GPU's health.

use cupti_records::{GpuError, HealthSample, Name};

use super::Visitor;
use super::common::{fields, instant, process, span};

pub fn sample(it: &mut HealthSample, v: &mut impl Visitor) {
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => device, uuid, sm_clock_mhz, max_sm_clock_mhz, memory_clock_mhz);
    v.field("throttle_mask", &mut it.throttle_reasons);
    v.derived("throttle_reasons", || it.throttle_reasons.map(|it| Name::from(it.to_string())));
    fields!(v, it => watts, limit_watts, joules, celsius, memory_used_bytes);
}

pub fn error(it: &mut GpuError, v: &mut impl Visitor) {
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => device, uuid, xid);
}
