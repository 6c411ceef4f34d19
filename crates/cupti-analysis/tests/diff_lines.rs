//! Compares the lines of made-up programs before and after an edit.

use cupti_analysis::diff::{ChangeRow, Diff, MatchedBy, Profile, Subject, Verdict, compare};
use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PROCESS: ProcessId = ProcessId(1 << 32);
const THREAD: ThreadId = ThreadId(1);

/// A program's files, whose lines run from the top down in each step.
///
/// `def f` begins a function. `y = f(x) @ gemm 40` launches `gemm` for 40 µs, `load() @ - 9000`
/// keeps the host for 9 ms, and a line with no `@` is never seen.
#[derive(Clone)]
struct Program {
    files: Vec<(String, String)>,
    steps: u64,
    has_text: bool,
    has_stacks: bool,
}

fn program(path: &str, lines: &[&str]) -> Program {
    Program { files: Vec::new(), steps: 8, has_text: true, has_stacks: true }.and(path, lines)
}

impl Program {
    fn and(mut self, path: &str, lines: &[&str]) -> Self {
        self.files.push((path.into(), lines.join("\n")));
        self
    }

    fn without_text(&self) -> Self {
        Self { has_text: false, ..self.clone() }
    }

    /// Each line that is seen, with its kernel and its microseconds.
    fn statements(&self) -> Vec<(Frame, &str, i64)> {
        let mut statements = Vec::new();
        for (path, text) in &self.files {
            let mut function = ("<module>", 1);
            for (line, number) in text.lines().zip(1..) {
                function = line.strip_prefix("def ").map_or(function, |name| (name, number));
                let Some((source, action)) = line.split_once(" @ ") else { continue };
                let id = FrameId::new(PROCESS, statements.len() as u64 + 1);
                let mut frame = Frame::new(PROCESS, id, Language::Python, function.0);
                (frame.file, frame.line) = (Some(path.as_str().into()), Some(number));
                (frame.function_line, frame.owner) = (Some(function.1), Owner::User);
                frame.source = self.has_text.then(|| source.into());
                let (kernel, us) = action.split_once(' ').unwrap_or((action, "10"));
                statements.push((frame, kernel, us.parse().unwrap()));
            }
        }
        statements
    }

    fn records(&self) -> Vec<Record> {
        let statements = self.statements();
        let mut records = vec![Record::from(Process::new(PROCESS, "host", 1, 1))];
        let stack_of = |index: usize| StackId::new(PROCESS, index as u64 + 1);
        for (index, (frame, ..)) in statements.iter().enumerate().filter(|_| self.has_stacks) {
            let mut stack = Stack::new(PROCESS, stack_of(index), frame.id, None);
            stack.user_frame = Some(frame.id);
            records.extend([frame.clone().into(), stack.into()]);
        }
        let mut now = 1_790_000_000_000_000_000;
        for step in 0..self.steps {
            let (began, range) = (now, RangeId::new(PROCESS, step));
            for (index, &(_, kernel, us)) in statements.iter().enumerate() {
                let (span, stack) = (Span::between(now, now + us * 1000), stack_of(index));
                now = span.end_ns();
                if self.has_stacks {
                    let mut sample = HostSample::new(PROCESS, span, THREAD, stack);
                    sample.count = (us as u32 / 1000).max(1);
                    records.push(sample.into());
                }
                if kernel != "-" {
                    let mut work = Work::new(PROCESS, span);
                    work.origin.launch = Some(Launch { time_ns: span.start_ns(), thread: THREAD });
                    work.origin.range = Some(RangeRef { id: range, inferred: false });
                    work.origin.stack = self.has_stacks.then_some(stack);
                    records.push(Kernel::new(work, kernel).into());
                }
            }
            let name = format!("step {step}");
            records
                .push(Range::new(PROCESS, range, Span::between(began, now), THREAD, name).into());
        }
        records
    }

    fn profile(&self) -> Profile {
        profile(self.records())
    }

    fn against(&self, new: &Self) -> Diff {
        compare(&self.profile(), &new.profile())
    }

    /// For each line that launches, in order of its new and then its old number: `old>new how`.
    fn matches(&self, new: &Self) -> String {
        let diff = self.against(new);
        let mut rows = Vec::from_iter(diff.rows.iter().filter(|row| row.subject == Subject::Line));
        let new_line = |row: &ChangeRow| row.line.filter(|_| row.verdict != Verdict::Vanished);
        rows.sort_by_key(|row| (new_line(row).is_none(), row.file.clone(), row.line));
        let brief = |row: &ChangeRow| {
            let number = |line: Option<u32>| line.map(|it| it.to_string()).unwrap_or_default();
            let how = row.matched_by.map(|it| format!(" {}", it.label())).unwrap_or_default();
            format!("{}>{}{how}", number(row.base_line), number(new_line(row)))
        };
        Vec::from_iter(rows.into_iter().map(brief)).join(", ")
    }

