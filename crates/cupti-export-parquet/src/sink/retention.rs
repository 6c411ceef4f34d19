//! Decides which parts expire when a writer keeps only the newest data (a flight recorder), and
//! counts the records that they held.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::Counts;

/// Past this many processes, the expired records of further ones are counted under process 0.
const MAX_PROCESSES: usize = 4096;

/// How much of the newest data a writer keeps. Whole commits expire, the oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Keep {
    /// At least this much of the trace's time, back from the latest start of a record.
    ///
    /// Host and health samples continue while a program hangs, so they do not count as the latest
    /// record. Commits that hold only samples expire among themselves, and never push out the work
    /// that came before them.
    Newest(Duration),
    /// At most this many bytes, but always the last commit.
    Bytes(u64),
}

/// A summary of the data in one part that can expire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub number: u64,
    pub bytes: u64,
    /// The latest start of a record, which is used as the current time. The latest end would not
    /// do, because a hung call or range ends long after the last work.
    pub start_ns: i64,
    pub end_ns: i64,
    /// Whether all its records are host or health samples.
    #[serde(default)]
    pub only_samples: bool,
    /// Records, by process id.
    pub records: BTreeMap<i64, u64>,
    /// Its files and rows, as the manifest has them.
    #[serde(default)]
    pub tables: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retention {
    /// The limit, which also applies after the writer is resumed.
    pub keep: Option<Keep>,
    /// Parts with lower numbers have expired.
    pub first_part: u64,
    /// Later parts that have expired too, because they held only samples.
    #[serde(default)]
    pub holes: Vec<Range<u64>>,
    /// The number of records in all the expired parts, by process id.
    pub expired: BTreeMap<i64, u64>,
    /// When the last expired record ended.
    pub expired_ns: i64,
    kept: VecDeque<Contents>,
}

impl Retention {
    pub fn has_expired(&self, part: u64) -> bool {
        part < self.first_part || self.holes.iter().any(|hole| hole.contains(&part))
    }

    /// Whether a part that is kept has records of `process`.
    pub fn has_records(&self, process: i64) -> bool {
        self.kept.iter().any(|part| part.records.contains_key(&process))
    }

    /// Adds a new part and expires old ones. Returns the files and rows that each expired part had
    /// in each table.
    pub fn add(&mut self, part: Contents) -> Vec<Counts> {
        let mut gone = Vec::new();
        let Some(keep) = self.keep.filter(|_| !part.records.is_empty()) else { return gone };
        let (now_ns, only_samples) = (part.start_ns, part.only_samples);
        // The oldest part that the new one may push out.
        let oldest = match keep {
            Keep::Newest(_) if only_samples => {
                self.kept.iter().rposition(|part| !part.only_samples).map_or(0, |last| last + 1)
            }
            _ => 0,
        };
        self.kept.push_back(part);
        while self.kept.len() > oldest + 1 {
            let too_much = match keep {
                Keep::Newest(time) => {
                    i128::from(now_ns - self.kept[oldest].end_ns) > time.as_nanos() as i128
                }
                Keep::Bytes(bytes) => self.kept.iter().map(|part| part.bytes).sum::<u64>() > bytes,
            };
            let Some(part) = too_much.then(|| self.kept.remove(oldest)).flatten() else { break };
            let start = oldest.checked_sub(1).map(|before| self.kept[before].number + 1);
            self.mark_expired(start, part.number + 1);
            self.expired_ns = self.expired_ns.max(part.end_ns);
            self.count_expired(part.records);
            gone.push(part.tables);
        }
        gone
    }

    /// Marks the parts from `start`, or else from the very first, up to but not including `end`.
    fn mark_expired(&mut self, start: Option<u64>, end: u64) {
        self.holes.retain(|hole| hole.start < start.unwrap_or(0) || end < hole.end);
        match start {
            Some(start) => self.holes.push(start..end),
            None => self.first_part = end,
        }
    }

    /// Adds to the expired records of each process.
    pub fn count_expired(&mut self, records: BTreeMap<i64, u64>) {
        for (process, count) in records {
            let fits = self.expired.len() < MAX_PROCESSES || self.expired.contains_key(&process);
            *self.expired.entry(if fits { process } else { 0 }).or_default() += count;
        }
    }
}
