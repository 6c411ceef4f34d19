//! Writes the dataset of a seeded job of two ranks, with stacks, host samples and hostile names.
//!
//! `.ci/checks/pprof` exports it and has Go's pprof read that. The user's files are under `/job/`.

use std::error::Error;

use cupti_export_parquet::ParquetSink;
use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::*;
use fastrand::Rng;

const START_NS: i64 = 1_760_000_000_000_000_000;
const THREAD: ThreadId = ThreadId(1);
const STACKS: u64 = 120;
const FILES: [&str; 3] = ["/job/train.py", "/job/модель 2.py", "/job/a;b/train.py"];
const FUNCTIONS: [&str; 3] = ["<module>", "Net.forward", "main.<locals>.<lambda>"];

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).ok_or("usage: job FOLDER")?;
    let mut records = Vec::new();
    for rank in 0..2 {
        let mut process = Process::new(ProcessId(1 << (40 + rank)), "host", 1, START_NS);
        process.rank = Some(rank);
        let (descriptions, events) = (stacks(process.id), events(process.id, rank.into()));
        records.push(process.into());
        records.extend(Linker::new().link(Batch::new(descriptions)).records);
        records.extend(events);
    }
    Ok(pump(MemorySource::new(records), ParquetSink::create(folder)?)?)
}

/// A random tree of the user's frames and a library's, the same in every process.
fn stacks(process: ProcessId) -> Vec<Record> {
    let (mut random, mut records) = (Rng::with_seed(1), Vec::new());
    for serial in 1..=STACKS {
        let (id, index) = (FrameId::new(process, serial), random.usize(..FUNCTIONS.len()));
        let mut frame = Frame::new(process, id, Language::Python, FUNCTIONS[index]);
        frame.function_line = Some(10 * index as u32 + 1);
        frame.line = Some(10 * index as u32 + random.u32(1..10));
        (frame.file, frame.owner) = (Some(FILES[random.usize(..FILES.len())].into()), Owner::User);
        if random.bool() {
            frame.function = HOSTILE_NAMES[random.usize(..HOSTILE_NAMES.len())].into();
            (frame.file, frame.owner) = (Some(frame.function.clone()), Owner::Library);
        }
        let parent = Some(random.u64(..serial)).filter(|parent| *parent > 0 && serial > 3);
        let parent = parent.map(|parent| StackId::new(process, parent));
        records.extend([
            frame.into(),
            Stack::new(process, StackId::new(process, serial), id, parent).into(),
        ]);
    }
    records
}

/// Kernels, some with no stack, and before each a gap in which the host is sampled.
fn events(process: ProcessId, seed: u64) -> Vec<Record> {
    let (mut random, mut now_ns, mut records) = (Rng::with_seed(seed), START_NS, Vec::new());
    for _ in 0..600 {
        let stack = |random: &mut Rng| StackId::new(process, random.u64(1..=STACKS));
        let gap = Span::between(now_ns, now_ns + random.i64(1_000..20_000_000));
        let mut sample = HostSample::new(process, gap, THREAD, stack(&mut random));
        sample.count = 4;
        now_ns = gap.end_ns() + random.i64(1_000..900_000);
        let mut work = Work::new(process, Span::between(gap.end_ns(), now_ns));
        work.origin.launch = Some(Launch { time_ns: gap.end_ns(), thread: THREAD });
        work.origin.stack = (random.u32(..10) > 0).then(|| stack(&mut random));
        let name = HOSTILE_NAMES[random.usize(..HOSTILE_NAMES.len())];
        records.extend([sample.into(), Kernel::new(work, name).into()]);
    }
    records
}
