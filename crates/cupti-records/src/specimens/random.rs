//! Seeded random values, biased towards the extremes at which formats break.

use super::HOSTILE_NAMES;
use crate::{Name, Span, ThreadId};

/// A SplitMix64 generator.
pub(super) struct Random(u64);

impl Random {
    /// No span starts before this. Like every real timestamp, it is too large for an `f64` to hold
    /// exactly.
    pub const FIRST_NS: i64 = 1_750_000_000_123_456_789;
    /// No span ends after this.
    pub const LAST_NS: i64 = Self::FIRST_NS + 2_000_000_000;

    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| make(self))
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.bits() as u8)
    }

    pub fn u64(&mut self) -> u64 {
        match self.below(8) {
            0 => 0,
            1 => u64::MAX,
            2 => self.bits(),
            3 | 4 => self.bits() >> self.below(64),
            _ => self.below(8),
        }
    }

    pub fn u32(&mut self) -> u32 {
        self.u64() as u32
    }

    /// Any float but NaN, which would make a record differ from itself.
    pub fn float(&mut self) -> f64 {
        match self.below(4) {
            0 => self.pick(&[0.0, f64::MAX, f64::MIN_POSITIVE, f64::INFINITY, f64::NEG_INFINITY]),
            1 => self.below(100) as f64,
            _ => self.bits() as i64 as f64 / 1e13,
        }
    }

    pub fn thread(&mut self) -> ThreadId {
        ThreadId(self.u64() as i64)
    }

    pub fn name(&mut self) -> Name {
        match self.below(32) {
            0 => format!("long<{}>", "Tile<128, 64>, ".repeat(300)).into(),
            1..16 => self.pick(HOSTILE_NAMES).into(),
            _ => format!("name_{}", self.below(20)).into(),
        }
    }

    /// One span in four starts on a coarse grid, so that some start together.
    pub fn span(&mut self) -> Span {
        let offset = self.below(1_000_000_000);
        let offset = if self.below(4) == 0 { offset.next_multiple_of(100_000_000) } else { offset };
        let start_ns = Self::FIRST_NS + offset as i64;
        Span::between(start_ns, start_ns + (self.u64() % 1_000_000) as i64)
    }
}
