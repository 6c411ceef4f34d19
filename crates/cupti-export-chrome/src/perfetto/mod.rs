//! Perfetto's own format: track events with interned names and exact nanoseconds.

mod interning;
mod proto;

use std::mem;

use cupti_records::{Catalog, Name, Span, Value};
use prost::Message;

use self::interning::Interning;
use self::proto::{
    AnnotationValue, CounterDescriptor, DebugAnnotation, LegacyEvent, Packet, TrackDescriptor,
    TrackEvent,
};
use crate::args::{Arg, Args, describe};
use crate::canvas::{Canvas, Category, Flow, Group, Slice, Track, TrackKind, TrackLabel};

const SEQUENCE: u32 = 1;

pub(crate) struct Perfetto {
    out: Vec<u8>,
    interning: Interning,
    /// The details of the slice being written. Its allocation serves every slice.
    annotations: Vec<DebugAnnotation>,
}

impl Perfetto {
    pub(crate) fn new() -> Self {
        Self { out: Vec::new(), interning: Interning::new(), annotations: Vec::new() }
    }

    fn packet(&mut self, packet: &Packet) {
        self.out.push(proto::PACKET_KEY);
        packet.encode_length_delimited(&mut self.out).expect("a Vec takes any bytes");
    }

    fn restart_interning(&mut self) {
        self.interning = Interning::new();
        self.packet(&Packet {
            trusted_packet_sequence_id: SEQUENCE,
            sequence_flags: proto::INCREMENTAL_STATE_CLEARED,
            ..Packet::default()
        });
    }

    fn descriptor(&mut self, descriptor: TrackDescriptor) {
        self.packet(&Packet {
            trusted_packet_sequence_id: SEQUENCE,
            track_descriptor: Some(Box::new(descriptor)),
            ..Packet::default()
        });
    }

    fn named(&mut self, kind: i32, category: Category, name: &Name) -> TrackEvent {
        if self.interning.is_full() {
            self.restart_interning();
        }
        TrackEvent {
            kind,
            category_iid: Interning::category(category),
            name_iid: self.interning.event_name(name),
            ..TrackEvent::default()
        }
    }

    /// Writes `event`, and gives it back for the sake of its allocation.
    #[inline]
    fn event(&mut self, track: Track, time_ns: i64, mut event: TrackEvent) -> Option<TrackEvent> {
        event.track_uuid = track.serial.into();
        let packet = Packet {
            timestamp: Some(time_ns as u64),
            trusted_packet_sequence_id: SEQUENCE,
            interned_data: self.interning.take_news(),
            sequence_flags: if event.name_iid == 0 { 0 } else { proto::NEEDS_INCREMENTAL_STATE },
            track_event: Some(event),
            track_descriptor: None,
        };
        self.packet(&packet);
        packet.track_event
    }

    fn end(&mut self, track: Track, time_ns: i64) {
        self.event(track, time_ns, TrackEvent { kind: proto::SLICE_END, ..TrackEvent::default() });
    }

    /// One end of a flow that its slices do not announce. A slice that is already written can be
    /// given another flow only in this older form.
    fn late_flow(&mut self, phase: u8, id: u64, track: Track, time_ns: i64, name: &Name) {
        let mut event = self.named(0, Category::Flow, name);
        event.legacy_event =
            Some(LegacyEvent { phase: phase.into(), unscoped_id: id, bind_to_enclosing: true });
        self.event(track, time_ns, event);
    }

    #[inline(always)]
    fn annotate(&mut self, name_iid: u64, value: AnnotationValue) {
        self.annotations.push(DebugAnnotation { name_iid, value: Some(value) });
    }

    fn attribute(&mut self, key: &Name, value: &Value) {
        let value = match value {
            Value::Int(number) => AnnotationValue::Int(*number),
            Value::Float(number) => AnnotationValue::Double(*number),
            Value::Bool(flag) => AnnotationValue::Bool(*flag),
            Value::Text(text) => AnnotationValue::TextIid(self.interning.name(text)),
            other => AnnotationValue::TextIid(self.interning.text(&other.to_string())),
        };
        let key = self.interning.attribute_key(key);
        self.annotate(key, value);
    }
}

