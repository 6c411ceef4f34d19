//! Selecting a time window reads only a small part of a dataset, and gives the same result as
//! reading all of it.

mod job;
mod last;

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use cupti_analysis::diff::Profile;
use cupti_analysis::{Input, Query, QueryError, Report, View};
use cupti_export_parquet::{Dataset, FooterCache};
use cupti_records::select::{EventSpan, Selection};
use cupti_records::*;
use fastrand::Rng;

use self::job::{End, Job, Marks, STEP_NS, STEPS};

const PLAIN: Job = Job {
    seed: 0,
    ranks: 1,
    skew_ns: 0,
    marks: Marks::Numbered,
    end: End::Exits,
    has_counters: false,
    steps_per_commit: 10,
};

/// A dataset that counts the records of all its reads.
struct Trace<'a> {
    folder: &'a Path,
    footers: FooterCache,
    records: Cell<usize>,
    /// Whether it skips records outside the window. If not, it reports no time span and yields
    /// every record, as an import does.
    skips: bool,
}

struct Read<'a>(Dataset, &'a Trace<'a>);

impl<'a> Trace<'a> {
    fn new(folder: &'a Path, skips: bool) -> Self {
        Self { folder, footers: FooterCache::default(), records: Cell::new(0), skips }
    }

    fn report(&self, query: &Query) -> Result<Report, String> {
        query.run(self).map_err(|error| error.to_string())
    }

    fn export(&self, query: &Query) -> Result<Vec<Record>, String> {
        let (mut trace, records) = (self, Collector::new());
        let part = query.part_for_records(&mut trace).map_err(|error| error.to_string())?;
        let pumped = pump(part.open(&mut trace).unwrap(), records.clone());
        pumped.map_err(|error| QueryError::from(error).to_string())?;
        Ok(records.take())
    }
}

impl<'a> Input for &'a Trace<'a> {
    type Source = Read<'a>;

    fn open(&mut self) -> Result<Read<'a>, StreamError> {
        Ok(Read(Dataset::open(self.folder)?.with_footers(&self.footers), self))
    }
}

impl Source for Read<'_> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = self.0.next_batch()?;
        self.1.records.update(|count| count + batch.as_ref().map_or(0, |it| it.records.len()));
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn narrow(&mut self, needs: &Needs) {
        let mut needs = needs.clone();
        if !self.1.skips {
            (needs.kinds, needs.window) = (Kinds::ALL, None);
        }
        self.0.narrow(&needs);
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        if self.1.skips { self.0.event_span() } else { Ok(None) }
    }
}

fn jobs() -> [Job; 8] {
    let pair = Job { ranks: 2, ..PLAIN };
    let jobs = [
        PLAIN,
        Job { marks: Marks::Engine, end: End::StillRuns, has_counters: true, ..PLAIN },
        Job { marks: Marks::None, has_counters: true, ..PLAIN },
        Job { marks: Marks::Bare, end: End::StillRuns, ..pair },
        Job { skew_ns: 12 * STEP_NS, marks: Marks::Engine, ..pair },
        Job { skew_ns: -STEP_NS / 3, has_counters: true, ..pair },
        Job { end: End::Hangs, ..pair },
        Job { end: End::LeavesOthersWaiting, ..pair },
    ];
    std::array::from_fn(|seed| Job { seed: seed as u64, ..jobs[seed] })
}

fn any_selection(random: &mut Rng, kind: u64) -> Selection {
    let mut time = |most_s: u64| Duration::from_millis(random.u64(1..most_s * 1000));
    let (from, length, all) = (time(STEPS + 20), time(15), Selection::new());
    let step = random.u64(..STEPS + 10);
    let selection = match kind {
        0 => all.last(length),
        1 => all.from(from),
        2 => all.from(from).until(from + length),
        3 => all.steps(step..=step + random.u64(..4)),
        4 => all.steps(step..=u64::MAX).until(from + length),
        _ => all.until(from),
    };
    match random.u32(..8) {
        0 => selection.ranks([0]),
        1 => selection.range(|name| name == "backward"),
        2 => selection.range(|name| name == "save" || name == "update"),
        3 => selection.line("train.py", Some(2..=2)),
        _ => selection,
    }
}

#[test]
fn every_window_gives_the_answer_of_a_read_that_skips_nothing() {
    let (mut answers, mut hangs) = (0, 0);
    for job in jobs() {
        let (folder, mut random) = (job.write(), Rng::with_seed(job.seed));
        let [pruned, whole] = [true, false].map(|skips| Trace::new(folder.path(), skips));
        let events = EventSpan::read(Dataset::open(folder.path()).unwrap()).unwrap().get();
        assert_eq!(Dataset::open(folder.path()).unwrap().event_span().unwrap(), events, "{job:?}");
        for kind in [0, 1 + job.seed % 2, 3, 4 + job.seed % 2] {
            let selection = any_selection(&mut random, kind);
            let case = format!("{job:?}, {selection:?}");
            for views in [View::ALL, &[View::Kernels, View::Lines, View::Ranges]] {
                let query = Query::new(views).select(selection.clone());
                let report = pruned.report(&query);
                assert_eq!(report, whole.report(&query), "{case}");
                answers += usize::from(report.is_ok());
                hangs += usize::from(report.is_ok_and(|it| !it.hang.is_empty()));
            }
            let query = Query::new(&[]).select(selection);
            assert!(pruned.export(&query) == whole.export(&query), "{case}");
        }
    }
    assert!(answers > 40 && hangs >= 2, "{answers} answers, {hangs} hangs");
}

