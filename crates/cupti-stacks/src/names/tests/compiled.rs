//! Native frames, in libraries that are compiled here.

use cupti_records::{FrameId, Stack, StackId};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use super::*;
use crate::native::plugin::{Plugin, compile, run_tool};
use crate::native::{self, SERIAL_STEP};

const CPP: &str = r#"#include <functional>
#define KEEP __asm__ volatile("" ::: "memory")
namespace model {
[[gnu::always_inline]] inline void launch(void (*probe)(int)) {
    probe(__LINE__); KEEP;
}
struct Layer { [[gnu::noinline]] void forward(void (*probe)(int)); };
void Layer::forward(void (*probe)(int)) {
    std::invoke([probe] { launch(probe); });
}
[[gnu::noinline]] static void step(void (*probe)(int)) { Layer().forward(probe); KEEP; }
}
extern "C" void run(void (*probe)(int)) {
    model::step(probe); KEEP;
}
"#;

const RUST: &str = "#[inline(always)]
fn launch(probe: extern \"C\" fn(i32)) {
    probe(line!() as i32);
}
#[unsafe(no_mangle)]
extern \"C\" fn run(probe: extern \"C\" fn(i32)) {
    (0..std::hint::black_box(1)).for_each(|_| launch(probe));
}
";

/// A library that has run, and the unnamed frames of its stack, outermost first.
struct Ran {
    folder: TempDir,
    frames: Vec<Frame>,
    line: u32,
}

impl Ran {
    /// `tools` are run between compiling and loading.
    fn new(file: &str, source: &str, flags: &str, tools: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = compile(folder.path(), file, source, flags);
        tools.iter().for_each(|command| run_tool(folder.path(), command));
        let plugin = Plugin::load(&path);
        let probed = plugin.run().remove(0);
        let unnamed = |(address, serial): (&usize, u64)| {
            let id = FrameId::new(PROCESS, serial * SERIAL_STEP);
            let mut frame = Frame::new(PROCESS, id, Language::Native, "");
            (frame.binary, frame.address) = native::locate(*address).unzip();
            frame.source = native::build_id(*address);
            Some(frame).filter(|it| it.binary.as_deref() == path.to_str())
        };
        let frames = probed.walked.iter().rev().zip(1..).filter_map(unnamed).collect();
        Self { folder, frames, line: probed.line }
    }

    fn cpp(flags: &str, tools: &[&str]) -> Self {
        Self::new("model.cpp", CPP, flags, tools)
    }

    fn namer(&self) -> Namer {
        namer(self.folder.path(), true).0
    }

    fn frame_records(&self) -> Vec<Record> {
        self.frames.iter().cloned().map(Record::from).collect()
    }

    /// The stacks of the frames, with serials above `base`.
    fn stack_records(&self, base: u64) -> Vec<Record> {
        let mut parent = None;
        let stacks = self.frames.iter().zip(1..).map(|(frame, depth)| {
            let id = StackId::new(PROCESS, base + depth * SERIAL_STEP);
            Stack::new(PROCESS, id, frame.id, parent.replace(id)).into()
        });
        stacks.collect()
    }

    fn records(&self) -> Vec<Record> {
        [self.frame_records(), self.stack_records(0)].concat()
    }

    /// The named frames, as the innermost stack leads to them, outermost first.
    fn named(&self, namer: &mut Namer) -> Vec<Frame> {
        let (mut frames, mut stacks) = (HashMap::default(), HashMap::<_, Vec<Frame>>::default());
        for record in namer.name(Batch::new(self.records())).records {
            match record {
                Record::Frame(frame) => assert!(frames.insert(frame.id, frame).is_none()),
                Record::Stack(stack) => {
                    assert!(stack.parent < Some(stack.id));
                    let mut path = stack.parent.map_or(Vec::new(), |it| stacks[&it].clone());
                    path.push(frames[&stack.frame].clone());
                    assert!(stacks.insert(stack.id, path).is_none());
                }
                _ => unreachable!(),
            }
        }
        stacks.remove(&StackId::new(PROCESS, self.frames.len() as u64 * SERIAL_STEP)).unwrap()
    }

