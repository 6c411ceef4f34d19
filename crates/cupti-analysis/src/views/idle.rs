//! The gaps in which a GPU runs nothing, by cause and by what the host was in the middle of.

use cupti_records::Name;

use crate::groups::ranked;
use crate::table::row;
use crate::units::{Tally, ratio, total};
use crate::views::ranges::{Label, Ranges};

row! {
    /// The idle time of one cause, while one range was open.
    pub struct IdleRow {
        /// What the GPU waited for: `host`, `other_stream`, `between_launches`, `not_traced` or
        /// `unknown`.
        cause: &'static str => Text "cause",
        /// How many gaps there were. One that spans several ranges counts in each.
        count: u64 => Count "gaps",
        /// Their time.
        idle_ns: i64 => Nanoseconds "idle",
        /// Its part of all idle time.
        share: f64 => Fraction "share",
        /// The mean gap.
        mean_ns: f64 => Nanoseconds "mean",
        /// The longest gap.
        max_ns: i64 => Nanoseconds "max",
        /// The innermost range that was open on the host or, with none, the outermost operator.
        range: Option<Name> => Text "range open",
    }
}

/// Why the work that ends a gap did not start earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Its launch call had not returned when the GPU ran dry.
    Host,
    /// It was queued, and the last work before it ran on another stream.
    OtherStream,
    /// It was queued behind the last work, on the same stream.
    BetweenLaunches,
    /// Tracing was off, so the GPU may not have been idle at all.
    NotTraced,
    /// Its launch is not in the trace.
    Unknown,
}

impl Cause {
    const ALL: [Self; 5] =
        [Self::Host, Self::OtherStream, Self::BetweenLaunches, Self::NotTraced, Self::Unknown];

    pub const fn label(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::OtherStream => "other_stream",
            Self::BetweenLaunches => "between_launches",
            Self::NotTraced => "not_traced",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    count: u64,
    idle_ns: i64,
    max_ns: i64,
}

/// By cause, for no range and then for each label.
#[derive(Debug, Default)]
pub(crate) struct Idle(Vec<[Totals; Cause::ALL.len()]>);

impl Idle {
    #[inline]
    pub fn observe(&mut self, cause: Cause, range: Option<Label>, idle_ns: i64) {
        let index = range.map_or(0, |label| label as usize + 1);
        if self.0.len() <= index {
            self.0.resize(index + 1, Default::default());
        }
        let totals = &mut self.0[index][cause as usize];
        totals.count += 1;
        totals.idle_ns.tally(idle_ns);
        totals.max_ns = totals.max_ns.max(idle_ns);
    }

    pub fn rows(&self, ranges: &Ranges) -> Vec<IdleRow> {
        let all_ns = total(self.0.iter().flatten().map(|totals| totals.idle_ns));
        let rows = self.0.iter().enumerate().flat_map(|(index, causes)| {
            let seen = Cause::ALL.iter().zip(causes).filter(|(_, totals)| totals.count > 0);
            seen.map(move |(cause, totals)| IdleRow {
                cause: cause.label(),
                count: totals.count,
                idle_ns: totals.idle_ns,
                share: ratio(totals.idle_ns, all_ns),
                mean_ns: totals.idle_ns as f64 / totals.count as f64,
                max_ns: totals.max_ns,
                range: ranges.name((index as Label).checked_sub(1)),
            })
        });
        ranked(rows, |row| row.idle_ns)
    }
}
