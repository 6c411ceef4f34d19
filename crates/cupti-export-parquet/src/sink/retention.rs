//! Decides which parts of a flight recorder's trace are too old, and counts what they held.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How much of the newest data a writer keeps. Whole commits expire, the oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// At least this much of the trace's time, back from its latest record.
    Newest(Duration),
    /// At most this many bytes, but always the last commit.
    Bytes(u64),
}

/// What one part holds that can expire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub number: u64,
    pub bytes: u64,
    pub end_ns: i64,
    /// Records, by process id.
    pub records: BTreeMap<i64, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retention {
    /// Parts with lower numbers have expired.
    pub first_part: u64,
    /// The records in those, by process id.
    pub expired: BTreeMap<i64, u64>,
    /// When the last of them ended.
    pub expired_ns: i64,
    kept: VecDeque<Contents>,
}

impl Retention {
    /// Takes note of a new part, and lets old ones expire.
    pub fn add(&mut self, part: Contents, keep: Keep) {
        if part.records.is_empty() {
            return;
        }
        let now_ns = part.end_ns;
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
                *self.expired.entry(process).or_default() += count;
            }
        }
    }
}