    /// The same, with text and without.
    fn both_matches(&self, new: &Self) -> [String; 2] {
        [self.matches(new), self.without_text().matches(&new.without_text())]
    }
}

fn profile(records: Vec<Record>) -> Profile {
    Profile::read(|| Ok::<_, StreamError>(MemorySource::new(records.clone()))).unwrap()
}

fn row<'a>(diff: &'a Diff, subject: Subject, name: &str) -> &'a ChangeRow {
    diff.rows.iter().find(|row| row.subject == subject && *row.name == *name).expect(name)
}

const STEP: [&str; 4] =
    ["def step", "h = embed(x) @ index", "y = h.mm(w) @ gemm 800", "p = y.softmax() @ softmax"];

#[test]
fn a_line_that_moved_and_got_slower_is_named_per_step() {
    let base = program("/old/train.py", &STEP);
    let lines = ["import os", STEP[0], "# first", STEP[1], "y = h.mm(w) @ gemm 1000", STEP[3]];
    let diff = base.against(&Program { steps: 20, ..program("/ci/checkout/train.py", &lines) });

    let slower = row(&diff, Subject::Line, "train.py:5");
    assert_eq!((slower.verdict, slower.base_ns, slower.new_ns), (Verdict::Slower, 8e5, 1e6));
    assert_eq!((slower.base_file.as_deref(), slower.base_line), (Some("/old/train.py"), Some(3)));
    assert_eq!(
        (slower.function.as_deref(), slower.source.as_deref()),
        (Some("step"), Some("y = h.mm(w)"))
    );
    let lines = Vec::from_iter(diff.rows.iter().filter(|row| row.subject == Subject::Line));
    assert_eq!(lines.iter().filter(|row| row.verdict == Verdict::Same).count(), 2);
    assert_eq!(lines.iter().map(|row| row.new_ns).sum::<f64>(), diff.gpu_time.new_ns);
}

#[test]
fn idle_time_goes_to_the_line_that_the_host_was_at_however_many_steps_there_are() {
    let with_loader =
        |us: u32| program("train.py", &[STEP[0], &format!("x = next(it) @ - {us}"), STEP[2]]);
    let (base, new) = (with_loader(9000), Program { steps: 3, ..with_loader(14_000) });
    let diff = base.against(&new);
    let loader = row(&diff, Subject::LineIdle, "train.py:2");
    assert_eq!((loader.verdict, loader.base_ns, loader.new_ns), (Verdict::Slower, 9e6, 14e6));
    assert!(!diff.regresses_by(0.0));

    let whole = compare(&base.profile().ignoring_steps(), &new.profile());
    assert_eq!(row(&whole, Subject::LineIdle, "train.py:2").base_ns, 7.0 * 9e6);
    let with_holes = compare(&base.profile().ignoring_idle_time(), &new.profile());
    assert!(with_holes.rows.iter().all(|row| row.subject != Subject::LineIdle));
}

#[test]
fn short_gaps_that_samples_divide_by_chance_are_no_change_until_they_grow() {
    let run = |seed, us: u32| {
        let lines = [STEP[0], &format!("a = read() @ - {us}"), "b = decode(a) @ - 1000", STEP[2]];
        let records = Program { steps: 200, ..program("train.py", &lines) }.records();
        // About one sample in 5 ms is kept, and stands for the time since the one before.
        let (mut random, mut last_ns) = (fastrand::Rng::with_seed(seed), None);
        let thinned = records.into_iter().filter_map(|mut record| {
            if let Record::HostSample(sample) = &mut record {
                let (start_ns, end_ns) = (sample.span.start_ns(), sample.span.end_ns());
                let time_ns =
                    Some(start_ns + random.i64(1..5_000_000)).filter(|it| *it < end_ns)?;
                let from_ns = last_ns.replace(time_ns).unwrap_or(start_ns);
                (sample.span, sample.count) = (Span::between(from_ns, time_ns), 1);
            }
            Some(record)
        });
        profile(thinned.collect())
    };
    let verdict = |seed: u64, us| {
        let diff = compare(&run(seed, 1000), &run(seed + 100, us));
        row(&diff, Subject::LineIdle, "train.py:2").verdict
    };
    assert!((0..20).filter(|seed| verdict(*seed, 1000) != Verdict::Same).count() <= 2);
    assert!((0..5).all(|seed| verdict(seed, 3000) == Verdict::Slower));
}

