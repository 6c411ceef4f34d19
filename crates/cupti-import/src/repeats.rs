//! Finds the files whose work is in other files too, so that it counts once.
//!
//! A tool that merges ranks renames their processes and may shift their times. So files are compared
//! by a sample of their GPU work: the pieces whose hashes are lowest, which two files agree on.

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
    /// The hash of what a piece of work was, and when it began.
    lowest: BTreeSet<(u64, i64)>,
    /// The highest hash that is kept, once any has been dropped.
    bound: Option<u64>,
}

impl WorkSample {
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        let Some(work) = record.work() else { return };
        self.count += 1;
        let name = if let Record::Kernel(kernel) = record { kernel.name.len() } else { 0 };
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
        let comparable =
            self.lowest.iter().take_while(|it| whole.bound.is_none_or(|end| it.0 < end));
        let mut found = comparable.map(|&(hash, start_ns)| match at_same_times {
            true => whole.lowest.contains(&(hash, start_ns)),
            false => whole.lowest.range((hash, i64::MIN)..=(hash, i64::MAX)).next().is_some(),
        });
        self.count <= whole.count && found.next() == Some(true) && found.all(|it| it)
    }
}

/// For each of `files`, why it is left out, if it is.
pub fn find(files: &[File]) -> Vec<Option<Remark>> {
    let mut remarks = vec![None; files.len()];
    let mut of_process = HashMap::<_, Vec<usize>>::default();
    for (index, file) in files.iter().enumerate().filter(|(_, it)| !it.sheaf.is_merged) {
        let who = file.sheaf.processes().map(|it| (&it.host, it.pid, it.rank));
        of_process.entry(Vec::from_iter(who)).or_default().push(index);
    }
    // A copy that was cut off, beside the whole file.
    for alike in of_process.values() {
        for &part in alike {
            let work = &files[part].sheaf.work;
            let holds = |it: &&File| {
                work.count < it.sheaf.work.count && work.is_within(&it.sheaf.work, true)
            };
            let wholes = alike.iter().map(|index| &files[*index]).filter(holds);
            let whole = wholes.max_by_key(|it| it.sheaf.work.count);
            remarks[part] = whole.map(|it| Remark::PartOf(it.path.clone()));
        }
    }
    for (index, merged) in files.iter().enumerate().filter(|(_, it)| it.sheaf.is_merged) {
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
        let parts = Some(parts(true)).filter(is_covered).unwrap_or_else(|| parts(false));
        // The ranks' own files are better, since merging loses their headers.
        if is_covered(&parts) {
            remarks[index] = Some(Remark::MergedFrom(parts.len()));
        } else {
            parts.iter().for_each(|it| remarks[*it] = Some(Remark::PartOf(merged.path.clone())));
        }
    }
    remarks
}
