//! Decides whether each frame is the user's code or a library's, from paths whose leading folders
//! are stripped.
//!
//! The profiler strips the folders of `sys.path`, so `json/decoder.py`, `timm/layers.py` and
//! `models/unet.py` look alike. The first component of a path identifies the standard library and
//! well-known packages. Those paths get a typical prefix back, and then the linker's rules for full
//! paths apply.

use std::sync::LazyLock;

use cupti_records::{Batch, Frame, Linker, Name, Owner, Record};
use foldhash::HashSet;

/// The modules of the standard library that are written in Python, from 3.9 to 3.14.
static STANDARD: List = LazyLock::new(|| words(include_str!("standard_modules.txt")));
/// What is often installed beside PyTorch: folders, and single files with their `.py`.
static INSTALLED: List = LazyLock::new(|| words(include_str!("installed_packages.txt")));

type List = LazyLock<HashSet<&'static str>>;

fn words(text: &str) -> HashSet<&str> {
    text.split_whitespace().collect()
}

/// `main` has the indices of the frames in a stack of the main thread, the outermost first.
pub fn decide(frames: &mut [Frame], main: &[usize]) {
    let file = |depth: usize| main.get(depth).and_then(|index| frames[*index].file.clone());
    // A script may well be called `profile.py` or `trace.py`.
    let script = file(0).filter(|_| frames[main[0]].function == "<module>");
    // `multiprocessing` starts its workers with `python -c`.
    let is_spawned = file(1).is_some_and(|it| it.ends_with("multiprocessing/spawn.py"));
    let main = &main[usize::from(is_spawned)..];

    // The first frames that a linker sees tell it which package is the program.
    let mut linker = Linker::new();
    for index in main.iter().copied().chain(0..frames.len()) {
        let mut whole = frames[index].clone();
        // A package's command, such as `vllm`.
        let is_command = whole.function == "<module>"
            && whole.file.as_ref().is_some_and(|file| !file.contains(['.', '/', '<']));
        whole.file = whole.file.map(|file| whole_path(&file, script.as_ref() == Some(&file)));
        let is_launch = (is_spawned || is_command) && whole.file == script;
        whole.owner = if is_launch { Owner::Library } else { Owner::Unknown };
        for record in linker.link(Batch::new(vec![whole.into()])).records {
            if let Record::Frame(decided) = record {
                frames[index].owner = decided.owner;
            }
        }
    }
}

fn whole_path(file: &str, is_script: bool) -> Name {
    let file = file.replace('\\', "/");
    let first = file.split('/').next().unwrap_or_default();
    let start = match () {
        _ if is_script => "",
        _ if STANDARD.contains(first.trim_end_matches(".py")) => "/lib/python3/",
        _ if INSTALLED.contains(first) => "/site-packages/",
        _ => "",
    };
    format!("{start}{file}").into()
}
