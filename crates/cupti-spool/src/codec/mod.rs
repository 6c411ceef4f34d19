//! Encodes records as bytes. Integers have variable length, times and ids are stored as
//! differences, and each name's text is stored once in a frame.

mod records;
mod values;

use cupti_records::{Interner, Name};
use foldhash::HashMap;

/// A value that can be written to a frame and read back. Reading gives `None` for bad bytes.
pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Encoder);
    fn get(input: &mut Decoder<'_>) -> Option<Self>;
}

/// Numbers that change little from one record to the next, and are stored as differences.
#[derive(Clone, Copy)]
pub(crate) enum Series {
    Time,
    Process,
    Thread,
    Range,
    Correlation,
    Frame,
    Stack,
    Node,
}

type PreviousValues = [i64; Series::Node as usize + 1];

/// Builds the payload of one frame.
#[derive(Debug, Default)]
pub(crate) struct Encoder {
    pub bytes: Vec<u8>,
    previous: PreviousValues,
    names: HashMap<Name, u64>,
}

impl Encoder {
    /// Forgets all that the next frame must not depend on, and keeps the allocations.
    pub fn reset(&mut self) {
        self.bytes.clear();
        self.previous = PreviousValues::default();
        self.names.clear();
    }

    #[inline]
    fn unsigned(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    #[inline]
    fn signed(&mut self, value: i64) {
        self.unsigned(((value << 1) ^ (value >> 63)) as u64);
    }

    #[inline]
    fn next_of(&mut self, series: Series, value: i64) {
        let previous = std::mem::replace(&mut self.previous[series as usize], value);
        self.signed(value.wrapping_sub(previous));
    }

    fn slice(&mut self, bytes: &[u8]) {
        self.unsigned(bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes the name's number within the frame, and its text the first time.
    #[inline]
    fn name(&mut self, name: &Name) {
        if let Some(&number) = self.names.get(name) {
            return self.unsigned(number);
        }
        let number = self.names.len() as u64;
        self.names.insert(name.clone(), number);
        self.unsigned(number);
        self.slice(name.as_bytes());
    }
}

/// Reads the payload of one frame.
pub(crate) struct Decoder<'a> {
    bytes: &'a [u8],
    /// The frame's format version. Fields that were added in later versions keep their defaults.
    version: u32,
    previous: PreviousValues,
    names: Vec<Name>,
    interner: &'a mut Interner,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], version: u32, interner: &'a mut Interner) -> Self {
        Self { bytes, version, previous: PreviousValues::default(), names: Vec::new(), interner }
    }

    #[inline]
    fn unsigned(&mut self) -> Option<u64> {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = *self.bytes.split_off_first()?;
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
    }

    #[inline]
    fn signed(&mut self) -> Option<i64> {
        let value = self.unsigned()?;
        Some((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    fn next_of(&mut self, series: Series) -> Option<i64> {
        let step = self.signed()?;
        let previous = &mut self.previous[series as usize];
        *previous = previous.wrapping_add(step);
        Some(*previous)
    }

    fn slice(&mut self) -> Option<&'a [u8]> {
        let length = usize::get(self)?;
        self.bytes.split_off(..length)
    }

    #[inline]
    fn name(&mut self) -> Option<Name> {
        let number = usize::get(self)?;
        if number == self.names.len() {
            let text = self.slice()?;
            self.names.push(self.interner.intern(text));
        }
        self.names.get(number).cloned()
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::Record;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::version::CURRENT;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_series_reads_back(values: Vec<i64>) {
            let (mut out, mut names) = (Encoder::default(), Interner::new());
            values.iter().for_each(|value| out.next_of(Series::Time, *value));
            let mut input = Decoder::new(&out.bytes, CURRENT, &mut names);
            let read = Vec::from_iter(std::iter::from_fn(|| input.next_of(Series::Time)));
            prop_assert_eq!(read, values);
        }

        /// Small bytes pass the checks of tags and lengths, and so get deep into each record.
        #[test]
        fn whatever_decodes_is_a_stable_record(
            bytes in prop::collection::vec(prop_oneof![6 => 0..3u8, 2 => 0..30u8, 1 => any::<u8>()], 0..120),
        ) {
            let mut names = Interner::new();
            let mut encode_again = |bytes: &[u8]| {
                let mut out = Encoder::default();
                Record::get(&mut Decoder::new(bytes, CURRENT, &mut names))?.put(&mut out);
                Some(out.bytes)
            };
            if let Some(clean) = encode_again(&bytes) {
                prop_assert_eq!(encode_again(&clean), Some(clean));
            }
        }
    }
}
