//! Which frame of a stack the linker takes for the user's.

use cupti_records::*;

const PROCESS: ProcessId = ProcessId(100);
const SITE: &str = "/env/lib/python3.12/site-packages";

/// The records of one stack in these files, from the outermost on, with ids from `first`.
fn stack(first: u64, files: &[&str]) -> Vec<Record> {
    let records = (first..).zip(files).flat_map(|(serial, file)| {
        let id = FrameId::new(PROCESS, serial);
        let mut frame = Frame::new(PROCESS, id, Language::Python, "<module>");
        (frame.file, frame.line) = (Some(file.replace("SITE", SITE).into()), Some(8));
        let parent = (serial > first).then(|| StackId::new(PROCESS, serial - 1));
        [frame.into(), Stack::new(PROCESS, StackId::new(PROCESS, serial), id, parent).into()]
    });
    records.collect()
}

/// The file of the user's frame in the last stack of `records`.
fn users_file(records: &[Record]) -> Option<String> {
    let mut stacks = CallStacks::new();
    records.iter().for_each(|record| stacks.observe(record));
    let Some(Record::Stack(last)) = records.last() else { panic!("{records:?}") };
    Some(stacks.user_frame(last.id)?.file.as_ref()?.replace(SITE, "SITE"))
}

fn link(records: Vec<Record>) -> Vec<Record> {
    Linker::new().link(Batch::new(records)).records
}

#[test]
fn the_innermost_frame_that_is_no_librarys_and_not_generated_is_the_users() {
    let inductor = format!("/any/cache/ab/c{}.py", "ab2".repeat(17));
    let others = [
        "SITE/torch/nn/modules/linear.py",
        "/usr/local/lib/python3.10/dist-packages/six.py",
        "/usr/lib64/python3.9/threading.py",
        "/env/lib/python3.14t/asyncio/events.py",
        "/env/lib/python312.zip/os.py",
        "/home/a/.cache/huggingface/modules/transformers_modules/b/model.py",
        "<frozen importlib._bootstrap>",
        "<string>",
        "<eval_with_key>.3",
        &inductor,
    ];
    let own =
        ["model.py", "/a/python3/b.py", "/a/lib/python3_tools/b.py", "/a/bin/b.py", "<stdin>"];
    for (other, own) in others.iter().flat_map(|other| own.map(|own| (other, own))) {
        let linked = link(stack(1, &["/a/train.py", other, own, other]));
        assert_eq!(users_file(&linked).as_deref(), Some(own), "{other}");
    }
}

#[test]
fn the_package_that_a_program_starts_in_is_its_own_unless_that_is_a_launcher() {
    let inner = ["SITE/vllm/engine.py", "SITE/vllm/model.py", "SITE/torch/nn/linear.py"];
    let users = |outer: &[&str]| users_file(&link(stack(1, &[outer, &inner].concat())));
    for outer in ["<frozen runpy>", "SITE/ray/_private/worker.py"] {
        assert_eq!(users(&[outer]).as_deref(), Some("SITE/vllm/model.py"), "{outer}");
    }
    for outer in ["/a/serve.py", "<string>"] {
        assert_eq!(users(&[outer]).as_deref(), Some(outer));
    }
}

#[test]
fn a_linker_that_takes_over_keeps_the_programs_package() {
    let first = link(stack(1, &["<frozen runpy>", "SITE/vllm/cli.py"]));
    let later = stack(3, &["SITE/tqdm/monitor.py", "SITE/vllm/model.py", "SITE/tqdm/std.py"]);
    assert_eq!(users_file(&link([first, later].concat())).as_deref(), Some("SITE/vllm/model.py"));
}

#[test]
fn a_node_keeps_its_captured_stack_and_gets_its_replays_also_from_another_linker() {
    let span = Span::between(10, 20);
    let [captured, replay] = [1, 2].map(|serial| Some(StackId::new(PROCESS, serial)));
    let mut call = ApiCall::new(PROCESS, span, ThreadId(1), "cuGraphLaunch", CallKind::GraphLaunch);
    (call.correlation, call.stack) = (7, replay);
    let (mut first, mut second) = (Linker::new(), Linker::new());
    first.link(Batch::new(vec![call.into()]));
    first.drain();
    second.expect(first.awaited());

    let nodes = [captured, None].map(|stack| {
        let mut work = Work::new(PROCESS, span);
        work.graph = Some(GraphNode { graph: 1, node: 1 });
        (work.origin.correlation, work.origin.stack) = (7, stack);
        Kernel::new(work, "node").into()
    });
    let linked = second.link(Batch::new(nodes.into())).records;
    let stacks = linked.iter().filter_map(Record::origin).map(|it| (it.stack, it.replay_stack));
    assert_eq!(Vec::from_iter(stacks), [(captured, replay), (replay, replay)]);
}
