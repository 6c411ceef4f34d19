//! Made-up jobs that are too large to record, with names and source text that are markup.

use std::collections::HashMap;

use cupti_records::*;

pub const HOSTILE: [&str; 6] = [
    "</script><script>window.injected=1</script>",
    "\"><img src=x onerror=\"window.injected=1\">",
    "</title></td></table><svg onload='window.injected=1'>&amp;<!--",
    "say `rank` --view idle \\ ${window.injected=1}",
    "line\nbreak \u{202e}reversed \0 __proto__",
    "ядро 核 🚀",
];
const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
const THREAD: ThreadId = ThreadId(1);

/// One process, with a GPU of its own that runs all work as soon as it is launched.
pub struct Host {
    id: ProcessId,
    pub now_us: i64,
    range: Option<RangeRef>,
    stacks: HashMap<u32, StackId>,
    pub records: Vec<Record>,
}

impl Host {
    pub fn new(rank: Option<u32>) -> Self {
        let id = ProcessId(i64::from(rank.unwrap_or(0) + 1) << 40);
        let mut process = Process::new(id, "node", 100 + i64::from(rank.unwrap_or(0)), 1);
        process.rank = rank;
        let thread = Thread::new(id, THREAD, HOSTILE[1]);
        let records = vec![process.into(), thread.into(), Device::new(id, 0, HOSTILE[2]).into()];
        Self { id, now_us: 0, range: None, stacks: HashMap::new(), records }
    }

    fn span(from_us: i64, until_us: i64) -> Span {
        let at = |us: i64| 1_760_000_000_000_000_000 + us * 1000;
        Span::between(at(from_us), at(until_us))
    }

    /// Line 1 calls all others, and each hundred lines are a function.
    fn stack(&mut self, line: u32) -> StackId {
        if let Some(known) = self.stacks.get(&line) {
            return *known;
        }
        let parent = (line > 1).then(|| self.stack(1));
        let (id, frame_id) =
            (StackId::new(self.id, line.into()), FrameId::new(self.id, line.into()));
        let function =
            if line > 1 { format!("<b>layer_{}</b>", line / 100) } else { "main".into() };
        let mut frame = Frame::new(self.id, frame_id, Language::Python, function);
        (frame.file, frame.line, frame.owner) =
            (Some("/job/<i>train.py".into()), Some(line), Owner::User);
        frame.source =
            Some(format!("run({line})  # {}", HOSTILE[line as usize % HOSTILE.len()]).into());
        let mut stack = Stack::new(self.id, id, frame_id, parent);
        stack.user_frame = Some(frame_id);
        self.records.extend([frame.into(), stack.into()]);
        *self.stacks.entry(line).or_insert(id)
    }

    /// Launches a kernel that starts now, and does not wait for it.
    fn launch(&mut self, line: u32, name: &str, stream: u32, us: i64) {
        let call = Self::span(self.now_us - 1, self.now_us);
        let mut work = Work::new(self.id, Self::span(self.now_us, self.now_us + us));
        work.origin.launch = Some(Launch { time_ns: call.start_ns(), thread: THREAD });
        (work.stream, work.origin.range, work.origin.stack) =
            (stream, self.range, Some(self.stack(line)));
        self.records.push(Kernel::new(work, name).into());
    }

    pub fn run(&mut self, line: u32, name: &str, us: i64) {
        self.launch(line, name, 7, us);
        self.now_us += us;
    }

    pub fn sleep(&mut self, line: u32, us: i64) {
        let span = Self::span(self.now_us, self.now_us + us);
        let mut sample = HostSample::new(self.id, span, THREAD, self.stack(line));
        sample.count = (us / 5000).max(1) as u32;
        self.records.push(sample.into());
        self.now_us += us;
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (id, from_us) = (RangeId::new(self.id, self.records.len() as u64), self.now_us);
        let (parent, at) =
            (self.range.replace(RangeRef { id, inferred: false }), self.records.len());
        self.records.push(Range::new(self.id, id, Self::span(0, 0), THREAD, name).into());
        self.now_us += 2;
        body(self);
        if let Record::Range(range) = &mut self.records[at] {
            (range.span, range.parent) = (Self::span(from_us, self.now_us), parent);
        }
        self.range = parent;
    }
}

/// 64 ranks. Rank 37 waits 20 ms at line 5 in each step, and compute hides 4 ms of each all-reduce.
pub fn many_ranks() -> Vec<Record> {
    let rank = |rank| {
        let mut host = Host::new(Some(rank));
        for step in 0..12 {
            host.now_us = step * 32_000;
            host.range(&format!("step {step}"), |host| {
                if rank == 37 {
                    host.sleep(5, 20_000);
                }
                host.range(HOSTILE[0], |host| {
                    HOSTILE.iter().zip(10..).for_each(|(name, line)| host.run(line, name, 1000));
                });
                let end_us = step * 32_000 + 31_500;
                host.launch(20, ALL_REDUCE, 20, end_us - host.now_us);
                host.run(21, "sgemm", 4000);
                host.now_us = end_us;
            });
        }
        host.records
    };
    (0..64).flat_map(rank).collect()
}

/// 5,000 kernels, in pairs whose names differ only in a namespace. `tiny` runs 400 times, more often
/// than any other, and takes least time. Each step ends with a wait of 400 ms at line 7.
pub fn many_names() -> Vec<Record> {
    let (mut host, mut random) = (Host::new(None), fastrand::Rng::with_seed(1));
    let padding = "at::native::OffsetCalculator<3, unsigned int, false>, ".repeat(8);
    let names = (0..5000 - 1 - HOSTILE.len()).map(|index| {
        let (space, size) = (["left", "right"][index % 2], index / 2);
        format!("void {space}::scale_{size}<float, {size}>({padding}float*)")
    });
    let names = Vec::from_iter(names.chain(HOSTILE.map(String::from)));
    for step in 0..4 {
        host.range(&format!("step {step}"), |host| {
            for (name, index) in names.iter().zip(0..) {
                host.run(100 + index % 500, name, random.i64(101..200));
            }
            (0..100).for_each(|_| host.run(6, "tiny", 1));
            host.sleep(7, 400_000);
        });
    }
    host.records
}
