//! Turns a block of samples, and the work that ran during them, into linear equations.

use cupti_records::Span;

use super::timing::Timing;

/// More terms than this in one block mean thousands of kernels at once, which no GPU runs.
const MAX_TERMS: usize = 1 << 22;

/// A quantity for which the fit finds each kernel's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantity {
    /// Bytes read from DRAM.
    Read,
    /// Bytes written to DRAM.
    Written,
    /// Nanoseconds in which the average SM had a warp.
    SmActive,
    /// Nanoseconds in which the average tensor pipe was at work.
    TensorActive,
    /// Nanoseconds in which the average SM issued all the instructions that it could.
    Issuing,
}

impl Quantity {
    pub const ALL: [Self; 5] =
        [Self::Read, Self::Written, Self::SmActive, Self::TensorActive, Self::Issuing];

    /// Whether its amounts are bytes. The others' are nanoseconds.
    pub fn is_traffic(self) -> bool {
        matches!(self, Self::Read | Self::Written)
    }

    /// The quantity that one of NVIDIA's metrics measures. Its names vary between chips.
    pub fn of(metric: &str) -> Option<Self> {
        let (counter, rollup) = metric.split_once('.')?;
        let is_share = rollup == "avg.pct_of_peak_sustained_elapsed";
        match counter {
            "dram__bytes_read" | "dram__bytes_op_read" if rollup == "sum" => Some(Self::Read),
            "dram__bytes_write" | "dram__bytes_op_write" if rollup == "sum" => Some(Self::Written),
            "sm__cycles_active" if is_share => Some(Self::SmActive),
            "sm__inst_executed" | "sm__inst_executed_realtime" if is_share => Some(Self::Issuing),
            _ if is_share && counter.starts_with("sm__") && counter.contains("pipe_tensor") => {
                Some(Self::TensorActive)
            }
            _ => None,
        }
    }

    /// A sample's value as an amount that adds up over time.
    pub fn amount(self, value: f64, span: Span) -> f64 {
        if self.is_traffic() { value } else { value / 100.0 * span.duration_ns() as f64 }
    }
}

/// One sampling interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub span: Span,
    /// By [`Quantity`].
    pub amounts: [Option<f64>; Quantity::ALL.len()],
}

impl Sample {
    pub fn get(&self, quantity: Quantity) -> Option<f64> {
        self.amounts[quantity as usize]
    }
}

/// One kernel, copy or set.
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkSpan {
    pub span: Span,
    /// The index of the unknown that it shares with work of the same kind.
    pub column: usize,
}

/// How many nanoseconds of one column's work fall in one sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub row: usize,
    pub column: usize,
    pub ns: f64,
}

/// Samples in time order that do not overlap, and all work near them in start order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block<'a> {
    pub samples: &'a [Sample],
    pub pieces: &'a [WorkSpan],
}

impl Block<'_> {
    /// The overlaps of work with samples, piece by piece. A piece's terms are scaled to add up to
    /// its whole duration whatever the timing, so that a rate means the same in every block.
    pub fn terms(&self, timing: Timing) -> Vec<Term> {
        let (mut terms, mut first) = (Vec::new(), 0);
        for &WorkSpan { span, column } in self.pieces {
            let start = span.start_ns().saturating_sub(timing.offset_ns);
            let end = span.end_ns().saturating_sub(timing.offset_ns);
            first +=
                self.samples[first..].iter().take_while(|it| it.span.end_ns() <= start).count();
            let start = start + timing.ramp_ns.min(span.duration_ns() / 2);
            let scale = span.duration_ns() as f64 / (end - start).max(1) as f64;
            let samples = self.samples.iter().enumerate().skip(first);
            for (row, sample) in samples.take_while(|(_, it)| it.span.start_ns() < end) {
                let overlap = end.min(sample.span.end_ns()) - start.max(sample.span.start_ns());
                if overlap > 0 {
                    terms.push(Term { row, column, ns: overlap as f64 * scale });
                }
            }
            if terms.len() > MAX_TERMS {
                return Vec::new();
            }
        }
        terms
    }

    /// The same block, cut down to at most `rows` samples from its middle and the work within
    /// `max_distance_ns` of them.
    pub fn middle(&self, rows: usize, max_distance_ns: i64) -> (&[Sample], Vec<WorkSpan>) {
        let trimmed = self.samples.len().saturating_sub(rows) / 2;
        let samples = &self.samples[trimmed..self.samples.len() - trimmed];
        let (Some(first), Some(last)) = (samples.first(), samples.last()) else {
            return (samples, Vec::new());
        };
        let is_near = |piece: &&WorkSpan| {
            piece.span.end_ns() >= first.span.start_ns() - max_distance_ns
                && piece.span.start_ns() - max_distance_ns <= last.span.end_ns()
        };
        (samples, self.pieces.iter().filter(is_near).copied().collect())
    }
}
