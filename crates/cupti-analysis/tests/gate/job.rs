//! Simulates a job whose host runs ahead of its GPU.

use cupti_analysis::Query;
use cupti_analysis::diff::{ChangeRow, Diff, Limits, Outcome, Profile, Subject, compare};
use cupti_records::*;

const START_NS: i64 = 1_790_000_000_000_000_000;
const THREAD: ThreadId = ThreadId(1);
const LAUNCH_US: f64 = 4.0;

/// A kernel's name, its microseconds and its blocks.
pub type Op = (&'static str, f64, u32);

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub ops: Vec<Op>,
    /// What is launched after the step's range has ended.
    pub later_ops: Vec<Op>,
    /// The host's time before its first launch, and after the step's range.
    pub host_us: f64,
    pub gap_us: f64,
    /// Whether the host waits for the GPU in this step, even if it does not in the others.
    pub syncs: bool,
}

pub fn step(ops: &[Op]) -> Step {
    Step { ops: ops.into(), host_us: 20.0, gap_us: 10.0, ..Step::default() }
}

impl Step {
    pub fn slowed(mut self, gpu: f64, host: f64) -> Self {
        self.ops.iter_mut().chain(&mut self.later_ops).for_each(|op| op.1 *= gpu);
        Self { host_us: self.host_us * host, gap_us: self.gap_us * host, ..self }
    }

    pub fn gpu_us(&self) -> f64 {
        self.ops.iter().map(|op| op.1).sum()
    }
}

/// One process.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: &'static str,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub before: Vec<Op>,
    pub steps: Vec<Step>,
    pub after: Vec<Op>,
    pub is_marked: bool,
    /// Whether the host waits for the GPU in each step.
    pub syncs: bool,
    pub has_operators: bool,
    pub ending: (Ending, Option<i32>),
}

pub fn program(steps: impl IntoIterator<Item = Step>) -> Program {
    Program {
        name: "python",
        rank: None,
        world_size: None,
        before: Vec::new(),
        steps: steps.into_iter().collect(),
        after: Vec::new(),
        is_marked: true,
        syncs: true,
        has_operators: false,
        ending: (Ending::Exited, Some(0)),
    }
}

pub const PLAIN: [Op; 2] = [("forward", 400.0, 64), ("backward", 600.0, 64)];

pub fn plain(steps: usize) -> Program {
    program(vec![step(&PLAIN); steps])
}

/// Every `period`th step also runs `extra`.
pub fn periodic(steps: usize, period: usize, extra: Op) -> Program {
    let mut program = plain(steps);
    program.steps.iter_mut().skip(period - 1).step_by(period).for_each(|it| it.ops.push(extra));
    program
}

impl Program {
    pub fn slowed(self, gpu: f64, host: f64) -> Self {
        Self { steps: self.steps.into_iter().map(|it| it.slowed(gpu, host)).collect(), ..self }
    }

    pub fn records(&self, pid: i64) -> Vec<Record> {
        let id = ProcessId(pid << 32);
        let mut process = Process::new(id, "host", pid, START_NS + pid);
        (process.rank, process.name) = (self.rank, Some(self.name.into()));
        process.world_size = self.world_size;
        let mut player =
            Player { id, records: vec![process.into()], host_ns: START_NS + 1000, gpu_ns: 0 };
        player.launch(&self.before, None);
        player.host_ns = player.host_ns.max(player.gpu_ns) + 1000;
        for (step, number) in self.steps.iter().zip(0..) {
            let (began_ns, range) = (player.host_ns, RangeId::new(id, 2 * number));
            let operator = self.has_operators.then(|| RangeId::new(id, 2 * number + 1));
            player.wait(step.host_us);
            player.launch(&step.ops, operator.or(self.is_marked.then_some(range)));
            if self.syncs || step.syncs {
                player.host_ns = player.host_ns.max(player.gpu_ns);
            }
            let span = Span::between(began_ns, player.host_ns);
            if self.is_marked {
                player
                    .records
                    .push(Range::new(id, range, span, THREAD, format!("step {number}")).into());
            }
            if let Some(operator) = operator {
                let mut inner = Range::new(
                    id,
                    operator,
                    Span::between(began_ns + 1, player.host_ns),
                    THREAD,
                    "aten::mm",
                );
                (inner.kind, inner.parent) =
                    (RangeKind::Operator, Some(RangeRef { id: range, inferred: false }));
                player.records.push(inner.into());
            }
            player.wait(step.gap_us / 2.0);
            player.launch(&step.later_ops, None);
            player.wait(step.gap_us / 2.0);
        }
        player.wait(100.0);
        player.launch(&self.after, None);
        let mut end = ProcessEnd::new(id, player.host_ns.max(player.gpu_ns) + 1, self.ending.0);
        end.code = self.ending.1;
        player.records.push(end.into());
        player.records
    }
}

struct Player {
    id: ProcessId,
    records: Vec<Record>,
    host_ns: i64,
    gpu_ns: i64,
}

impl Player {
    fn wait(&mut self, us: f64) {
        self.host_ns += (us * 1e3) as i64;
    }

    fn launch(&mut self, ops: &[Op], range: Option<RangeId>) {
        for &(name, us, blocks) in ops {
            let launch = Launch { time_ns: self.host_ns, thread: THREAD };
            self.wait(LAUNCH_US);
            let start_ns = self.host_ns.max(self.gpu_ns + 1000);
            self.gpu_ns = start_ns + (us * 1e3) as i64;
            let mut kernel =
                Kernel::new(Work::new(self.id, Span::between(start_ns, self.gpu_ns)), name);
            (kernel.grid, kernel.block) = ([blocks, 1, 1], [128, 1, 1]);
            kernel.work.origin.launch = Some(launch);
            kernel.work.origin.range = range.map(|id| RangeRef { id, inferred: false });
            self.records.push(kernel.into());
        }
    }
}

pub fn profile_of(job: &[Program], query: &Query) -> Profile {
    let records = || job.iter().zip(1..).flat_map(|(program, pid)| program.records(pid));
    Profile::of(query, || Ok(MemorySource::new(records()))).unwrap()
}

pub fn profile(job: &[Program]) -> Profile {
    profile_of(job, &Query::default())
}

pub fn diff(base: &[Program], new: &[Program]) -> Diff {
    compare(&profile(base), &profile(new))
}

/// For jobs of one process.
pub fn diff_of(base: &Program, new: &Program) -> Diff {
    diff(std::slice::from_ref(base), std::slice::from_ref(new))
}

pub const GPU_GATE: Limits = Limits::new(Some(0.05), None);
pub const STEP_GATE: Limits = Limits::new(None, Some(0.05));
pub const BOTH_PASS: [Outcome; 2] = [Outcome::Passed; 2];
pub const BOTH_REGRESS: [Outcome; 2] = [Outcome::Regressed; 2];

/// The outcomes of the gates on GPU time and on step time, both with a limit of 5%.
pub fn outcomes(diff: &Diff) -> [Outcome; 2] {
    [GPU_GATE, STEP_GATE].map(|limits| diff.judge(limits).outcome)
}

pub fn row<'a>(diff: &'a Diff, subject: Subject, name: &str) -> &'a ChangeRow {
    let found = diff.rows.iter().find(|row| row.subject == subject && row.name.contains(name));
    found.unwrap_or_else(|| panic!("no {name} in {:#?}", diff.rows))
}

pub fn percent(row: &ChangeRow) -> i64 {
    (row.change.unwrap() * 100.0).round() as i64
}

pub fn has_note(diff: &Diff, words: &str) -> bool {
    diff.notes.iter().any(|note| note.contains(words))
}
