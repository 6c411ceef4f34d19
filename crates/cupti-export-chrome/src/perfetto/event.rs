//! Writes the packets that hold a `TrackEvent`, field by field.
//!
//! These are nearly all of a trace. prost measures a nested message again at every level, which
//! halves the speed, so here a length is filled in once its message has been written.

use prost::Message;

use super::proto::{InternedData, Packet, SEQUENCE};

/// A field's number and wire type.
#[derive(Clone, Copy)]
pub(super) struct Field(u64);

impl Field {
    const fn varint(number: u64) -> Self {
        Self(number << 3)
    }

    const fn fixed64(number: u64) -> Self {
        Self(number << 3 | 1)
    }

    const fn message(number: u64) -> Self {
        Self(number << 3 | 2)
    }

    // Trace and TracePacket
    const PACKET: Self = Self::message(1);
    const TIMESTAMP: Self = Self::varint(8);
    const SEQUENCE_ID: Self = Self::varint(10);
    const TRACK_EVENT: Self = Self::message(11);
    const SEQUENCE_FLAGS: Self = Self::varint(13);

    // TrackEvent
    pub(super) const CATEGORY_IID: Self = Self::varint(3);
    const DEBUG_ANNOTATION: Self = Self::message(4);
    pub(super) const TYPE: Self = Self::varint(9);
    pub(super) const NAME_IID: Self = Self::varint(10);
    const TRACK_UUID: Self = Self::varint(11);
    pub(super) const COUNTER_VALUE: Self = Self::fixed64(44);
    pub(super) const FLOW_ID: Self = Self::fixed64(47);
    pub(super) const TERMINATING_FLOW_ID: Self = Self::fixed64(48);

    // DebugAnnotation
    const KEY_IID: Self = Self::varint(1);
    pub(super) const BOOL: Self = Self::varint(2);
    pub(super) const UNSIGNED: Self = Self::varint(3);
    pub(super) const INT: Self = Self::varint(4);
    pub(super) const DOUBLE: Self = Self::fixed64(5);
    pub(super) const TEXT_IID: Self = Self::varint(17);
}

/// The values of [`Field::TYPE`].
pub(super) const SLICE_BEGIN: u64 = 1;
pub(super) const SLICE_END: u64 = 2;
pub(super) const INSTANT: u64 = 3;
pub(super) const COUNTER: u64 = 4;

const NEEDS_INCREMENTAL_STATE: u64 = 2;

/// The bytes of a `Trace`.
#[derive(Default)]
pub(super) struct Wire(pub(super) Vec<u8>);

/// Where the lengths of an unfinished packet and of its event go.
#[must_use]
pub(super) struct OpenEvent(usize, usize);

impl Wire {
    pub(super) fn packet(&mut self, packet: &Packet) {
        self.varint(Field::PACKET.0);
        packet.encode_length_delimited(&mut self.0).expect("a Vec takes any bytes");
    }

    /// Starts a packet and the event in it, whose other fields follow.
    #[inline]
    pub(super) fn open_event(&mut self, track_uuid: u32, time_ns: i64) -> OpenEvent {
        let packet = self.open(Field::PACKET);
        self.put(Field::TIMESTAMP, time_ns as u64);
        self.put(Field::SEQUENCE_ID, SEQUENCE.into());
        self.put(Field::SEQUENCE_FLAGS, NEEDS_INCREMENTAL_STATE);
        let event = self.open(Field::TRACK_EVENT);
        self.put(Field::TRACK_UUID, track_uuid.into());
        OpenEvent(packet, event)
    }

    /// Ends them, with the texts that the event is the first to use.
    #[inline]
    pub(super) fn close_event(&mut self, open: OpenEvent, news: Option<Box<InternedData>>) {
        let OpenEvent(packet, event) = open;
        self.close(event);
        if news.is_some() {
            let rest = Packet { interned_data: news, ..Packet::default() };
            rest.encode(&mut self.0).expect("a Vec takes any bytes");
        }
        self.close(packet);
    }

    #[inline(always)]
    pub(super) fn annotation(&mut self, key_iid: u64, field: Field, bits: u64) {
        let annotation = self.open(Field::DEBUG_ANNOTATION);
        self.put(Field::KEY_IID, key_iid);
        self.put(field, bits);
        self.close(annotation);
    }

    /// Writes a number, or the bits of a double.
    #[inline(always)]
    pub(super) fn put(&mut self, field: Field, bits: u64) {
        self.varint(field.0);
        match field.0 & 7 {
            0 => self.varint(bits),
            _ => self.0.extend_from_slice(&bits.to_le_bytes()),
        }
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    /// Starts a message, leaving one byte for its length.
    #[inline(always)]
    fn open(&mut self, field: Field) -> usize {
        self.varint(field.0);
        self.0.push(0);
        self.0.len() - 1
    }

    #[inline(always)]
    fn close(&mut self, mut at: usize) {
        let mut length = self.0.len() - at - 1;
        while length >= 0x80 {
            self.0.insert(at, length as u8 | 0x80);
            (at, length) = (at + 1, length >> 7);
        }
        self.0[at] = length as u8;
    }
}
