//! Joins the files that one process wrote for several profiler windows.
//!
//! Each window is linked as a process of its own, because its correlation ids may start again.
//! After linking, its records are moved to the first window's process, and the time between windows
//! is marked as not traced.

use std::collections::BTreeMap;

use cupti_records::*;
use foldhash::{HashMap, HashSet};

use crate::import::File;
use crate::{Note, Remark};

/// The time and the correlation ids that one process covers in one file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    /// The time that its calls and ranges cover. GPU work is used only if there are none, because
    /// GPU timestamps can be wrong.
    start_ns: i64,
    end_ns: i64,
    has_host_events: bool,
    /// The lowest and highest correlation id, or zeros.
    correlations: (u64, u64),
}

impl Extent {
    #[inline]
    pub fn observe(&mut self, record: &Record, span: Span) {
        let (correlation, is_of_host) = match (record, record.work()) {
            (Record::ApiCall(call), _) => (call.correlation, true),
            (Record::Range(_), _) => (0, true),
            (_, Some(work)) => (work.origin.correlation, false),
            _ => return,
        };
        if self.start_ns == 0 || is_of_host && !self.has_host_events {
            (self.start_ns, self.end_ns, self.has_host_events) =
                (span.start_ns(), span.end_ns(), is_of_host);
        } else if is_of_host == self.has_host_events {
            self.start_ns = self.start_ns.min(span.start_ns());
            self.end_ns = self.end_ns.max(span.end_ns());
        }
        if correlation != 0 {
            let (lowest, highest) = self.correlations;
            let lowest = if lowest == 0 { correlation } else { lowest.min(correlation) };
            self.correlations = (lowest, highest.max(correlation));
        }
    }

    /// Converts it to Unix time, and returns whether it has any events.
    pub fn convert_to_unix_time(&mut self, to_epoch: impl Fn(i64) -> i64) -> bool {
        let has_events = self.start_ns != 0;
        (self.start_ns, self.end_ns) = (to_epoch(self.start_ns), to_epoch(self.end_ns));
        has_events
    }

    /// Whether this window comes before `next`. A range may run on into the next window, so the two
    /// may overlap by up to a tenth of the shorter one.
    fn precedes(&self, next: &Self) -> bool {
        let length_ns = |it: &Self| it.end_ns.saturating_sub(it.start_ns);
        self.start_ns < next.start_ns
            && self.end_ns.saturating_sub(next.start_ns)
                <= length_ns(self).min(length_ns(next)) / 10
    }
}

#[derive(Default)]
pub struct Windows {
    /// For each later window, the first one's process and what to add to its correlation ids.
    later: HashMap<ProcessId, (ProcessId, u64)>,
    /// The descriptions of later windows that an earlier one has too.
    repeated: HashSet<(ProcessId, Subject)>,
}

/// Identifies the thing that a description describes.
type Subject = (Kind, i64);

fn subject(record: &Record) -> Option<Subject> {
    let id = match record {
        Record::Process(_) => 0,
        Record::Thread(it) => it.id.0,
        Record::Device(it) => it.ordinal.into(),
        Record::Context(it) => it.id.into(),
        Record::Stream(it) => it.id.into(),
        _ => return None,
    };
    Some((record.kind(), id))
}

impl Windows {
    /// Finds the windows in `files`, and returns a `TRACING_OFF` record for the time between each
    /// two.
    pub fn join(&mut self, files: &[File], notes: &mut Vec<Note>) -> Vec<Record> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            // Our own timelines say which process is which, and XLA's traces have no pid.
            for process in file.trace.processes().filter(|it| it.pid != 0 && !file.trace.is_ours) {
                let identity = (&process.tracer, &process.host, process.pid, process.rank);
                let extent = file.trace.extents.get(&process.id);
                groups
                    .entry(identity)
                    .or_default()
                    .extend(extent.map(|it| (*it, process, &file.path)));
            }
        }
        let mut between = Vec::new();
        for mut windows in groups.into_values().filter(|it| it.len() > 1) {
            windows.sort_by_key(|(extent, ..)| extent.start_ns);
            let pairs = windows.iter().zip(&windows[1..]);
            if let Some((one, other)) = pairs.clone().find(|(one, next)| !one.0.precedes(&next.0)) {
                if one.2 != other.2 {
                    notes.push(Note {
                        path: other.2.clone(),
                        remark: Remark::Overlaps(one.2.clone()),
                    });
                }
                continue;
            }
            let (first, &Process { id: process, .. }, first_path) = windows[0];
            let mut highest = first.correlations.1;
            for ((before, ..), (extent, later, path)) in pairs {
                let offset = if extent.correlations.0 > highest { 0 } else { highest };
                highest = highest.max(extent.correlations.1.saturating_add(offset));
                self.later.insert(later.id, (process, offset));
                let start_ns = Some(later.start_ns).filter(|it| *it >= before.end_ns);
                let start_ns = start_ns.unwrap_or(i64::MAX).min(extent.start_ns);
                let span = Span::between(before.end_ns.min(start_ns), start_ns);
                between.push(Overhead::new(process, span, Overhead::TRACING_OFF).into());
                let remark = Remark::LaterWindow(first_path.clone());
                notes.push(Note { path: (*path).clone(), remark });
            }
        }
        if !self.later.is_empty() {
            self.find_repeated(files);
        }
        between
    }

    fn find_repeated(&mut self, files: &[File]) {
        let mut described = HashSet::default();
        let descriptions = files.iter().flat_map(|file| &file.trace.descriptions);
        let (later, first): (Vec<_>, Vec<_>) =
            descriptions.partition(|it| self.later.contains_key(&it.process()));
        for record in first.into_iter().chain(later) {
            let own = record.process();
            let joined = self.later.get(&own).map_or(own, |(process, _)| *process);
            self.repeated.extend(
                subject(record).filter(|it| !described.insert((joined, *it))).map(|it| (own, it)),
            );
        }
    }

    /// Moves the linked records of later windows to the first window's process.
    pub fn apply(&self, records: &mut Vec<Record>) {
        if self.later.is_empty() {
            return;
        }
        records.retain_mut(|record| {
            let own = record.process();
            let Some(&(process, offset)) = self.later.get(&own) else { return true };
            record.set_process(process);
            let correlation = match &mut *record {
                Record::ApiCall(call) => Some(&mut call.correlation),
                other => other.origin_mut().map(|origin| &mut origin.correlation),
            };
            if let Some(id) = correlation.filter(|id| **id != 0) {
                *id = id.saturating_add(offset);
            }
            subject(record).is_none_or(|it| !self.repeated.contains(&(own, it)))
        });
    }
}
