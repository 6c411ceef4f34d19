//! The pattern of the self-test's messages, and the check of it.

mod shared;

pub use self::shared::{SharedVerifier, Verified};
use crate::Message;

/// Each 8 bytes of a payload are the 8 before plus this. The first are source and serial number.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// Its multiples, as a table lets the compiler check several words at once.
const STEPS: [u64; 33] = {
    let (mut steps, mut index) = ([0; 33], 1);
    while index < steps.len() {
        steps[index] = STEP.wrapping_mul(index as u64);
        index += 1;
    }
    steps
};
/// More threads than any GPU runs at once.
const MAX_SOURCES: usize = 1 << 20;

/// Checks every byte of the messages that `GpuProducer::self_test` makes, and their order.
///
/// Several consumers need a [`SharedVerifier`] each.
#[derive(Clone, Debug)]
pub struct Verifier {
    /// For each source, the serial number after the last one seen.
    next: Vec<u32>,
    good: u64,
    bad: u64,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { next: vec![0; MAX_SOURCES], good: 0, bad: 0 }
    }
}

impl Verifier {
    /// A verifier for one self-test.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts each message as good if it is whole, and newer than all before it from its source.
    ///
    /// So no message is good twice, and N good ones out of N sent have each arrived exactly once.
    pub fn check<'a>(&mut self, messages: impl IntoIterator<Item = Message<'a>>) {
        let (next, mut good, mut bad) = (&mut self.next[..], 0, 0);
        for message in messages {
            match (serial_of(message), next.get_mut(message.source as usize)) {
                (Some(serial), Some(next)) if serial >= *next && serial < u32::MAX => {
                    *next = serial + 1;
                    good += 1;
                }
                _ => bad += 1,
            }
        }
        self.good += good;
        self.bad += bad;
    }

    /// How many messages were whole and in order.
    pub fn good(&self) -> u64 {
        self.good
    }

    /// How many were damaged, repeated or out of order.
    pub fn bad(&self) -> u64 {
        self.bad
    }
}

/// The serial number of a message that is whole.
#[inline(always)]
fn serial_of(message: Message<'_>) -> Option<u32> {
    let (words, tail) = message.payload.as_chunks::<8>();
    let serial = u64::from_le_bytes(*words.first()?) as u32;
    let seed = u64::from(message.source) << 32 | u64::from(serial);
    let mut wrong_bits = u64::from(message.kind ^ (serial & 127) as u8);
    if message.payload.len() == 8 {
        return (wrong_bits == 0 && u64::from_le_bytes(words[0]) == seed).then_some(serial);
    }
    let last = seed.wrapping_add(*STEPS.get(words.len())?);
    for (word, step) in words.iter().zip(&STEPS) {
        wrong_bits |= u64::from_le_bytes(*word) ^ seed.wrapping_add(*step);
    }
    tail.iter().fold(last, |rest, &byte| {
        wrong_bits |= u64::from(byte ^ rest as u8);
        rest >> 8
    });
    (wrong_bits == 0).then_some(serial)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn payload(source: u32, serial: u32) -> Vec<u8> {
        let seed = u64::from(source) << 32 | u64::from(serial);
        let words = (0..3).map(|index| seed.wrapping_add(STEP.wrapping_mul(index)));
        words.flat_map(u64::to_le_bytes).take(21).collect()
    }

    fn is_good(verifier: &mut Verifier, source: u32, kind: u8, payload: &[u8]) -> bool {
        let before = verifier.good();
        verifier.check([Message::new(source, kind, payload)]);
        verifier.good() > before
    }

    #[test]
    fn gaps_are_good_and_repeats_are_not() {
        let mut verifier = Verifier::new();
        let verdicts = [(3, 0), (3, 2), (4, 1), (3, 2), (3, 1), (u32::MAX, 0)]
            .map(|(source, n)| is_good(&mut verifier, source, n as u8, &payload(source, n)));
        assert_eq!(verdicts, [true, true, true, false, false, false]);
        assert_eq!(verifier.bad(), 3);
    }

    #[test]
    fn any_wrong_byte_is_found() {
        for length in [8, 21] {
            let (mut verifier, right) = (Verifier::new(), &payload(1, 5)[..length]);
            // The serial number's upper bytes are repeated only in a longer payload.
            for index in (0..length).filter(|&index| length > 8 || index == 0 || index > 3) {
                let mut wrong = right.to_vec();
                wrong[index] ^= 1;
                assert!(!is_good(&mut verifier, 1, 5, &wrong), "byte {index} of {length}");
            }
            assert!(!is_good(&mut verifier, 1, 6, right));
            assert!(!is_good(&mut verifier, 1, 5, &[]));
            assert!(is_good(&mut verifier, 1, 5, right));
        }
    }
}
