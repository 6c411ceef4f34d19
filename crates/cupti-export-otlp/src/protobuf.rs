//! Single protobuf fields, for what is put together from encoded parts. Field numbers are under 16.

use prost::encoding::{WireType, encode_varint, encoded_len_varint};

fn put_key(out: &mut Vec<u8>, field: u8, kind: WireType) {
    out.push(field << 3 | kind as u8);
}

/// Begins a field whose content has to follow in `length` bytes.
pub fn put_nested(out: &mut Vec<u8>, field: u8, length: usize) {
    put_key(out, field, WireType::LengthDelimited);
    put_number(out, length as u64);
}

pub fn put_varint(out: &mut Vec<u8>, field: u8, value: u64) {
    put_key(out, field, WireType::Varint);
    put_number(out, value);
}

pub fn put_fixed(out: &mut Vec<u8>, field: u8, bits: u64) {
    put_key(out, field, WireType::SixtyFourBit);
    out.extend_from_slice(&bits.to_le_bytes());
}

/// Writes `message` as a field, with `more` of its own fields that are encoded already.
pub fn put_message(out: &mut Vec<u8>, field: u8, message: &impl prost::Message, more: &[u8]) {
    put_nested(out, field, message.encoded_len() + more.len());
    message.encode(out).expect("a Vec grows");
    out.extend_from_slice(more);
}

#[inline]
fn put_number(out: &mut Vec<u8>, value: u64) {
    if value < 0x80 { out.push(value as u8) } else { encode_varint(value, out) }
}

/// The size of a whole field with `length` bytes of content.
pub fn nested_len(length: usize) -> usize {
    varint_len(length as u64) + length
}

/// The size of a whole field that holds `value`.
pub fn varint_len(value: u64) -> usize {
    1 + encoded_len_varint(value)
}
