//! A card's energy over time, in bounded memory.

use cupti_records::Span;

/// The pieces that all cards share, and the least and most of one.
const ALL_PIECES: usize = 1 << 21;
const MIN_PIECES: usize = 256;
const MAX_PIECES: usize = 1 << 16;

/// A stretch in which the power is taken to be constant.
#[derive(Clone, Copy, Debug)]
struct Piece {
    span: Span,
    joules: f64,
}

impl Piece {
    /// Takes in `next` if it follows with no gap and this piece is shorter than `length_ns`.
    fn absorbs(&mut self, next: Self, length_ns: i64) -> bool {
        let fits =
            self.span.end_ns() == next.span.start_ns() && self.span.duration_ns() < length_ns;
        if fits {
            self.span = Span::between(self.span.start_ns(), next.span.end_ns());
            self.joules += next.joules;
        }
        fits
    }
}

#[derive(Debug, Default)]
pub(super) struct Energy {
    /// In order, and without overlap.
    pieces: Vec<Piece>,
    /// Shorter pieces are joined. It grows whenever there are too many.
    least_ns: i64,
}

impl Energy {
    /// Adds a stretch that follows all others, on one of so many `cards`.
    pub fn add(&mut self, span: Span, joules: f64, cards: usize) {
        let piece = Piece { span, joules };
        if self.pieces.last_mut().is_some_and(|last| last.absorbs(piece, self.least_ns)) {
            return;
        }
        let most = (ALL_PIECES / cards.max(1)).clamp(MIN_PIECES, MAX_PIECES);
        if self.pieces.len() >= most && self.least_ns < i64::MAX {
            self.least_ns = self.least_ns.max(span.duration_ns()).saturating_mul(2);
            self.pieces.dedup_by(|next, last| last.absorbs(*next, self.least_ns));
        }
        // Pieces with gaps between them cannot be joined, and then later energy is not known.
        if self.pieces.len() < most {
            self.pieces.push(piece);
        }
    }

    /// The energy used in `span`, if readings cover all of it.
    pub fn joules_in(&self, span: Span) -> Option<f64> {
        let first = self.pieces.partition_point(|it| it.span.end_ns() <= span.start_ns());
        let (mut from_ns, mut joules) = (span.start_ns(), 0.0);
        for piece in &self.pieces[first..] {
            if piece.span.start_ns() > from_ns {
                break;
            }
            let until_ns = piece.span.end_ns().min(span.end_ns());
            joules += piece.joules * (until_ns - from_ns) as f64 / piece.span.duration_ns() as f64;
            if until_ns == span.end_ns() {
                return Some(joules);
            }
            from_ns = until_ns;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_interpolated_and_unknown_across_a_gap() {
        let mut energy = Energy::default();
        for (start_ns, joules) in [(100, 10.0), (200, 30.0), (400, 50.0)] {
            energy.add(Span::between(start_ns, start_ns + 100), joules, 1);
        }
        let spans = [(150, 250), (200, 300), (50, 150), (250, 450), (450, 501)];
        let joules = spans.map(|(from, to)| energy.joules_in(Span::between(from, to)));
        assert_eq!(joules, [Some(20.0), Some(30.0), None, None, None]);
    }

    #[test]
    fn a_long_run_keeps_its_total_in_few_pieces() {
        let mut energy = Energy::default();
        (1..=10_000).for_each(|at| energy.add(Span::between(at, at + 1), 2.0, usize::MAX));
        assert!(energy.pieces.len() <= MIN_PIECES);
        assert_eq!(energy.joules_in(Span::between(1, 10_001)), Some(20_000.0));
    }
}