#[test]
fn a_function_is_followed_to_another_name_place_or_file() {
    let other = ["def log", "n = g.norm() @ reduce"];
    let base = program("a/train.py", &[&STEP[..], &other].concat());
    let renamed = ["def run_step", STEP[1], STEP[2], STEP[3]];
    let expected = |text: &str| [text.into(), text.replace("text", "kernels")];
    assert_eq!(
        base.both_matches(&program("b/main.py", &[&other[..], &renamed].concat())),
        expected("6>2 text, 2>4 text, 3>5 text, 4>6 text")
    );
    assert_eq!(
        base.both_matches(&program("a/model.py", &renamed).and("a/train.py", &other)),
        expected("2>2 text, 3>3 text, 4>4 text, 6>2 text")
    );
}

#[test]
fn files_and_methods_of_one_name_stay_apart() {
    let layer = |us: u32| format!("def forward\nreturn self.fc(x) @ gemm {us}");
    let files = |root: &str, first: &str, second: &str| {
        let us = |name| if name == "encoder" { 100 } else { 700 };
        let path = |name| format!("{root}/{name}/model.py");
        program(&path(first), &[&layer(us(first))]).and(&path(second), &[&layer(us(second))])
    };
    let diff = files("/old", "encoder", "decoder").against(&files("/new", "decoder", "encoder"));
    assert!(diff.rows.iter().all(|row| row.verdict == Verdict::Same), "{diff:#?}");
    assert_eq!(row(&diff, Subject::Line, "decoder/model.py:2").base_ns, 7e5);

    let (norm, mlp) = ("def forward\nreturn norm(x) @ norm", "def forward\nreturn mlp(x) @ gemm");
    let swapped = program("net.py", &[norm, mlp]).both_matches(&program("net.py", &[mlp, norm]));
    assert_eq!(swapped, ["4>2 text, 2>4 text", "4>2 kernels, 2>4 kernels"]);
}

#[test]
fn a_line_that_is_edited_in_place_is_the_same_line_and_says_so() {
    let around = |line| program("train.py", &[STEP[0], STEP[1], line, STEP[3]]);
    let base = around("total += p.grad.norm().item() @ reduce");
    assert_eq!(
        base.both_matches(&around("total = torch.nn.utils.get_total_norm(grads) @ multi_tensor")),
        ["2>2 text, 3>3 edit, 4>4 text", "2>2 kernels, 3>3 position, 4>4 kernels"]
    );
    assert_eq!(
        base.matches(&around("# on the GPU\ntotal += p.grad.norm() @ reduce")),
        "2>2 text, 3>4 edit, 4>5 text"
    );
    assert_eq!(base.matches(&around("mask = causal(length) @ triu")), "2>2 text, >3, 4>4 text, 3>");
}

#[test]
fn a_line_that_takes_the_number_of_another_is_new() {
    let base = program("train.py", &STEP);
    let new = program("train.py", &[STEP[0], STEP[1], "h = h.float() @ cast", STEP[2], STEP[3]]);
    assert_eq!(
        base.both_matches(&new),
        ["2>2 text, >3, 3>4 text, 4>5 text", "2>2 kernels, >3, 3>4 kernels, 4>5 kernels"]
    );
    assert_eq!(
        new.both_matches(&base),
        ["2>2 text, 4>3 text, 5>4 text, 3>", "2>2 kernels, 4>3 kernels, 5>4 kernels, 3>"]
    );
}

#[test]
fn identical_lines_are_told_apart_by_their_neighbours_or_else_not_matched() {
    let (relu, first, second) = ("x = relu(x) @ relu", "x = a(x) @ conv", "x = b(x) @ gemm");
    let base = program("net.py", &["def f", first, relu, second, relu]);
    let expected = |text: &str| [text.into(), text.replace("text", "kernels")];
    assert_eq!(
        base.both_matches(&program("net.py", &["def f", relu, first, relu, second, relu])),
        expected(">2, 2>3 text, 3>4 text, 4>5 text, 5>6 text")
    );
    assert_eq!(
        base.both_matches(&program("net.py", &["def f", first, second, relu])),
        expected("2>2 text, 4>3 text, 5>4 text, 3>")
    );
    assert_eq!(
        base.both_matches(&program("net.py", &["def f", first, relu, relu, second, relu])),
        expected("2>2 text, >3, >4, 4>5 text, 5>6 text, 3>")
    );
}