    fn users_lines(&self) -> Vec<u32> {
        let named = self.named(&mut self.namer());
        named.iter().filter(|it| it.owner == Owner::User).filter_map(|it| it.line).collect()
    }

    fn has_no_names(&self, namer: &mut Namer) -> bool {
        let by_address = |it: &Frame| format!("model.so+{:#x}", it.address.unwrap());
        let is_bare = |it: &Frame| it.line.is_none() && it.source.is_none();
        self.named(namer).iter().all(|it| is_bare(it) && *it.function == by_address(it))
    }
}

const USERS_LINES: [u32; 5] = [14, 11, 9, 9, 5];
/// Keeps the calls that end `forward` from becoming jumps.
const OPTIMISED: &str = "-O2 -g -fno-optimize-sibling-calls";

fn functions(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.function.as_str()).collect()
}

#[test]
fn inlined_calls_become_frames_with_their_own_lines() {
    let ran = Ran::cpp(OPTIMISED, &[]);
    let named = ran.named(&mut ran.namer());
    assert_eq!(ran.frames.len(), 3);
    assert_eq!(functions(&named[..3]), ["run", "model::step", "model::Layer::forward"]);
    assert_eq!(named[2].function_line, Some(8));
    assert!(named[3].function.contains("invoke") && named[3].owner == Owner::Library);

    let launch = named.last().unwrap();
    assert_eq!(launch.function, "model::launch");
    assert_eq!(launch.file.as_deref(), ran.folder.path().join("model.cpp").to_str());
    assert_eq!((launch.line, launch.function_line), (Some(ran.line), Some(4)));
    assert_eq!(launch.source.as_deref(), Some("probe(__LINE__); KEEP;"));
    assert_eq!((launch.id, launch.owner), (ran.frames[2].id, Owner::User));
}

#[test]
fn every_form_of_dwarf_gives_the_same_lines() {
    // In DWARF 4, GCC cannot describe what is inlined at the very start of a shared section.
    for flags in ["", "-O0", "-gdwarf-4 -ffunction-sections", "-gz", "-flto", "-g1"] {
        let ran = Ran::cpp(&format!("{OPTIMISED} {flags}"), &[]);
        assert_eq!(ran.users_lines(), USERS_LINES, "{flags}");
    }
}

#[test]
fn a_debug_file_is_used_only_if_it_is_of_the_same_build() {
    let split = [
        "objcopy --only-keep-debug model.so model.debug",
        "objcopy --strip-all --add-gnu-debuglink=model.debug model.so",
    ];
    for build_id in ["sha1", "none"] {
        let flags = format!("{OPTIMISED} -Wl,--build-id={build_id}");
        let ran = Ran::cpp(&flags, &split);
        assert_eq!(ran.users_lines(), USERS_LINES);

        compile(ran.folder.path(), "other.cpp", &format!("\n{CPP}"), &flags);
        run_tool(ran.folder.path(), "objcopy --only-keep-debug other.so model.debug");
        assert_eq!(ran.users_lines(), []);
    }
}

#[test]
fn symbols_alone_give_functions_and_a_stripped_one_gets_its_address() {
    let flags = "-O2 -fno-optimize-sibling-calls";
    let ran = Ran::cpp(flags, &[]);
    let named = ran.named(&mut ran.namer());
    assert_eq!(functions(&named), ["run", "model::step", "model::Layer::forward"]);
    assert!(named.iter().all(|it| it.owner == Owner::User && it.line.is_none()));

    let ran = Ran::cpp(flags, &["strip model.so"]);
    let named = ran.named(&mut ran.namer());
    let step = format!("model.so+{:#x}", named[1].address.unwrap());
    assert_eq!(functions(&named), ["run", &step, "model::Layer::forward"]);
    assert_eq!(named[1].owner, Owner::Library);
}

