//! Finds the files whose work is in other files too, so that it counts once.
//!
//! A tool that merges ranks renames their processes and may shift their times. So files are compared
//! by a sample of their GPU work: the pieces whose hashes are lowest, which two files agree on.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use cupti_records::Record;
use foldhash::HashMap;

use crate::Remark;
use crate::import::File;

const SAMPLE_SIZE: usize = 4096;

/// What is kept of a file's GPU work.
#[derive(Default)]
pub struct WorkSample {
    pub count: u64,
    /// What the file's times count from, if it says.
    pub base_ns: Option<i64>,
    /// The hash of what a piece of work was, and when in the file it began.
    lowest: BTreeSet<(u64, i64)>,
    /// The highest hash that is kept, once any has been dropped.
    bound: Option<u64>,
}

impl WorkSample {
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        let Some(work) = record.work() else { return };
        self.count += 1;
        let name = if let Record::Kernel(kernel) = record { &*kernel.name } else { "" };
        let what = (work.span.duration_ns(), work.origin.correlation, work.stream, name);
        let hash = foldhash::quality::FixedState::default().hash_one(what);
        if self.bound.is_none_or(|bound| hash < bound) {
            self.lowest.insert((hash, work.span.start_ns()));
            if self.lowest.len() > SAMPLE_SIZE {
                self.bound = self.lowest.pop_last().map(|(hash, _)| hash);
            }
        }
    }

    /// Whether all of this work is in `whole`, as far as the samples show.
    fn is_within(&self, whole: &Self, at_same_times: bool) -> bool {
        // A copy may have another base, or have lost it.
        let shift_ns = self.base_ns.zip(whole.base_ns).map_or(0, |(a, b)| a.wrapping_sub(b));
        let comparable =
            self.lowest.iter().take_while(|it| whole.bound.is_none_or(|end| it.0 < end));
        let mut found = comparable.map(|&(hash, start_ns)| match at_same_times {
            true => whole.lowest.contains(&(hash, start_ns.wrapping_add(shift_ns))),
            false => whole.lowest.range((hash, i64::MIN)..=(hash, i64::MAX)).next().is_some(),
        });
        self.count <= whole.count && found.next() == Some(true) && found.all(|it| it)
    }
}

/// For each of `files`, why it is left out, if it is.
pub fn find(files: &[File]) -> Vec<Option<Remark>> {
    let is_derived = |file: &File| file.sheaf.is_merged || file.sheaf.is_ours;
    let mut remarks = vec![None; files.len()];
    let mut of_process = HashMap::<_, Vec<usize>>::default();
    for (index, file) in files.iter().enumerate().filter(|(_, it)| !is_derived(it)) {
        let who = file.sheaf.processes().map(|it| (&it.host, it.rank));
        of_process.entry(Vec::from_iter(who)).or_default().push(index);
    }
    // A copy that was cut off or has had events removed, beside the whole file.
    let size = |index: usize| {
        let sheaf = &files[index].sheaf;
        (sheaf.work.count, sheaf.runs.iter().map(|run| run.length).sum::<u64>(), Reverse(index))
    };
    let pids = |index: usize| files[index].sheaf.processes().map(|it| it.pid);
    for alike in of_process.values() {
        for &part in alike {
            // A file without host events has no pid.
            let is_same = |it: &usize| pids(part).zip(pids(*it)).all(|(a, b)| a == b || a == 0);
            let holds = |it: &usize| files[part].sheaf.work.is_within(&files[*it].sheaf.work, true);
            let whole = alike
                .iter()
                .copied()
                .filter(|it| *it != part && is_same(it))
                .filter(holds)
                .max_by_key(|it| size(*it));
            let whole = whole.filter(|it| size(*it) > size(part));
            remarks[part] = whole.map(|it| Remark::PartOf(files[it].path.clone()));
        }
    }
    for (index, merged) in files.iter().enumerate().filter(|(_, it)| is_derived(it)) {
        if remarks[index].is_some() {
            continue;
        }
        let parts = |at_same_times| {
            let is_part = |it: &usize| {
                *it != index
                    && remarks[*it].is_none()
                    && files[*it].sheaf.work.is_within(&merged.sheaf.work, at_same_times)
            };
            Vec::from_iter((0..files.len()).filter(is_part))
        };
        let work_in =
            |parts: &[usize]| parts.iter().map(|it| files[*it].sheaf.work.count).sum::<u64>();
        let is_covered =
            |parts: &Vec<usize>| !parts.is_empty() && work_in(parts) >= merged.sheaf.work.count;
        // Our timelines of one process keep its times.
        let keeps_times = merged.sheaf.is_ours && merged.sheaf.processes().count() == 1;
        let parts = Some(parts(true))
            .filter(|it| keeps_times || is_covered(it))
            .unwrap_or_else(|| parts(false));
        // The ranks' own files are better, since merging loses their headers.
        if is_covered(&parts) {
            remarks[index] = Some(Remark::MergedFrom(parts.len()));
        } else {
            parts.iter().for_each(|it| remarks[*it] = Some(Remark::PartOf(merged.path.clone())));
        }
    }
    remarks
}
