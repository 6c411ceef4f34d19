//! Finds the files whose work is in other files too, so that it counts once.
//!
//! A tool that merges ranks renames their processes and may shift their times, so files are
//! compared by their GPU work alone. To bound the memory, each file keeps a sample of 4,096 pieces
//! of work. Each piece is hashed by its name, duration, stream and correlation id, and those with
//! the lowest hashes are kept. Two files with the same work therefore sample the same work.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use cupti_records::Record;
use foldhash::HashMap;

use crate::Remark;
use crate::import::File;

const SAMPLE_SIZE: usize = 4096;

/// A sample of a file's GPU work.
#[derive(Default)]
pub struct WorkSample {
    pub count: u64,
    /// The Unix time that the file's times count from, if the file states it.
    pub base_ns: Option<i64>,
    /// For each sampled piece of work: a hash of its duration, correlation id, stream and name, and
    /// its start in the file.
    lowest: BTreeSet<(u64, i64)>,
    /// Once the sample is full, only hashes below this are kept.
    bound: Option<u64>,
}

impl WorkSample {
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        let Some(work) = record.work() else { return };
        self.count += 1;
        let name = if let Record::Kernel(kernel) = record { &*kernel.name } else { "" };
        let identity = (work.span.duration_ns(), work.origin.correlation, work.stream, name);
        let hash = foldhash::quality::FixedState::default().hash_one(identity);
        if self.bound.is_none_or(|bound| hash < bound) {
            self.lowest.insert((hash, work.span.start_ns()));
            if self.lowest.len() > SAMPLE_SIZE {
                self.bound = self.lowest.pop_last().map(|(hash, _)| hash);
            }
        }
    }

    /// Whether all of this work is in `whole`, as far as the samples show.
    fn is_within(&self, whole: &Self, at_same_times: bool) -> bool {
        // A copy may have a different time base, or none.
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

/// For each of `files`, the reason to leave it out, or `None` to keep it.
pub fn find(files: &[File]) -> Vec<Option<Remark>> {
    let is_derived = |file: &File| file.trace.is_merged || file.trace.is_ours;
    let mut remarks = vec![None; files.len()];
    let mut of_process = HashMap::<_, Vec<usize>>::default();
    for (index, file) in files.iter().enumerate().filter(|(_, it)| !is_derived(it)) {
        let identity = file.trace.processes().map(|it| (&it.host, it.rank));
        of_process.entry(Vec::from_iter(identity)).or_default().push(index);
    }
    // First, find the copies that are truncated or have had events removed, where the whole file is
    // present too.
    let size = |index: usize| {
        let trace = &files[index].trace;
        (trace.work.count, trace.runs.iter().map(|run| run.length).sum::<u64>(), Reverse(index))
    };
    let pids = |index: usize| files[index].trace.processes().map(|it| it.pid);
    for alike in of_process.values() {
        for &part in alike {
            // A file without host events has no pid.
            let is_same = |it: &usize| pids(part).zip(pids(*it)).all(|(a, b)| a == b || a == 0);
            let holds = |it: &usize| files[part].trace.work.is_within(&files[*it].trace.work, true);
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
                    && files[*it].trace.work.is_within(&merged.trace.work, at_same_times)
            };
            Vec::from_iter((0..files.len()).filter(is_part))
        };
        let work_in =
            |parts: &[usize]| parts.iter().map(|it| files[*it].trace.work.count).sum::<u64>();
        let is_covered =
            |parts: &Vec<usize>| !parts.is_empty() && work_in(parts) >= merged.trace.work.count;
        // Our timelines of one process keep its times.
        let keeps_times = merged.trace.is_ours && merged.trace.processes().count() == 1;
        let parts = Some(parts(true))
            .filter(|it| keeps_times || is_covered(it))
            .unwrap_or_else(|| parts(false));
        // Prefer the ranks' own files, because merging loses their headers.
        if is_covered(&parts) {
            remarks[index] = Some(Remark::MergedFrom(parts.len()));
        } else {
            parts.iter().for_each(|it| remarks[*it] = Some(Remark::PartOf(merged.path.clone())));
        }
    }
    remarks
}
