//! Decides which parts of a flight recorder's trace are too old, and counts what they held.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::Counts;

/// Past this many processes, the expired records of further ones are counted under process 0.
const MOST_PROCESSES: usize = 4096;

/// How much of the newest data a writer keeps. Whole commits expire, the oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Keep {
    /// At least this much of the trace's time, back from the latest start of a record.
    Newest(Duration),
    /// At most this many bytes, but always the last commit.
    Bytes(u64),
}

/// What one part holds that can expire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub number: u64,
    pub bytes: u64,
    /// The latest start. An end would not do for the time now: a hung call or range has a late one.
    pub start_ns: i64,
    pub end_ns: i64,
    /// Records, by process id.
    pub records: BTreeMap<i64, u64>,
    /// Its files and rows, as the manifest has them.
    #[serde(default)]
    pub tables: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retention {
    /// It holds for whoever resumes the writer too.
    pub keep: Option<Keep>,
    /// Parts with lower numbers have expired.
    pub first_part: u64,
    /// The records in those, by process id.
    pub expired: BTreeMap<i64, u64>,
    /// When the last of them ended.
    pub expired_ns: i64,
    kept: VecDeque<Contents>,
}

impl Retention {
    /// Takes note of a new part, lets old ones expire, and returns what those had in each table.
    pub fn add(&mut self, part: Contents) -> Vec<Counts> {
        let mut gone = Vec::new();
        let Some(keep) = self.keep.filter(|_| !part.records.is_empty()) else { return gone };
        let now_ns = part.start_ns;
        self.kept.push_back(part);
        while self.kept.len() > 1 {
            let too_much = match keep {
                Keep::Newest(time) => {
                    i128::from(now_ns - self.kept[0].end_ns) > time.as_nanos() as i128
                }
                Keep::Bytes(bytes) => self.kept.iter().map(|part| part.bytes).sum::<u64>() > bytes,
            };
            let Some(oldest) = self.kept.pop_front_if(|_| too_much) else { break };
            self.first_part = oldest.number + 1;
            self.expired_ns = self.expired_ns.max(oldest.end_ns);
            for (process, count) in oldest.records {
                let fits =
                    self.expired.len() < MOST_PROCESSES || self.expired.contains_key(&process);
                *self.expired.entry(if fits { process } else { 0 }).or_default() += count;
            }
            gone.push(oldest.tables);
        }
        gone
    }
}
