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
    pub(super) const SOURCE_LOCATION_IID: Self = Self::varint(34);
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
        self.append(Word::varint(Field::PACKET.0));
        packet.encode_length_delimited(&mut self.0).expect("a Vec takes any bytes");
    }

    /// Starts a packet and the event in it, whose other fields follow.
    #[inline]
    pub(super) fn open_event(&mut self, track_uuid: u32, time_ns: i64) -> OpenEvent {
        let packet = self.0.len() + 1;
        self.append(
            Word::opening(Field::PACKET).then(Word::field(Field::TIMESTAMP, time_ns as u64)),
        );
        let before = Word::field(Field::SEQUENCE_ID, SEQUENCE.into())
            .then(Word::field(Field::SEQUENCE_FLAGS, NEEDS_INCREMENTAL_STATE))
            .then(Word::opening(Field::TRACK_EVENT));
        let event = self.0.len() + before.length - 1;
        self.append(before.then(Word::field(Field::TRACK_UUID, track_uuid.into())));
        OpenEvent(packet, event)
    }

    /// Ends the event and its packet. `new_texts` are the interned texts that this event is the
    /// first to use.
    #[inline]
    pub(super) fn close_event(&mut self, open: OpenEvent, new_texts: Option<Box<InternedData>>) {
        let OpenEvent(packet, event) = open;
        self.close(event);
        if new_texts.is_some() {
            let rest = Packet { interned_data: new_texts, ..Packet::default() };
            rest.encode(&mut self.0).expect("a Vec takes any bytes");
        }
        self.close(packet);
    }

    #[inline(always)]
    pub(super) fn annotation(&mut self, key_iid: u64, field: Field, bits: u64) {
        let (key, value) = (Word::field(Field::KEY_IID, key_iid), Word::field(field, bits));
        let length = Word::byte((key.length + value.length) as u8);
        self.append(Word::varint(Field::DEBUG_ANNOTATION.0).then(length).then(key));
        self.append(value);
    }

    /// Writes a number, or the bits of a double.
    #[inline(always)]
    pub(super) fn put(&mut self, field: Field, bits: u64) {
        self.append(Word::field(field, bits));
    }

    #[inline(always)]
    fn append(&mut self, word: Word) {
        let end = self.0.len() + word.length;
        self.0.extend_from_slice(&word.bytes.to_le_bytes());
        self.0.truncate(end);
    }

    /// Fills in the length at `at`, which was given one byte.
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

/// Up to 16 bytes, put together in registers. Pushing them one by one is slower.
#[derive(Clone, Copy)]
struct Word {
    bytes: u128,
    length: usize,
}

impl Word {
    #[inline(always)]
    fn byte(byte: u8) -> Self {
        Self { bytes: byte.into(), length: 1 }
    }

    #[inline(always)]
    fn varint(value: u64) -> Self {
        if value < 0x80 {
            return Self::byte(value as u8);
        }
        // Spread the value into groups of seven bits, one in each byte: first the halves move
        // apart, then the quarters, then the eighths.
        let mut low = (value & 0x0fff_ffff) | (value & 0x00ff_ffff_f000_0000) << 4;
        low = (low & 0x0000_3fff_0000_3fff) | (low & 0x0fff_c000_0fff_c000) << 2;
        low = (low & 0x007f_007f_007f_007f) | (low & 0x3f80_3f80_3f80_3f80) << 1;
        let high = (value >> 56 & 0x7f) | (value >> 63) << 8;
        let length = value.ilog2() as usize / 7 + 1;
        let continuations = 0x80_8080_8080_8080_8080 >> (8 * (10 - length));
        Self { bytes: u128::from(low) | u128::from(high) << 64 | continuations, length }
    }

    #[inline(always)]
    fn field(field: Field, bits: u64) -> Self {
        let is_varint = field.0 & 7 == 0;
        let value =
            if is_varint { Self::varint(bits) } else { Self { bytes: bits.into(), length: 8 } };
        Self::varint(field.0).then(value)
    }

    /// The start of a message, with a byte for its length.
    #[inline(always)]
    fn opening(field: Field) -> Self {
        Self::varint(field.0).then(Self::byte(0))
    }

    #[inline(always)]
    fn then(self, next: Self) -> Self {
        debug_assert!(self.length + next.length <= 16);
        Self {
            bytes: self.bytes | next.bytes << (8 * self.length),
            length: self.length + next.length,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_written_as_prost_writes_them() {
        for value in
            (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits, 0xa5c3_96e1_7b2d_48f1 >> bits])
        {
            let mut wire = Wire::default();
            wire.put(Field::varint(1), value);
            assert_eq!(wire.0, value.encode_to_vec());
        }
    }
}
