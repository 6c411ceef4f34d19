//! A seeded job with all that makes a timeline hard: overlaps, ties, empty slices, graphs, ranges
//! that stay open for long, and two ranks whose ids are the same.

use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::*;
use fastrand::Rng;

const START_NS: i64 = 1_760_000_000_987_654_321;

/// The job as a linked live stream, in which a record comes when it has ended.
///
/// The work of the call named `launch N` is named `work N`.
pub fn live(seed: u64) -> Vec<Batch> {
    let mut records = Vec::new();
    for rank in 0..2 {
        let (process, random) = (ProcessId(1 << (40 + rank)), Rng::with_seed(2 * seed + rank));
        let mut description = Process::new(process, "host", 1, START_NS);
        description.rank = Some(rank as u32);
        records.push(description.into());
        let mut job = Job { process, random, now_ns: START_NS, serial: 0, records: &mut records };
        job.range("job", |job| (0..40).for_each(|_| job.act(0)));
    }
    let end_ns = |record: &Record| record.span().map_or(0, Span::end_ns);
    records.sort_by_key(end_ns);

    let mut linker = Linker::new();
    let batch = |chunk: &[Record]| {
        Batch::new(chunk.to_vec()).with_watermark(chunk.last().map_or(0, end_ns))
    };
    let mut batches: Vec<_> = records.chunks(16).map(|chunk| linker.link(batch(chunk))).collect();
    batches.push(linker.finish());
    batches
}

/// The same job as a stored trace holds it.
pub fn stored(seed: u64) -> Vec<Record> {
    let records = live(seed).into_iter().flat_map(|batch| batch.records);
    records.filter(|record| record.kind() != Kind::RangeOpened).collect()
}

struct Job<'a> {
    process: ProcessId,
    random: Rng,
    now_ns: i64,
    serial: u64,
    records: &'a mut Vec<Record>,
}

impl Job<'_> {
    const THREAD: ThreadId = ThreadId(1);

    fn act(&mut self, depth: usize) {
        self.now_ns += self.random.i64(0..3);
        match self.random.u32(..20) {
            0..6 if depth < 4 => {
                let name = *self.random.choice(HOSTILE_NAMES).unwrap();
                self.range(name, |job| (0..job.random.u32(..6)).for_each(|_| job.act(depth + 1)));
            }
            6 => self.now_ns += 1_500_000_000,
            7 => self.whole_range(RangeKind::Detached, 90),
            8 => self.whole_range(RangeKind::Mark, 0),
            9 => self.launch(CallKind::GraphLaunch, 3),
            _ => self.launch(CallKind::Launch, 1),
        }
    }

    fn new_range(&mut self, name: &str, length_ns: i64) -> Range {
        self.serial += 1;
        let span = Span::between(self.now_ns, self.now_ns + length_ns);
        Range::new(self.process, RangeId::new(self.process, self.serial), span, Self::THREAD, name)
    }

    fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let range = self.new_range(name, 0);
        self.records.push(Record::RangeOpened(range.clone()));
        body(self);
        self.records.push(RangeEnd::new(self.process, range.id, self.now_ns).into());
    }

    fn whole_range(&mut self, kind: RangeKind, length_ns: i64) {
        let mut range = self.new_range(kind.label(), length_ns);
        range.kind = kind;
        self.now_ns += 1;
        self.records.push(range.into());
    }

    fn launch(&mut self, kind: CallKind, kernels: usize) {
        self.serial += 1;
        // A call may run past the end of its range, as when their clocks differ.
        let span = Span::between(self.now_ns, self.now_ns + self.random.i64(0..6));
        let name = format!("launch {}", self.serial);
        let mut call = ApiCall::new(self.process, span, Self::THREAD, name, kind);
        call.correlation = self.serial;
        self.records.push(call.into());
        for _ in 0..kernels {
            let start_ns = self.now_ns + self.random.i64(0..10);
            let span = Span::between(start_ns, start_ns + self.random.i64(0..12));
            let mut work = Work::new(self.process, span);
            (work.stream, work.origin.correlation) = (self.random.u32(..2), self.serial);
            let mut inside = DeviceSpan::new(self.process, span, "inside");
            (inside.stream, inside.block) = (Some(work.stream), self.random.u64(..2));
            self.records.push(Kernel::new(work, format!("work {}", self.serial)).into());
            self.records.extend(self.random.bool().then(|| inside.into()));
        }
        self.now_ns += self.random.i64(1..6);
    }
}
