//! The pattern of the self-test's messages, and the check of it.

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
    #[inline(always)]
    pub fn check(&mut self, message: Message<'_>) -> bool {
        let good = serial_of(message).is_some_and(|serial| self.advance(message.source, serial));
        self.good += u64::from(good);
        self.bad += u64::from(!good);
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
        match self.next.get_mut(source as usize) {
            Some(next) if serial >= *next => *next = serial.saturating_add(1),
            Some(_) => return false,
            None => return self.admit(source, serial),
        }
        true
    }

    #[cold]
    fn admit(&mut self, source: u32, serial: u32) -> bool {
        self.next.resize((source as usize + 1).next_power_of_two().min(MOST_SOURCES), 0);
        (source as usize) < MOST_SOURCES && self.advance(source, serial)
    }
}

/// The serial number of a message that is whole.
#[inline(always)]
fn serial_of(message: Message<'_>) -> Option<u32> {
    let (words, tail) = message.payload.as_chunks::<8>();
    let serial = u64::from_le_bytes(*words.first()?) as u32;
    let seed = u64::from(message.source) << 32 | u64::from(serial);
    let mut wrong_bits = u64::from(message.kind ^ (serial & 127) as u8);
    for (word, step) in words.iter().zip(&STEPS) {
        wrong_bits |= u64::from_le_bytes(*word) ^ seed.wrapping_add(*step);
    }
    let last = seed.wrapping_add(*STEPS.get(words.len())?).to_le_bytes();
    let whole = wrong_bits == 0 && (tail.is_empty() || last.starts_with(tail));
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
