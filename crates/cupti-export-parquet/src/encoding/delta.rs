//! `DELTA_BINARY_PACKED`: the differences between neighbours, for times and ids.

use bytes::Bytes;

use super::bits;

/// The format's smallest miniblock, so that one large step in time widens as few neighbouring
/// values as possible.
const MINIBLOCK: usize = 32;
const MINIBLOCKS: usize = 4;
const BLOCK: usize = MINIBLOCK * MINIBLOCKS;

pub fn encode(values: &[i64], out: &mut Vec<u8>) {
    [BLOCK, MINIBLOCKS, values.len()].into_iter().for_each(|n| bits::put_varint(n as u64, out));
    let (&(mut previous), rest) = values.split_first().unwrap_or((&0, &[]));
    bits::put_zigzag(previous, out);
    for block in rest.chunks(BLOCK) {
        let mut deltas = [0; BLOCK];
        for (delta, value) in deltas.iter_mut().zip(block) {
            *delta = value.wrapping_sub(std::mem::replace(&mut previous, *value));
        }
        let least = deltas[..block.len()].iter().copied().fold(i64::MAX, i64::min);
        deltas[..block.len()].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least));
        let (miniblocks, _) = deltas.as_chunks::<MINIBLOCK>();
        let widths: [_; MINIBLOCKS] = std::array::from_fn(|index| width(&miniblocks[index]));
        bits::put_zigzag(least, out);
        out.extend(widths);
        for (miniblock, width) in miniblocks.iter().zip(widths) {
            bits::pack(miniblock.iter().map(|delta| *delta as u64), width.into(), out);
        }
    }
}

fn width(deltas: &[i64]) -> u8 {
    match 64 - deltas.iter().fold(0, |all, delta| all | delta).leading_zeros() as u8 {
        // Small deltas come from ids, which repeat with the program's loop. Byte-aligning them lets
        // the compressor find the repeats.
        1..8 => 8,
        width => width,
    }
}

#[derive(Debug)]
pub struct Decoder {
    data: Bytes,
    /// The byte at which the next block starts.
    next: usize,
    /// The values of this block, of which the first `taken` have been read.
    block: Box<[i64; BLOCK]>,
    taken: usize,
}

impl Decoder {
    /// Reads only the sizes of block that [`encode`] writes.
    pub fn new(data: Bytes) -> Option<Self> {
        let mut next = 0;
        let mut number = || bits::varint(&data, &mut next);
        let (sizes, _count) = ((number()?, number()?), number()?);
        let block = Box::new([bits::zigzag(&data, &mut next)?; BLOCK]);
        let decoder = Self { data, next, block, taken: BLOCK - 1 };
        (sizes == (BLOCK as u64, MINIBLOCKS as u64)).then_some(decoder)
    }

    /// Fills `out` with the next values.
    pub fn read(&mut self, mut out: &mut [i64]) -> Option<()> {
        while !out.is_empty() {
            if self.taken == BLOCK {
                self.decode_block()?;
            }
            let now = out.split_off_mut(..out.len().min(BLOCK - self.taken))?;
            now.copy_from_slice(&self.block[self.taken..][..now.len()]);
            self.taken += now.len();
        }
        Some(())
    }

    fn decode_block(&mut self) -> Option<()> {
        let mut previous = self.block[BLOCK - 1];
        let least = bits::zigzag(&self.data, &mut self.next)?;
        let widths = self.data.get(self.next..self.next + MINIBLOCKS)?;
        self.next += MINIBLOCKS;
        for (miniblock, &width) in self.block.chunks_mut(MINIBLOCK).zip(widths) {
            bits::unpack(
                &self.data,
                8 * self.next,
                (width <= 64).then_some(width)?.into(),
                miniblock,
            )?;
            self.next += MINIBLOCK / 8 * usize::from(width);
        }
        for value in self.block.iter_mut() {
            previous = previous.wrapping_add(least).wrapping_add(*value);
            *value = previous;
        }
        self.taken = 0;
        Some(())
    }
}
