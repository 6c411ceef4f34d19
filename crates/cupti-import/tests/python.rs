//! torch.profiler's Python events become the call stacks and host samples that a recording has.

mod common;

use common::*;
use cupti_import::Remark;
use cupti_records::*;
use proptest::prelude::*;

const MAIN: i64 = 100;
const AUTOGRAD: i64 = 101;
const BASE_NS: i64 = 1_790_000_000_000_000_000;

/// The events of a made-up trace. Times are in microseconds.
#[derive(Default)]
struct Events(Vec<String>);

impl Events {
    fn add(&mut self, category: &str, name: &str, thread: i64, [from, to]: [i64; 2], args: &str) {
        let place = format!(r#""pid": 100, "tid": {thread}, "ts": {from}, "dur": {}"#, to - from);
        self.0.push(format!(
            r#"{{"ph": "X", "cat": "{category}", "name": {name:?}, {place}, "args": {{{args}}}}}"#
        ));
    }

    /// Functions that call each other, all over the same time.
    fn python(&mut self, thread: i64, time: [i64; 2], names: &[&str]) {
        names.iter().for_each(|name| self.add("python_function", name, thread, time, ""));
    }

    fn operator(&mut self, name: &str, thread: i64, time: [i64; 2], [sequence, forward]: [u64; 2]) {
        let args = format!(r#""Sequence number": {sequence}, "Fwd thread id": {forward}"#);
        self.add("cpu_op", name, thread, time, &args);
    }

    /// A backward node that launches one kernel.
    fn backward(&mut self, thread: i64, start: i64, numbers: [u64; 2]) {
        let engine = "autograd::engine::evaluate_function: MulBackward0";
        self.operator(engine, thread, [start, start + 9], numbers);
        self.operator("MulBackward0", thread, [start + 1, start + 8], numbers);
        self.launch(thread, start + 4);
    }

    fn launch(&mut self, thread: i64, start: i64) {
        let args = format!(r#""correlation": {}"#, self.0.len() + 1);
        self.add("cuda_runtime", "cudaLaunchKernel", thread, [start, start + 1], &args);
        self.add("kernel", "gemm", 7, [start + 50, start + 51], &args);
    }

    fn import(&self) -> Trace {
        let events = self.0.join(",\n");
        let imported =
            import(format!(r#"{{"traceEvents": [{events}], "baseTimeNanoseconds": {BASE_NS}}}"#));
        let mut stacks = CallStacks::new();
        imported.records.iter().for_each(|record| stacks.observe(record));
        Trace { imported, stacks }
    }
}

struct Trace {
    imported: Imported,
    stacks: CallStacks,
}

impl Trace {
    /// The functions of a stack, from the outermost.
    fn functions(&self, stack: Option<StackId>) -> String {
        let frames = stack.into_iter().flat_map(|stack| self.stacks.frames(stack));
        let mut functions = Vec::from_iter(frames.map(|frame| &*frame.function));
        functions.reverse();
        functions.join(" ")
    }

    fn kernel_stacks(&self) -> Vec<Option<StackId>> {
        all!(self.imported, Kernel).iter().map(|kernel| kernel.work.origin.stack).collect()
    }

    fn kernels(&self) -> Vec<String> {
        self.kernel_stacks().into_iter().map(|stack| self.functions(stack)).collect()
    }
}

#[test]
fn work_gets_the_stack_that_is_open_on_its_thread() {
    let mut events = Events::default();
    [30, 60, 2000].into_iter().for_each(|start| events.launch(MAIN, start));
    events.launch(102, 31);
    events.python(MAIN, [1, 1000], &["train.py(40): <module>"]);
    events.python(MAIN, [2, 3], &["torch/autograd/profiler.py(398): _start_trace"]);
    events.python(MAIN, [10, 90], &["my (old) models/ядро.py(7): step", "<function step at 0x7f>"]);
    events.python(MAIN, [20, 60], &["torch/functional.py(1): norm", "<built-in function linear>"]);
    events.0.push(format!(
        r#"{{"ph": "i", "name": "[memory]", "pid": 100, "tid": {MAIN}, "ts": 70,
            "args": {{"Device Type": 1, "Device Id": 0, "Addr": 8, "Bytes": 512}}}}"#
    ));
    let trace = events.import();
    assert_eq!(trace.kernels(), ["<module> step norm", "", "<module> step", ""]);
    let origin = &all!(trace.imported, Allocation)[0].origin;
    assert_eq!((trace.functions(origin.stack), origin.launch), ("<module> step".into(), None));

    let places = trace.stacks.frames(trace.kernel_stacks()[2].unwrap());
    let places =
        Vec::from_iter(places.map(|it| (it.file.as_deref().unwrap(), it.line, it.function_line)));
    assert_eq!(
        places,
        [("my (old) models/ядро.py", Some(7), Some(7)), ("train.py", Some(40), None)]
    );
    assert_eq!(trace.imported.remarks, [Remark::FunctionLines]);
    assert!(all!(trace.imported, Loss).is_empty() && all!(trace.imported, Range).is_empty());
}

#[test]
fn a_forward_is_named_after_the_class_of_its_module() {
    const CALL: &str = "torch/nn/modules/module.py(1783): _call_impl";
    let mut events = Events::default();
    events.python(MAIN, [1, 99], &["nn.Module: Conv_1x1_12", CALL, "net.py(3): forward"]);
    events.python(MAIN, [10, 19], &["nn.Module: Linear_0", CALL, "torch/linear.py(9): forward"]);
    events.python(MAIN, [20, 29], &["base.py(5): forward"]);
    let apply = "<built-in method apply of FunctionMeta object at 0x55e3>";
    events.python(
        MAIN,
        [30, 39],
        &["nn.Module: Op_0", "op.py(2): run", apply, "op.py(8): forward"],
    );
    [15, 25, 35].into_iter().for_each(|start| events.launch(MAIN, start));
    let inner = ["_call_impl Linear.forward", "forward", "run forward"];
    assert_eq!(
        events.import().kernels(),
        inner.map(|it| format!("_call_impl Conv_1x1.forward {it}"))
    );
}

#[test]
fn the_users_frame_is_found_from_stripped_paths() {
    const TORCH: &str = "torch/nn/modules/linear.py(1): forward";
    const VLLM: &str = "vllm/worker.py(1): run";
    let inductor = format!("torchinductor_me/ab/c{}.py(1): call", "a2z".repeat(17));
    let spawn = ["<string>(1): <module>", "multiprocessing/spawn.py(122): spawn_main"];
    let stacks: [(&[&str], _); 10] = [
        (&["train.py(1): <module>", "models/unet.py(1): f", "timm/a.py(1): f"], "models/unet.py"),
        (&["train.py(1): <module>", "json/decoder.py(1): f", "<frozen os>(1): f"], "train.py"),
        (&["profile.py(1): <module>", "contextlib.py(1): inner", VLLM], "profile.py"),
        (&["train.py(1): <module>", &inductor, "<eval_with_key>.2(4): forward"], "train.py"),
        (&["/work/a.py(1): f", "/env/lib/python3.12/site-packages/rare/b.py(1): f"], "/work/a.py"),
        (&["train.py(1): <module>", r"transformers\models\llama.py(1): f"], "train.py"),
        (&["vllm(8): <module>", VLLM, "transformers/a.py(1): f"], "vllm/worker.py"),
        (&[spawn[0], spawn[1], VLLM, "<string>(2): __init__"], "vllm/worker.py"),
        (&["<string>(1): <module>", VLLM], "<string>"),
        (&["pytest/main.py(1): main", "tests/test_a.py(1): test", VLLM], "tests/test_a.py"),
    ];
    for (names, expected) in stacks {
        let mut events = Events::default();
        events.python(102, [1, 9000], &["threading.py(1): _bootstrap", "tqdm/_monitor.py(1): run"]);
        events.python(MAIN, [2, 9000], &[names, &[TORCH]].concat());
        events.launch(MAIN, 5000);
        let trace = events.import();
        let frame = trace.stacks.user_frame(trace.kernel_stacks()[0].unwrap());
        assert_eq!(frame.and_then(|it| it.file.as_deref()), Some(expected), "{names:?}");
    }
}

/// A forward pass that makes node 5 in `attend` and node 6 in `loss`, and then calls `backward`.
fn training() -> Events {
    let mut events = Events::default();
    events.python(MAIN, [1, 1000], &["train.py(1): step"]);
    for (name, start, sequence) in [("mask", 10, 5), ("attend", 20, 5), ("loss", 30, 6)] {
        events.python(MAIN, [start, start + 9], &[&format!("train.py({start}): {name}")]);
        events.operator("aten::mul", MAIN, [start + 1, start + 8], [sequence, 0]);
    }
    events.python(MAIN, [100, 900], &["torch/autograd/__init__.py(253): backward"]);
    events
}

#[test]
fn backward_work_gets_its_forward_stack_or_else_that_of_the_caller() {
    for thread in [AUTOGRAD, MAIN] {
        let mut events = training();
        events.backward(thread, 200, [6, 1]);
        events.backward(thread, 210, [5, 1]);
        events.python(thread, [212, 217], &["ops.py(3): gradient"]);
        events.backward(thread, 220, [4, 1]);
        let accumulate = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad";
        events.add("cpu_op", accumulate, thread, [230, 239], "");
        [235, 300].into_iter().for_each(|start| events.launch(thread, start));
        let trace = events.import();
        let by_caller = "step backward (backward)";
        let after_nodes = if thread == MAIN { "step backward" } else { by_caller };
        assert_eq!(
            trace.kernels(),
            [
                "step loss (backward)",
                "step attend (backward) gradient",
                by_caller,
                by_caller,
                after_nodes
            ]
        );
        let stack = trace.kernel_stacks()[1].unwrap();
        assert!(trace.stacks.stack(stack).unwrap().backward);
        assert_eq!(
            trace.stacks.user_frame(trace.kernel_stacks()[0].unwrap()).unwrap().line,
            Some(30)
        );
        let ranges = all!(trace.imported, Range);
        let is_range = |id| ranges.iter().any(|range| range.id == id);
        assert!(ranges.iter().filter_map(|range| range.parent).all(|parent| is_range(parent.id)));
    }
}

#[test]
fn threads_with_the_same_sequence_numbers_are_told_apart_or_not_guessed_at() {
    // A checkpoint runs its forward pass again on autograd's thread, which counts for itself.
    let mut events = training();
    events.operator("CheckpointFunctionBackward", AUTOGRAD, [200, 299], [6, 1]);
    events.python(AUTOGRAD, [210, 219], &["train.py(70): again"]);
    events.operator("aten::mul", AUTOGRAD, [211, 218], [5, 0]);
    events.backward(AUTOGRAD, 230, [5, 2]);
    events.backward(AUTOGRAD, 300, [5, 1]);
    let expected = ["step loss (backward) again (backward)", "step attend (backward)"];
    assert_eq!(events.import().kernels(), expected);

    let mut events = training();
    events.python(102, [40, 49], &["train.py(80): replica"]);
    events.operator("aten::mul", 102, [41, 48], [6, 0]);
    events.backward(AUTOGRAD, 200, [6, 2]);
    assert_eq!(events.import().kernels(), ["step backward (backward)"]);
}

#[test]
fn threads_are_sampled_every_millisecond_and_runs_are_merged() {
    let mut events = Events::default();
    events.python(MAIN, [500, 60_500], &["train.py(1): main"]);
    events.python(MAIN, [2100, 2200], &["train.py(5): brief"]);
    events.python(MAIN, [3500, 50_500], &["data.py(9): load", "<built-in function sleep>"]);
    for (from, address) in [(50_500, "7f01"), (55_500, "7f02")] {
        let item = format!("<built-in method item of Tensor object at 0x{address}>");
        events.python(MAIN, [from, from + 5000], &[&item]);
    }
    let trace = events.import();
    let samples = all!(trace.imported, HostSample).into_iter().map(|it| {
        let time = [it.span.start_ns(), it.span.end_ns()].map(|ns| (ns - BASE_NS) / 1000);
        (trace.functions(Some(it.stack)), it.thread.0, time, it.count)
    });
    let expected = [
        ("main".into(), MAIN, [500, 3000], 3),
        ("main load sleep".into(), MAIN, [3000, 50_000], 47),
        ("main Tensor.item".into(), MAIN, [50_000, 60_000], 10),
    ];
    assert_eq!(Vec::from_iter(samples), expected);
}

#[test]
fn rounded_times_neither_nest_sibling_calls_nor_separate_a_callee_from_its_caller() {
    let mut events = Events::default();
    for (name, time, id, parent) in [
        ("main", [1, 99], 1, 0),
        ("a", [10, 21], 2, 1),
        ("b", [20, 40], 3, 1),
        ("c", [30, 41], 4, 3),
    ] {
        let args = format!(r#""Python id": {id}, "Python parent id": {parent}"#);
        events.add("python_function", &format!("t.py(1): {name}"), MAIN, time, &args);
    }
    [25, 35].into_iter().for_each(|start| events.launch(MAIN, start));
    assert_eq!(events.import().kernels(), ["main b", "main b c"]);
}

#[test]
fn events_that_cannot_be_used_are_counted() {
    let mut events = Events::default();
    events.python(0, [1, 9000], &["threading.py(1): _bootstrap", "threading.py(9): wait"]);
    events.python(MAIN, [1, 99], &["t.py(1): main", "of another form"]);
    events.python(MAIN, [5, 2], &["t.py(1): reversed"]);
    events.launch(MAIN, 10);
    let trace = events.import();
    assert_eq!(trace.kernels(), ["main"]);
    assert!(all!(trace.imported, HostSample).is_empty());
    let unmodelled = Remark::Unmodelled(vec![("python_function".into(), 2)]);
    assert_eq!(
        trace.imported.remarks,
        [Remark::FunctionLines, Remark::UnknownThreads(2), unmodelled]
    );
}

#[test]
fn a_file_too_long_for_memory_with_too_many_frames_gives_no_wrong_stack() {
    const CALLS: i64 = 132_000;
    let mut events = Events::default();
    (0..CALLS).for_each(|index| events.launch(MAIN, 10 * index + 12));
    for index in (0..CALLS).rev() {
        events.python(MAIN, [10 * index + 11, 10 * index + 19], &[&format!("t.py(1): f{index}")]);
    }
    let trace = events.import();
    let expected = (0..CALLS).map(|it| if it < 1 << 17 { format!("f{it}") } else { String::new() });
    assert!(trace.kernels().into_iter().eq(expected));
    let losses = all!(trace.imported, Loss);
    assert_eq!(Vec::from_iter(losses.iter().map(|it| it.count)), [CALLS as u64 - (1 << 17)]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_that_overlap_in_any_way_give_whole_stacks_and_samples_that_do_not(
        all in prop::collection::vec((0..9usize, MAIN..=AUTOGRAD, -3000..9000i64, 0..5000i64), 1..60),
    ) {
        let names = ["a.py(1): forward", "nn.Module: A_0", "<b>", "(): ", "torch/_tensor.py(-1): backward"];
        let mut events = Events::default();
        for (choice, thread, start, length) in all {
            match names.get(choice) {
                Some(name) => events.python(thread, [start, start + length], &[name]),
                None if choice == 5 => events.launch(thread, start),
                None => events.operator("op", thread, [start, start + length], [length as u64 % 3, choice as u64 - 6]),
            }
        }
        let Trace { imported, stacks } = events.import();
        for stack in all!(imported, Stack) {
            prop_assert!(stacks.frame(stack.frame).is_some() && stack.parent < Some(stack.id));
        }
        let mut ends = [0; 2];
        for sample in all!(imported, HostSample) {
            let end = &mut ends[(sample.thread.0 - MAIN) as usize];
            prop_assert!(*end <= sample.span.start_ns() && stacks.stack(sample.stack).is_some());
            *end = sample.span.end_ns();
        }
    }
}