#[test]
fn without_text_a_kernel_that_went_to_the_next_line_pairs_nothing() {
    let run = |kernels: [&str; 3]| {
        let lines = kernels.map(|kernel| format!("text @ {kernel}"));
        program("net.py", &["def f", &lines[0], &lines[1], &lines[2]]).without_text()
    };
    let base = run(["tile64", "tile128", "norm"]);
    assert_eq!(base.matches(&run(["tile128", "tile256", "norm"])), ">2, >3, 4>4 kernels, 2>, 3>");
    assert_eq!(
        base.matches(&run(["half64", "half128", "norm"])),
        "2>2 position, 3>3 position, 4>4 kernels"
    );
    assert_eq!(
        base.matches(&run(["norm", "tile64", "tile128"])),
        "4>2 kernels, 2>3 kernels, 3>4 kernels"
    );
}

#[test]
fn without_text_a_line_that_launches_nothing_is_known_by_what_it_calls() {
    // The host is in `Loader.__next__` at the first line that is seen.
    let run = |lines: &[&str]| {
        let mut records = program("train.py", lines).without_text().records();
        let id = FrameId::new(PROCESS, 99);
        let callee = Frame::new(PROCESS, id, Language::Python, "Loader.__next__");
        let stack =
            Stack::new(PROCESS, StackId::new(PROCESS, 99), id, Some(StackId::new(PROCESS, 1)));
        records.extend([callee.into(), stack.into()]);
        profile(records)
    };
    let base = run(&[STEP[0], "x = next(it) @ - 9000", STEP[2]]);
    let diff = compare(&base, &run(&[STEP[0], "# load", "x = next(it) @ - 20000", STEP[2]]));
    let loader = row(&diff, Subject::LineIdle, "train.py:3");
    assert_eq!((loader.verdict, loader.base_line), (Verdict::Slower, Some(2)));
    assert_eq!(loader.matched_by, Some(MatchedBy::Calls));
}

#[test]
fn a_line_is_followed_into_a_new_function() {
    let new = program("train.py", &["def head", STEP[3], STEP[0], STEP[1], STEP[2]]);
    assert_eq!(program("train.py", &STEP).matches(&new), "4>2 text, 2>4 text, 3>5 text");
}

#[test]
fn a_run_that_lacks_text_or_stacks_is_named_and_other_rows_do_not_change() {
    let full = program("train.py", &STEP);
    let bare = Program { has_stacks: false, ..full.clone() };
    let note = |diff: Diff| diff.notes[1..].join(" ");
    assert_eq!(
        note(full.against(&bare)),
        "No lines are compared, because the new run has no stacks."
    );
    assert!(note(full.without_text().against(&full)).ends_with("the base run has no source text."));
    assert_eq!([note(bare.against(&bare)), note(full.against(&full))], ["", ""]);
    assert_eq!(full.without_text().matches(&full), "2>2 kernels, 3>3 kernels, 4>4 kernels");

    let without_lines = bare.against(&bare).rows;
    assert_eq!(bare.against(&full).rows, without_lines);
    assert_eq!(full.against(&full).rows[..without_lines.len()], without_lines);
}

#[test]
fn lines_of_random_records_with_hostile_names_add_up_to_the_total() {
    for seed in 0..4 {
        let [base, new] = [seed, seed + 1].map(|seed| profile(specimens::stored(seed, 400)));
        let diff = compare(&base.ignoring_steps(), &new);
        let lines = diff.rows.iter().filter(|row| row.subject == Subject::Line);
        let counts =
            lines.fold((0.0, 0.0), |sum, row| (sum.0 + row.base_count, sum.1 + row.new_count));
        assert_eq!(counts, (diff.gpu_time.base_count, diff.gpu_time.new_count));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    /// A line is known by its duration. Few texts and kernels make many lines identical.
    #[test]
    fn comments_and_another_folder_change_no_line(
        lines in prop::collection::vec((0..8_usize, 0..3_u32, 0..3_usize), 1..20),
        path in prop::sample::select(HOSTILE_NAMES),
        has_text: bool,
    ) {
        let text = |with_comments: bool| Vec::from_iter(lines.iter().zip(1..).map(|(&(kind, kernel, comments), us)| {
            let comments = "#\n".repeat(comments * usize::from(with_comments));
            let function = if kind == 0 { format!("def f{us}\n") } else { String::new() };
            format!("{comments}{function}x = op{}(x) @ k{kernel} {}", kind % 3, us * 10)
        })).join("\n");
        let base = Program { has_text, steps: 3, ..program("/a/train.py", &[&text(false)]) };
        let new = Program { has_text, steps: 3, ..program(&format!("{path}/train.py"), &[&text(true)]) };
        let diff = base.against(&new);
        let rows = Vec::from_iter(diff.rows.iter().filter(|row| row.subject == Subject::Line));
        prop_assert!(rows.iter().all(|row| row.delta_ns == 0.0), "{}", base.matches(&new));
        prop_assert_eq!(rows.len(), lines.len());
    }
}
