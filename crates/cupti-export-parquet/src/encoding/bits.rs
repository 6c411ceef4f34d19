//! Bit packing and variable-length integers, lowest bits first.

/// Appends `values` at `width` bits each, padded with zeros to a whole byte.
#[inline]
pub fn pack(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    if width == 8 {
        return out.extend(values.map(|value| value as u8));
    }
    let (mut word, mut filled) = (0u64, 0);
    for value in values {
        word |= value << filled;
        filled += width;
        if filled >= 64 {
            out.extend_from_slice(&word.to_le_bytes());
            filled -= 64;
            word = value.unbounded_shr(width - filled);
        }
    }
    out.extend_from_slice(&word.to_le_bytes()[..filled.div_ceil(8) as usize]);
}

/// Fills `out` with values of `width` bits (64 at most), from bit `at` of `data` on.
#[inline]
pub fn unpack(data: &[u8], at: usize, width: u32, out: &mut [i64]) -> Option<()> {
    let step = width as usize;
    let used = data.get(at / 8..(at + step * out.len()).div_ceil(8))?;
    match width {
        0 => out.fill(0),
        8 => out.iter_mut().zip(used).for_each(|(value, byte)| *value = i64::from(*byte)),
        _ => {
            let mask = u64::MAX >> (64 - width);
            for (value, at) in out.iter_mut().zip((at..).step_by(step)) {
                let word = match data[at / 8..].first_chunk() {
                    Some(word) if width <= 56 => u64::from_le_bytes(*word) >> (at % 8),
                    _ => (little_endian(&data[at / 8..]) >> (at % 8)) as u64,
                };
                *value = (word & mask) as i64;
            }
        }
    }
    Some(())
}

/// The number in the first 16 of `bytes`.
pub fn little_endian(bytes: &[u8]) -> u128 {
    let (mut word, length) = ([0; 16], bytes.len().min(16));
    word[..length].copy_from_slice(&bytes[..length]);
    u128::from_le_bytes(word)
}

pub fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Reads the number at byte `at`, and moves `at` past it.
pub fn varint(data: &[u8], at: &mut usize) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *data.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub fn put_zigzag(value: i64, out: &mut Vec<u8>) {
    put_varint((value << 1 ^ value >> 63) as u64, out);
}

/// Like [`varint`], for a signed number.
pub fn zigzag(data: &[u8], at: &mut usize) -> Option<i64> {
    varint(data, at).map(|coded| (coded >> 1) as i64 ^ -((coded & 1) as i64))
}
