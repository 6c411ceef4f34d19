//! Perfetto's own format: track events with interned names and exact nanoseconds.

mod event;
mod interning;
mod proto;

use cupti_records::{CallStacks, Catalog, Name, Span, Value};

use self::event::{Field, OpenEvent, Wire};
use self::interning::Interning;
use self::proto::{
    CounterDescriptor, Packet, ProcessDescriptor, SEQUENCE, ThreadDescriptor, TrackDescriptor,
};
use crate::args::{Arg, Args, describe};
use crate::canvas::{Canvas, Category, Flow, Group, Slice, Track, TrackKind, TrackLabel};
use crate::code::Code;

pub(crate) struct Perfetto {
    wire: Wire,
    interning: Interning,
    late_flow: Name,
}

impl Perfetto {
    pub(crate) fn new() -> Self {
        Self { wire: Wire::default(), interning: Interning::new(), late_flow: "launch".into() }
    }

    fn restart_interning(&mut self) {
        self.interning = Interning::new();
        self.wire.packet(&Packet {
            trusted_packet_sequence_id: SEQUENCE,
            sequence_flags: proto::INCREMENTAL_STATE_CLEARED,
            ..Packet::default()
        });
    }

    fn descriptor(&mut self, descriptor: TrackDescriptor) {
        self.wire.packet(&Packet {
            trusted_packet_sequence_id: SEQUENCE,
            track_descriptor: Some(Box::new(descriptor)),
            ..Packet::default()
        });
    }

    fn open_named(&mut self, track: Track, ns: i64, category: Category, name: &Name) -> OpenEvent {
        if self.interning.is_full() {
            self.restart_interning();
        }
        let event = self.wire.open_event(track.serial, ns);
        self.wire.put(Field::CATEGORY_IID, self.interning.category(category));
        self.wire.put(Field::NAME_IID, self.interning.event_name(name));
        event
    }

    fn close(&mut self, event: OpenEvent) {
        self.wire.close_event(event, self.interning.take_news());
    }

    fn end_slice(&mut self, track: Track, time_ns: i64) {
        let event = self.wire.open_event(track.serial, time_ns);
        self.wire.put(Field::TYPE, event::SLICE_END);
        self.wire.close_event(event, None);
    }

    /// A slice lists its flows when it is written, but the number of nodes in a graph launch is not
    /// known then. So each flow after the first starts from an instant event inside the call.
    fn start_late_flow(&mut self, id: u64, track: Track, time_ns: i64) {
        let event = self.open_named(track, time_ns, Category::Flow, &self.late_flow.clone());
        self.wire.put(Field::TYPE, event::INSTANT);
        self.wire.put(Field::FLOW_ID, id);
        self.close(event);
    }

    fn attribute(&mut self, key: &Name, value: &Value) {
        let (field, bits) = match value {
            Value::Int(number) => (Field::INT, *number as u64),
            Value::Float(number) => (Field::DOUBLE, number.to_bits()),
            Value::Bool(flag) => (Field::BOOL, u64::from(*flag)),
            Value::Text(text) => (Field::TEXT_IID, self.interning.name(text)),
            other => (Field::TEXT_IID, self.interning.text(&other.to_string())),
        };
        self.wire.annotation(self.interning.attribute_key(key), field, bits);
    }
}

impl Args for Perfetto {
    #[inline(always)]
    fn write(&mut self, key: &'static str, value: Arg<'_>) {
        let (field, bits) = match value {
            Arg::Int(number) => (Field::INT, number as u64),
            Arg::Unsigned(number) => (Field::UNSIGNED, number),
            Arg::Float(number) => (Field::DOUBLE, number.to_bits()),
            Arg::Bool(flag) => (Field::BOOL, flag.into()),
            Arg::Name(name) => (Field::TEXT_IID, self.interning.name(name)),
            Arg::Text(text) => (Field::TEXT_IID, self.interning.text(text)),
            Arg::Triple(sides) => (Field::TEXT_IID, self.interning.triple(sides)),
            Arg::Attributes(attributes) => {
                return attributes.iter().for_each(|(key, value)| self.attribute(key, value));
            }
        };
        self.wire.annotation(self.interning.key(key), field, bits);
    }
}

impl Canvas for Perfetto {
    fn start(&mut self, _: &Catalog, _: i64) {
        self.restart_interning();
    }

    /// A GPU's group is not written as a process, because Perfetto does not let a process's tracks
    /// be ordered.
    fn group(&mut self, group: &Group<'_>) {
        let process = ProcessDescriptor { pid: group.id.pid, process_name: group.name.into() };
        self.descriptor(TrackDescriptor {
            process: group.ordinal.is_none().then_some(process),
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
        let thread = match label.kind {
            // Perfetto adds the tid to the name.
            TrackKind::Thread(given) => Some(ThreadDescriptor {
                pid: track.group.pid,
                tid: track.tid,
                thread_name: given.map_or("thread", Name::as_str).into(),
            }),
            _ => None,
        };
        self.descriptor(TrackDescriptor {
            thread,
            uuid: track.serial.into(),
            name: label.name.into(),
            parent_uuid: track.group.serial.into(),
            counter,
            sibling_order_rank: label.order,
            ..TrackDescriptor::default()
        });
    }

    fn slice(&mut self, slice: &Slice<'_>, stacks: &CallStacks) {
        let start_ns = slice.span.start_ns();
        if let Flow::End { id, track, call, nth: nth @ 1.. } = slice.flow {
            // Instants at one time would be stacked, and make the track as tall as the graph is long.
            let room_ns = call.end_ns().min(start_ns) - call.start_ns();
            self.start_late_flow(id, track, call.start_ns() + i64::from(nth) % room_ns.max(1));
        }
        let event = self.open_named(slice.track, start_ns, slice.category, slice.name);
        let kind = if slice.is_instant { event::INSTANT } else { event::SLICE_BEGIN };
        self.wire.put(Field::TYPE, kind);
        match slice.flow {
            Flow::Start(id) => self.wire.put(Field::FLOW_ID, id),
            Flow::End { id, .. } => self.wire.put(Field::TERMINATING_FLOW_ID, id),
            Flow::None => {}
        }
        describe(slice, self);
        if let Some(code) = Code::of(slice, stacks) {
            code.describe(self);
            // Perfetto would show a missing line as line 0.
            if let Some(location) = code.location.filter(|it| it.line.is_some()) {
                self.wire.put(Field::SOURCE_LOCATION_IID, self.interning.location(location));
            }
        }
        self.close(event);
        if !slice.is_instant {
            self.end_slice(slice.track, slice.span.end_ns());
        }
    }

    fn open_projection(&mut self, track: Track, name: &Name, start_ns: i64) {
        let event = self.open_named(track, start_ns, Category::Projection, name);
        self.wire.put(Field::TYPE, event::SLICE_BEGIN);
        self.close(event);
    }

    fn close_projection(&mut self, track: Track, _: &Name, span: Span) {
        self.end_slice(track, span.end_ns());
    }

    fn counter(&mut self, track: Track, _: Category, _: &Name, time_ns: i64, value: f64) {
        let event = self.wire.open_event(track.serial, time_ns);
        self.wire.put(Field::TYPE, event::COUNTER);
        self.wire.put(Field::COUNTER_VALUE, value.to_bits());
        self.wire.close_event(event, None);
    }

    fn finish(&mut self) {}

    fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.wire.0
    }
}
