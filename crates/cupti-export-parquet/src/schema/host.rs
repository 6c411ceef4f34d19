//! The columns of what happens on the host, and of what a trace lacks.

use cupti_records::*;

use super::Visitor;
use super::common::{correlation, enclosing_range, fields, instant, link, origin, process, span};

#[inline(always)]
pub fn api_call(call: &mut ApiCall, v: &mut impl Visitor) {
    fields!(v, call => name);
    span(v, &mut call.span);
    process(v, &mut call.process);
    fields!(v, call => thread, api, kind, result);
    if v.needs().origins {
        correlation(v, &mut call.correlation);
        enclosing_range(v, &mut call.range);
        if v.has_version(2) {
            v.field("stack_id", &mut call.stack);
        }
    }
}

pub fn synchronization(it: &mut Synchronization, v: &mut impl Visitor) {
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => kind, context, stream, event);
    origin(v, &mut it.origin);
}

#[inline(always)]
pub fn range(range: &mut Range, v: &mut impl Visitor) {
    fields!(v, range => name);
    span(v, &mut range.span);
    process(v, &mut range.process);
    v.field("range_id", &mut range.id);
    link(v, ["parent_id", "parent_inferred"], &mut range.parent);
    fields!(v, range => thread, kind, closed, domain, category, shapes);
    v.field("traceparent", &mut range.trace);
    if v.needs().details {
        v.attributes(&mut range.attributes);
    }
}

pub fn overhead(it: &mut Overhead, v: &mut impl Visitor) {
    fields!(v, it => name);
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => thread);
}

pub fn other(it: &mut OtherActivity, v: &mut impl Visitor) {
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => activity_kind, data);
}

pub fn process_end(it: &mut ProcessEnd, v: &mut impl Visitor) {
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => ending, code);
}

pub fn unfinished(it: &mut Unfinished, v: &mut impl Visitor) {
    fields!(v, it => name);
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => kind, device, stream);
    origin(v, &mut it.origin);
}

pub fn loss(it: &mut Loss, v: &mut impl Visitor) {
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => cause, count, detail);
}
