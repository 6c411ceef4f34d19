//! The columns of frames, call stacks and samples of those.

use cupti_records::{Frame, HostSample, Stack};

use super::Visitor;
use super::common::{fields, process, span};

pub fn frame(it: &mut Frame, v: &mut impl Visitor) {
    process(v, &mut it.process);
    v.field("frame_id", &mut it.id);
    fields!(v, it => function, file, line, function_line, source, owner, language, binary, address);
}

pub fn stack(it: &mut Stack, v: &mut impl Visitor) {
    process(v, &mut it.process);
    v.field("stack_id", &mut it.id);
    v.field("parent_id", &mut it.parent);
    v.field("frame_id", &mut it.frame);
    v.field("user_frame_id", &mut it.user_frame);
    fields!(v, it => backward);
}

pub fn host_sample(it: &mut HostSample, v: &mut impl Visitor) {
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => thread);
    v.field("stack_id", &mut it.stack);
    fields!(v, it => count);
}