#[test]
fn work_that_outlasts_its_range_is_selected_with_that_range() {
    let folder = Job { steps_per_commit: 1, ..PLAIN }.write();
    let [pruned, whole] = [true, false].map(|skips| Trace::new(folder.path(), skips));
    let records = pruned.export(&Query::new(&[])).unwrap();
    let origin_ns = records.iter().find(|it| it.is_event()).unwrap().span().unwrap().start_ns();
    let is_late =
        |work: &&Work| work.span.start_ns() > work.origin.launch.unwrap().time_ns + STEP_NS;
    let late = Vec::from_iter(records.iter().filter_map(Record::work).filter(is_late));
    assert!(late.len() > 50, "{}", late.len());
    for work in late.into_iter().step_by(40) {
        let step = ((work.origin.launch.unwrap().time_ns - crate::START_NS) / STEP_NS) as u64;
        let time = Duration::from_nanos((work.span.end_ns() - origin_ns) as u64);
        let in_ranges = Selection::new().range(|name| name.starts_with("step"));
        for selection in [Selection::new().steps(step..=step), in_ranges.from(time).until(time)] {
            let query = Query::new(&[]).select(selection);
            let part = pruned.export(&query).unwrap();
            assert!(part.iter().any(|it| it.work() == Some(work)), "{query:?}");
            assert!(Ok(part) == whole.export(&query), "{query:?}");
        }
    }
}

/// The records that `ask` reads in all its passes, as a share of the dataset's records.
fn share_read(job: Job, ask: impl FnOnce(&Trace<'_>)) -> f64 {
    let folder = job.write();
    let trace = Trace::new(folder.path(), true);
    let all = trace.export(&Query::new(&[]).with_raw_clocks()).unwrap().len();
    trace.records.set(0);
    ask(&trace);
    trace.records.get() as f64 / all as f64
}

#[test]
fn all_the_reads_of_a_window_come_to_a_small_part_of_the_trace() {
    let s = Duration::from_secs;
    let (last, middle) =
        (Selection::new().last(s(30)), Selection::new().from(s(100)).until(s(105)));
    let pair = Job { ranks: 2, ..PLAIN };
    let cases = [
        // The window has 15% of the trace, and its steady state takes a second read.
        (PLAIN, last.clone(), 0.4),
        (PLAIN, middle.clone(), 0.3),
        (Job { end: End::StillRuns, has_counters: true, ..PLAIN }, last.clone().devices([0]), 0.4),
        // These also survey the clocks, and the first two look for a hang.
        (pair, last.clone(), 0.5),
        (Job { skew_ns: STEP_NS, ..pair }, last.ranks([1]), 0.55),
        (pair, middle, 0.3),
    ];
    for (job, selection, most) in cases {
        let query = Query::default().select(selection);
        let share =
            share_read(job, |trace| assert!(!trace.report(&query).unwrap().kernels.is_empty()));
        assert!(share < most, "{share} of {job:?} for {query:?}");
    }
}

#[test]
fn marked_steps_are_found_in_the_ranges_alone() {
    for marks in [Marks::Numbered, Marks::Engine] {
        let query = Query::new(&[View::Kernels]).select(Selection::new().steps(150..=151));
        let share = share_read(Job { marks, ..PLAIN }, |trace| {
            let rows = trace.report(&query).unwrap().kernels;
            assert_eq!(rows.iter().find(|row| row.name == "forward_0").unwrap().count, 2);
        });
        assert!(share < 0.6, "{share} with {marks:?}");
    }
}

#[test]
fn a_diff_reads_only_the_window() {
    let query = Query::new(&[]).select(Selection::new().last(Duration::from_secs(30)));
    let share = share_read(PLAIN, |trace| drop(Profile::of(&query, trace).unwrap()));
    assert!(share < 0.6, "{share}");
}

#[test]
fn a_window_of_hosts_that_share_no_collective_surveys_only_the_start() {
    const KERNELS: i64 = 800_000;
    let other = Process::new(ProcessId(2), "other", 43, crate::START_NS);
    let kernel = Kernel::new(Work::new(crate::PROCESS, Span::between(1, 2)), "gemm");
    let kernels = (0..KERNELS).map(|index| {
        let mut kernel = kernel.clone();
        kernel.work.span = Span::with_duration(crate::START_NS + index * 1000, 500).unwrap();
        kernel.into()
    });
    let folder = tempfile::tempdir().unwrap();
    let mut sink = cupti_export_parquet::ParquetSink::create(folder.path()).unwrap();
    let own = Process::new(crate::PROCESS, "node", 42, crate::START_NS);
    for record in [own.into(), other.into()].into_iter().chain(kernels) {
        sink.write(&Batch::new(vec![record])).unwrap();
    }
    sink.finish().unwrap();

    let trace = Trace::new(folder.path(), true);
    let query =
        Query::new(&[View::Kernels]).select(Selection::new().last(Duration::from_millis(1)));
    assert_eq!(trace.report(&query).unwrap().kernels[0].count, 1001);
    assert!(trace.records.get() < 650_000, "{}", trace.records.get());
}