impl Args for Perfetto {
    #[inline(always)]
    fn write(&mut self, key: &'static str, value: Arg<'_>) {
        let value = match value {
            Arg::Int(number) => AnnotationValue::Int(number),
            Arg::Unsigned(number) => AnnotationValue::Unsigned(number),
            Arg::Float(number) => AnnotationValue::Double(number),
            Arg::Bool(flag) => AnnotationValue::Bool(flag),
            Arg::Name(name) => AnnotationValue::TextIid(self.interning.name(name)),
            Arg::Text(text) => AnnotationValue::TextIid(self.interning.text(text)),
            Arg::Triple(sides) => AnnotationValue::TextIid(self.interning.triple(sides)),
            Arg::Attributes(attributes) => {
                return attributes.iter().for_each(|(key, value)| self.attribute(key, value));
            }
        };
        let key = self.interning.key(key);
        self.annotate(key, value);
    }
}

impl Canvas for Perfetto {
    fn start(&mut self, _: &Catalog, _: i64) {
        self.restart_interning();
    }

    fn group(&mut self, group: &Group<'_>) {
        self.descriptor(TrackDescriptor {
            uuid: group.id.serial.into(),
            name: group.name.into(),
            child_ordering: proto::EXPLICIT_ORDER,
            sibling_order_rank: group.order,
            ..TrackDescriptor::default()
        });
    }

    /// Perfetto shows tracks of one name as one, so overlaps need no name of their own.
    fn track(&mut self, track: Track, label: &TrackLabel<'_>) {
        let counter = match label.kind {
            TrackKind::Counter("bytes") => {
                Some(CounterDescriptor { unit: proto::UNIT_BYTES, unit_name: String::new() })
            }
            TrackKind::Counter(unit) => Some(CounterDescriptor { unit: 0, unit_name: unit.into() }),
            _ => None,
        };
        self.descriptor(TrackDescriptor {
            uuid: track.serial.into(),
            name: label.name.into(),
            parent_uuid: track.group.serial.into(),
            counter,
            child_ordering: 0,
            sibling_order_rank: label.order,
        });
    }

    fn slice(&mut self, slice: &Slice<'_>) {
        let kind = if slice.is_instant { proto::INSTANT } else { proto::SLICE_BEGIN };
        let start_ns = slice.span.start_ns();
        let mut event = self.named(kind, slice.category, slice.name);
        match slice.flow {
            Flow::Start(id) => event.flow_id = Some(id),
            Flow::End { id, first: true, .. } => event.terminating_flow_id = Some(id),
            _ => {}
        }
        describe(slice, self);
        event.debug_annotations = mem::take(&mut self.annotations);
        if let Some(written) = self.event(slice.track, start_ns, event) {
            self.annotations = written.debug_annotations;
            self.annotations.clear();
        }
        if let Flow::End { id, track, time_ns, first: false } = slice.flow {
            self.late_flow(b's', id, track, time_ns, slice.name);
            self.late_flow(b'f', id, slice.track, start_ns, slice.name);
        }
        if !slice.is_instant {
            self.end(slice.track, slice.span.end_ns());
        }
    }

    fn open_projection(&mut self, track: Track, name: &Name, start_ns: i64) {
        let event = self.named(proto::SLICE_BEGIN, Category::Projection, name);
        self.event(track, start_ns, event);
    }

    fn close_projection(&mut self, track: Track, _: &Name, span: Span) {
        self.end(track, span.end_ns());
    }

    fn counter(&mut self, track: Track, _: Category, _: &Name, time_ns: i64, value: f64) {
        let event = TrackEvent {
            kind: proto::COUNTER,
            double_counter_value: Some(value),
            ..TrackEvent::default()
        };
        self.event(track, time_ns, event);
    }

    fn finish(&mut self) {}

    fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }
}
