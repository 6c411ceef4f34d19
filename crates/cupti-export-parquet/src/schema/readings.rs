//! The columns of hardware counters' readings.

use cupti_records::{CounterSample, CounterValue, StallSample};

use super::Visitor;
use super::common::{fields, instant, process, span};

pub fn counter_sample(it: &mut CounterSample, v: &mut impl Visitor) {
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => device, metric, value);
}

pub fn counter_value(it: &mut CounterValue, v: &mut impl Visitor) {
    fields!(v, it => name);
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => device, metric, value, passes);
    v.field("measurement", &mut it.index);
}

pub fn stall_sample(it: &mut StallSample, v: &mut impl Visitor) {
    v.field("name", &mut it.function);
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    v.field("pc_offset", &mut it.offset);
    fields!(v, it => device, reason, samples, file, line);
}
