//! `RLE`: runs and bit-packed groups, for dictionary indices and for which rows are null.

use bytes::Bytes;

use super::bits;

/// Appends `values`, which all fit in `width` bits: as runs if those are long, and else packed.
pub fn encode<T: Copy + PartialEq + Into<i64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    const LONG_RUN: usize = 32;
    let changes = values.windows(2).filter(|pair| pair[0] != pair[1]).count();
    if changes == 0 {
        values.first().into_iter().for_each(|value| run((*value).into(), values.len(), width, out));
    } else if changes < values.len() / LONG_RUN {
        values.chunk_by(T::eq).for_each(|same| run(same[0].into(), same.len(), width, out));
    } else {
        let groups = values.len().div_ceil(8);
        bits::put_varint((groups as u64) << 1 | 1, out);
        let end = out.len() + groups * width as usize;
        bits::pack(values.iter().map(|value| (*value).into() as u64), width, out);
        out.resize(end, 0);
    }
}

/// Appends `value`, `count` times.
pub fn run(value: i64, count: usize, width: u32, out: &mut Vec<u8>) {
    bits::put_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

#[derive(Debug)]
pub struct Decoder {
    data: Bytes,
    width: u32,
    /// The byte at which the run after this one starts.
    next: usize,
    /// Values left in this run.
    left: usize,
    run: Run,
}

#[derive(Debug)]
enum Run {
    Repeated(i64),
    Packed { bit: usize },
}

impl Decoder {
    pub fn new(data: Bytes, width: u32) -> Option<Self> {
        (width <= 32).then_some(Self { data, width, next: 0, left: 0, run: Run::Repeated(0) })
    }

    /// Takes the next `count` values if they are all the same, and gives that value.
    pub fn repeated(&mut self, count: usize) -> Option<i64> {
        let Run::Repeated(value) = self.run else { return None };
        self.left = self.left.checked_sub(count)?;
        Some(value)
    }

    /// Fills `out` with the next values.
    pub fn read(&mut self, mut out: &mut [i64]) -> Option<()> {
        while !out.is_empty() {
            if self.left == 0 {
                self.start_run()?;
            }
            let now = out.split_off_mut(..self.left.min(out.len()))?;
            self.left -= now.len();
            match &mut self.run {
                Run::Repeated(value) => now.fill(*value),
                Run::Packed { bit } => {
                    bits::unpack(&self.data, *bit, self.width, now)?;
                    *bit += now.len() * self.width as usize;
                }
            }
        }
        Some(())
    }

    fn start_run(&mut self) -> Option<()> {
        let header = u32::try_from(bits::varint(&self.data, &mut self.next)?).ok()?;
        let (start, count) = (self.next, header as usize >> 1);
        if header & 1 == 1 {
            self.next += count * self.width as usize;
            (self.run, self.left) = (Run::Packed { bit: 8 * start }, 8 * count);
        } else {
            self.next += self.width.div_ceil(8) as usize;
            let value = bits::little_endian(self.data.get(start..self.next)?);
            (self.run, self.left) = (Run::Repeated(value as i64), count);
        }
        Some(())
    }
}
