//! The Parquet encodings that a dataset uses.
//!
//! The `parquet` crate writes and reads the pages, the footer and the schema. The values within a
//! page are coded here, because its column API hashes a kernel's whole name for every row, cannot
//! choose an encoding per row group, and cannot add the checksum that shows a page to be damaged.
//!
//! A decoder returns `None` for bytes that make no sense.

pub(crate) mod bits;
pub(crate) mod delta;
pub(crate) mod dictionary;
pub(crate) mod hybrid;

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use proptest::prelude::*;

    use super::*;

    fn values() -> impl Strategy<Value = Vec<i64>> {
        let run = (any::<i64>(), 0..64u32, prop_oneof![1..2usize, 1..200usize]);
        let expand = |(value, shift, count): (i64, u32, usize)| vec![value >> shift; count];
        prop::collection::vec(run, 1..40)
            .prop_map(move |runs| runs.into_iter().flat_map(expand).collect())
    }

    fn config() -> ProptestConfig {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn deltas_read_back_in_any_steps(values in values(), step in 1..300usize) {
            let mut page = Vec::new();
            delta::encode(&values, &mut page);
            let mut decoder = delta::Decoder::new(page.into()).unwrap();
            let mut read = vec![0; values.len()];
            read.chunks_mut(step).for_each(|chunk| decoder.read(chunk).unwrap());
            prop_assert_eq!(read, values);
        }

        #[test]
        fn runs_read_back_in_any_steps(values in values(), width in 1..=32u32, step in 1..300usize) {
            let values: Vec<_> = values.iter().map(|value| value & ((1 << width) - 1)).collect();
            let mut page = Vec::new();
            hybrid::encode(&values, width, &mut page);
            let mut decoder = hybrid::Decoder::new(page.into(), width).unwrap();
            let mut read = vec![0; values.len()];
            read.chunks_mut(step).for_each(|chunk| decoder.read(chunk).unwrap());
            prop_assert_eq!(read, values);
        }

        #[test]
        fn decoding_random_bytes_never_panics(noise: Vec<u8>, width in 0..70u32) {
            let header = [0x80, 0x01, 0x04].as_slice();
            for page in [Bytes::from(noise.clone()), [header, &noise].concat().into()] {
                _ = delta::Decoder::new(page.clone()).and_then(|mut it| it.read(&mut [0; 999]));
                _ = hybrid::Decoder::new(page, width).and_then(|mut it| it.read(&mut [0; 999]));
            }
        }
    }
}
