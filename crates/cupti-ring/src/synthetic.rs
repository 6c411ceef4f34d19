//! The pattern of the self-test's messages, and the check of it.

use crate::Message;

/// Each 8 bytes of a payload are the 8 before plus this. The first are source and serial number.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// More threads than any GPU runs at once.
const MOST_SOURCES: usize = 1 << 22;

/// Checks every byte of the messages that `GpuProducer::self_test` makes, and their order.
#[derive(Clone, Debug, Default)]
pub struct Verifier {
    /// For each source, the serial number after the last one seen.
    next: Vec<u32>,
    good: u64,
    bad: u64,
}

impl Verifier {
    /// A verifier for one self-test.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts `message` as good if it is whole, and newer than all before it from its source.
    ///
    /// So no message is good twice, and N good ones out of N sent have each arrived exactly once.
    #[inline]
    pub fn check(&mut self, message: Message<'_>) -> bool {
        let good = serial_of(message).is_some_and(|serial| self.advance(message.source, serial));
        *(if good { &mut self.good } else { &mut self.bad }) += 1;
        good
    }

    /// How many messages were whole and in order.
    pub fn good(&self) -> u64 {
        self.good
    }

    /// How many were damaged, repeated or out of order.
    pub fn bad(&self) -> u64 {
        self.bad
    }

    #[inline]
    fn advance(&mut self, source: u32, serial: u32) -> bool {
        let source = source as usize;
        if source >= self.next.len() {
            if source >= MOST_SOURCES {
                return false;
            }
            self.next.resize(source + 1, 0);
        }
        let newer = serial >= self.next[source];
        if newer {
            self.next[source] = serial.saturating_add(1);
        }
        newer
    }
}

/// The serial number of a message that is whole.
#[inline]
fn serial_of(message: Message<'_>) -> Option<u32> {
    let (words, tail) = message.payload.as_chunks::<8>();
    let serial = u64::from_le_bytes(*words.first()?) as u32;
    let mut expected = u64::from(message.source) << 32 | u64::from(serial);
    let mut wrong_bits = u64::from(message.kind ^ (serial & 127) as u8);
    for word in words {
        wrong_bits |= u64::from_le_bytes(*word) ^ expected;
        expected = expected.wrapping_add(STEP);
    }
    let whole = wrong_bits == 0 && tail.iter().zip(expected.to_le_bytes()).all(|(a, b)| *a == b);
    whole.then_some(serial)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payload(source: u32, serial: u32) -> Vec<u8> {
        let seed = u64::from(source) << 32 | u64::from(serial);
        let words = (0..3).map(|index| seed.wrapping_add(STEP.wrapping_mul(index)));
        words.flat_map(u64::to_le_bytes).take(21).collect()
    }

    #[test]
    fn gaps_are_good_and_repeats_are_not() {
        let mut verifier = Verifier::new();
        let verdicts = [(3, 0), (3, 2), (4, 1), (3, 2), (3, 1), (u32::MAX, 0)]
            .map(|(source, n)| verifier.check(Message::new(source, n as u8, &payload(source, n))));
        assert_eq!(verdicts, [true, true, true, false, false, false]);
        assert_eq!((verifier.good(), verifier.bad()), (3, 3));
    }

    #[test]
    fn any_wrong_byte_is_found() {
        for index in 0..21 {
            let mut bytes = payload(1, 5);
            bytes[index] ^= 0x80;
            assert!(!Verifier::new().check(Message::new(1, 5, &bytes)), "byte {index}");
        }
        assert!(!Verifier::new().check(Message::new(1, 6, &payload(1, 5))));
        assert!(!Verifier::new().check(Message::new(1, 5, &[])));
    }
}