#[test]
fn rust_is_named_and_its_standard_library_is_not_the_users() {
    let ran = Ran::new("train.rs", RUST, "-O -g", &[]);
    let named = ran.named(&mut ran.namer());
    assert_eq!(ran.users_lines(), [7, 7, ran.line]);
    assert_eq!(named.last().unwrap().function, "train::launch");
    assert!(named.iter().any(|it| it.function.contains("for_each") && it.owner == Owner::Library));
}

#[test]
fn a_binary_that_was_rebuilt_or_deleted_gives_no_names() {
    for build_id in ["sha1", "none"] {
        let flags = format!("{OPTIMISED} -Wl,--build-id={build_id}");
        let ran = Ran::cpp(&flags, &[]);
        let mut namers = [ran.namer(), ran.namer()];
        let path = compile(ran.folder.path(), "model.cpp", &format!("\n{CPP}"), &flags);
        assert!(ran.has_no_names(&mut namers[0]));
        fs::remove_file(path).unwrap();
        assert!(ran.has_no_names(&mut namers[1]));
    }
}

#[test]
fn a_library_that_was_built_during_the_run_is_known_by_its_build_id() {
    let mut namer = namer(tempfile::tempdir().unwrap().path(), true).0;
    let named = Ran::cpp(&format!("{OPTIMISED} -Wl,--build-id"), &[]).named(&mut namer);
    assert_eq!(named[0].source.as_deref(), Some("model::step(probe); KEEP;"));
}

#[test]
fn a_source_file_that_is_newer_than_its_binary_gives_no_text() {
    let ran = Ran::cpp(OPTIMISED, &[]);
    drop(ran.namer());
    fs::write(ran.folder.path().join("model.cpp"), format!("\n{CPP}")).unwrap();
    let named = ran.named(&mut ran.namer());
    assert_eq!((named[0].line, &named[0].source), (Some(14), &None));
}

#[test]
fn a_new_namer_goes_on_from_what_the_old_one_put_out() {
    let ran = Ran::cpp(OPTIMISED, &[]);
    let (mut old, process) = namer(ran.folder.path(), true);
    let mut recap = vec![process.into()];
    recap.extend(old.name(Batch::new(ran.records())).records);
    let mut new = Namer::new();
    assert_eq!(new.name(Batch::new(recap.clone())).records, recap);

    let later = Batch::new(ran.stack_records(1001));
    let lengthened = new.name(later.clone()).records;
    assert!(lengthened.len() > later.records.len());
    assert_eq!(lengthened, old.name(later).records);
}

#[test]
fn of_too_many_inlined_calls_the_outermost_and_innermost_stay() {
    let mut source = String::from("#define INLINE static inline __attribute__((always_inline))\n");
    source += "INLINE void f0(void (*probe)(int)) { probe(__LINE__); __asm__ volatile(\"\"); }\n";
    for depth in 1..100 {
        source +=
            &format!("INLINE void f{depth}(void (*probe)(int)) {{ f{}(probe); }}\n", depth - 1);
    }
    source += "void run(void (*probe)(int)) { f99(probe); }";
    let lines = Ran::new("deep.c", &source, "-O1 -g", &[]).users_lines();
    assert_eq!((lines.len(), lines[0], lines[62]), (63, 102, 2));
}

#[test]
fn a_damaged_binary_still_gives_each_frame_a_name() {
    let ran = Ran::cpp(&format!("{OPTIMISED} -Wl,--build-id=none,-z,noseparate-code"), &[]);
    let path = ran.folder.path().join("model.so");
    let whole = fs::read(&path).unwrap();
    let damage = prop::collection::vec((0..whole.len(), any::<u8>()), 1..40);
    let config = Config { cases: 64, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    let outcome = TestRunner::new(config).run(&damage, |damage| {
        let mut bytes = whole.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fs::write(&path, bytes).unwrap();
        let named = ran.named(&mut ran.namer());
        prop_assert!(named.len() >= 3 && named.iter().all(|it| !it.function.is_empty()));
        Ok(())
    });
    outcome.unwrap();
}
