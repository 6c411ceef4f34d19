//! Counts the errors that the driver reported, and says what they mean.

use std::collections::BTreeMap;

use cupti_records::{Catalog, DeviceUuid, GpuError, Name};

use super::User;
use crate::groups::MAX_GROUPS;
use crate::table::row;
use crate::units::{count, counted};
use crate::{Cell, Unit};

/// Every process on a GPU has its own record of an error, and each recorder gives it its own time.
/// So records of one Xid that are less than this far apart count as one error.
const SAME_ERROR_NS: i64 = 1_000_000_000;
const MAX_SENTENCES: usize = 4;

row! {
    /// The errors of one kind on one GPU.
    pub struct GpuErrorRow {
        /// A rank that uses the GPU. Any process on it may have caused them.
        rank: Option<u32> => Id "rank",
        /// The GPU's ordinal there.
        device: u32 => Id "device",
        /// The Xid, or nothing if the driver could no longer reach the GPU.
        xid: Option<u32> => Id "Xid",
        /// How often it came.
        count: u64 => Count "count",
        /// When it first came, since the trace's first event, if the views have read that.
        offset_ns: Option<i64> => Offset "at",
        /// What it means, and what to do.
        meaning: &'static str => Text "meaning",
        /// The machine.
        host: Option<Name> => Text,
        /// The physical GPU's UUID.
        uuid: String => Text,
    }
}

#[derive(Debug)]
struct Seen {
    user: User,
    first_ns: i64,
    /// The time of the last error that was counted.
    last_ns: i64,
    count: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Errors(BTreeMap<(DeviceUuid, Option<u32>), Seen>);

impl Errors {
    pub fn observe(&mut self, error: &GpuError) {
        let (key, time_ns) = ((error.uuid, error.xid), error.time_ns);
        if let Some(seen) = self.0.get_mut(&key) {
            if time_ns.saturating_sub(seen.last_ns) >= SAME_ERROR_NS {
                (seen.last_ns, seen.count) = (time_ns, seen.count + 1);
            }
        } else if self.0.len() < MAX_GROUPS {
            let user = (error.process, error.device);
            self.0.insert(key, Seen { user, first_ns: time_ns, last_ns: time_ns, count: 1 });
        }
    }

    /// The GPUs that had errors, each with one process that uses it.
    pub(super) fn cards(&self) -> BTreeMap<DeviceUuid, User> {
        self.0.iter().map(|((uuid, _), seen)| (*uuid, seen.user)).collect()
    }

    /// How many errors a card had, and a list of their Xids.
    pub(super) fn of(&self, uuid: DeviceUuid) -> (u64, Option<String>) {
        let own = self.0.range((uuid, None)..=(uuid, Some(u32::MAX)));
        let names = own.clone().map(|((_, xid), _)| xid.map_or("lost".into(), |it| it.to_string()));
        (
            own.map(|(_, seen)| seen.count).sum(),
            names.reduce(|list, next| format!("{list}, {next}")),
        )
    }

    /// The earliest first, since later errors often follow from it.
    pub fn rows(&self, catalog: &Catalog, origin_ns: Option<i64>) -> Vec<GpuErrorRow> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|(_, seen)| seen.first_ns);
        let row = |(&(uuid, xid), seen): (&(DeviceUuid, Option<u32>), &Seen)| {
            let process = catalog.process(seen.user.0);
            GpuErrorRow {
                rank: process.and_then(|it| it.rank),
                device: seen.user.1,
                xid,
                count: seen.count,
                offset_ns: origin_ns.map(|origin_ns| seen.first_ns.saturating_sub(origin_ns)),
                meaning: meaning(xid),
                host: process.map(|it| it.host.clone()).filter(|host| !host.is_empty()),
                uuid: uuid.to_string(),
            }
        };
        all.into_iter().map(row).collect()
    }
}

/// A sentence for each of the first rows.
pub(crate) fn in_words(rows: &[GpuErrorRow]) -> Vec<String> {
    let sentence = |row: &GpuErrorRow| {
        let what = row.xid.map_or("Contact was lost with".into(), |xid| format!("Xid {xid} on"));
        let rank = row.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
        let host = row.host.as_ref().map(|host| format!(" ({host})")).unwrap_or_default();
        let at = row.offset_ns.filter(|ns| *ns >= 0).map(|ns| Cell::from(ns).display(Unit::Offset));
        let when = match (row.count, at) {
            (1, None) => String::new(),
            (1, Some(at)) => format!(" at {at}"),
            (times, None) => format!(", {} times", count(times)),
            (times, Some(at)) => format!(", {} times from {at}", count(times)),
        };
        format!("{what} GPU {}{rank}{host}{when}: {}", row.device, row.meaning)
    };
    let more = rows.len().saturating_sub(MAX_SENTENCES) as u64;
    let more = (more > 0).then(|| {
        let errors = counted(more, "more error of a GPU is", "more errors of GPUs are");
        format!("{errors} in --view health.")
    });
    rows.iter().take(MAX_SENTENCES).map(sentence).chain(more).collect()
}

fn meaning(xid: Option<u32>) -> &'static str {
    match xid {
        None | Some(79) => {
            "the GPU has fallen off the bus, or cannot be reached. Restart the machine, and have its \
             power and slot checked."
        }
        Some(8 | 109) => "the GPU stopped processing, or could not switch contexts in time.",
        Some(13) => {
            "a kernel faulted, usually by an access out of bounds or an illegal instruction. Any \
             process on the GPU may have run it; compute-sanitizer finds the place."
        }
        Some(31) => {
            "a memory page fault, usually from an illegal address. Any process on the GPU may have \
             caused it; compute-sanitizer finds the place."
        }
        Some(32) => "commands were corrupted on their way to the GPU, often by a fault of PCIe.",
        Some(43) => {
            "a program's work was stopped after a fault of its own, such as a failed assertion. The \
             GPU is healthy."
        }
        Some(45) => "the driver cleaned up after a killed process or an earlier error.",
        Some(48 | 95 | 140) => {
            "a memory error that ECC could not correct. Distrust later results, and reset the GPU."
        }
        Some(61 | 62 | 119 | 120) => "the GPU's firmware failed or did not answer. Reset the GPU.",
        Some(63) => {
            "faulty memory is marked to be taken out of use, which needs a reset of the GPU."
        }
        Some(64) => "faulty memory could not be taken out of use. Stop using this GPU.",
        Some(74) => "an NVLink error. Reset the GPU, and have the link checked if it comes again.",
        Some(92) => "ECC is correcting many memory errors. Have the GPU checked.",
        Some(94) => {
            "a memory error that ECC could not correct, contained to one process. Restart that process."
        }
        Some(154) => "the GPU needs a recovery action after another error; nvidia-smi -q names it.",
        Some(_) => "see NVIDIA's Xid catalog, and the driver's message in dmesg.",
    }
}
