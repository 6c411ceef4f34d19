//! Finds the user's lines behind a line of a file that Inductor generated.
//!
//! `PyCodeCache.linemaps` has, for each such file, the lines on which its kernels begin and a
//! traceback for each. Inductor's cache does not tell programs apart by their line numbers or
//! paths, so a traceback may be from before an edit, or from a copy of the program. Its lines are
//! therefore sent with a hash of their text, which the `Namer` checks.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cupti_records::{Frame, Language, Name};

use crate::memory::{Guarded, Memory};
use crate::python::{Interpreter, Objects, RawFrame};
use crate::tree::Place;

const MAX_TRACEBACK: usize = 1 << 16;

/// The address of `PyCodeCache.linemaps`, once found.
static LINE_MAPS: AtomicUsize = AtomicUsize::new(0);

/// The places that were compiled into `place`, from the outermost on. There are none unless that
/// is in one of Inductor's files.
pub(crate) fn source_of(python: &Interpreter, frame: RawFrame, place: &Place) -> Vec<Place> {
    // Other threads may change these objects.
    let traceback = || {
        let file =
            place.file.as_ref().filter(|file| python.can_guard && Frame::is_inductors(file))?;
        traceback(&mut python.objects(&mut Guarded::new()), frame, file, place.line?)
    };
    traceback().map_or_else(Vec::new, |text| parse(&text))
}

/// Whether the function that was compiled is in a file that `callers` are running.
pub(crate) fn is_of_this_program<'a>(
    compiled: &[Place],
    mut callers: impl Iterator<Item = &'a Place>,
) -> bool {
    let is_own = |place: &&Place| place.file.as_ref().is_some_and(|file| !file.contains("/torch/"));
    compiled.iter().find(is_own).is_some_and(|own| callers.any(|caller| caller.file == own.file))
}

fn traceback(
    objects: &mut Objects<'_, Guarded>,
    frame: RawFrame,
    file: &str,
    line: u32,
) -> Option<Name> {
    if LINE_MAPS.load(Relaxed) == 0 {
        let globals = objects.memory.word(frame.address, objects.layout.frame_globals)?;
        let torch = objects.lookup(globals, "torch")?;
        let path = ["_inductor", "codecache", "PyCodeCache"];
        let class = path.iter().try_fold(torch, |module, name| objects.global(module, name))?;
        LINE_MAPS.store(objects.class_attribute(class, "linemaps")?, Relaxed);
    }
    let map = objects.lookup(LINE_MAPS.load(Relaxed), file)?;
    let [starts, tracebacks] = objects.items(map)?[..] else { return None };
    let starts = objects.items(starts)?;
    let passed =
        starts.partition_point(|start| objects.small_int(*start).is_some_and(|it| it <= line));
    let traceback = *objects.items(tracebacks)?.get(passed.checked_sub(1)?)?;
    objects.string(traceback, MAX_TRACEBACK)
}

/// Reads pairs of lines such as `File "train.py", line 7, in forward` and the text of that line.
fn parse(traceback: &str) -> Vec<Place> {
    let lines = Vec::from_iter(traceback.lines().map(str::trim));
    let place = |pair: &[&str]| {
        let (file, rest) = pair[0].strip_prefix("File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(", in ")?;
        let mut place = Place::new(Language::Python, function.into());
        (place.file, place.line) = (Some(file.into()), Some(line.parse().ok()?));
        place.source = Some(crate::expected_text::of(pair[1]));
        Some(place)
    };
    lines.windows(2).filter_map(place).collect()
}
