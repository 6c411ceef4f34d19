//! Finds the user's lines behind a line of a file that Inductor generated.
//!
//! `PyCodeCache.linemaps` has, for each such file, the lines on which its kernels begin and a
//! traceback for each. Inductor's cache does not tell programs apart by their line numbers or
//! paths, so a traceback may be from before an edit, or from a copy of the program. Its lines are
//! therefore sent with a hash of their text, which the `Namer` checks.
//!
//! That map leaves out the kernels of CUDA graphs, whose lines [`partitions`] finds.

mod graph;
mod matching;
mod partitions;
#[cfg(test)]
mod tests;
mod wrapper;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cupti_records::{Frame, Language, Name};

use self::partitions::Partitions;
use crate::memory::{Guarded, Memory};
use crate::python::{Interpreter, Objects, RawFrame};
use crate::tree::Place;

const MAX_TRACEBACK: usize = 1 << 16;

/// The address of `PyCodeCache.linemaps`, once found.
static LINE_MAPS: AtomicUsize = AtomicUsize::new(0);

/// What was compiled into a line of generated code.
#[derive(Default)]
pub(crate) struct Compiled {
    /// From the outermost on.
    pub places: Vec<Place>,
    /// Whether this process is known to have imported their file.
    is_imported: bool,
}

impl Compiled {
    /// Whether the code that was compiled is in a file that is imported, or that `callers` are running.
    pub(crate) fn is_of_this_program<'a>(
        &self,
        mut callers: impl Iterator<Item = &'a Place>,
    ) -> bool {
        let is_own =
            |place: &&Place| place.file.as_ref().is_some_and(|file| !file.contains("/torch/"));
        let own = self.places.iter().find(is_own);
        self.is_imported || own.is_some_and(|own| callers.any(|caller| caller.file == own.file))
    }
}

/// The user's lines that were compiled into `place`. There are none unless `place` is in a file
/// that Inductor generated.
pub(crate) fn source_of(
    python: &Interpreter,
    frame: RawFrame,
    place: &Place,
    callers: &[(RawFrame, Place)],
) -> Compiled {
    let compiled = || {
        let file =
            place.file.as_ref().filter(|file| python.can_guard && Frame::is_inductors(file))?;
        // Other threads may change these objects.
        let mut memory = Guarded::new();
        let (objects, line) = (&mut python.objects(&mut memory), place.line?);
        let globals = objects.memory.word(frame.address, objects.layout.frame_globals)?;
        let partitions = Partitions::of(objects, file, globals, callers);
        // The line map would give this line to the last kernel before the partition.
        if partitions.as_ref().is_some_and(|it| it.is_called_on(line)) {
            return None;
        }
        match traceback(objects, globals, file, line) {
            Some(text) => Some(Compiled { places: parse(&text), is_imported: false }),
            None => partitions?.source_of(line),
        }
    };
    compiled().unwrap_or_default()
}

fn traceback(
    objects: &mut Objects<'_, Guarded>,
    globals: usize,
    file: &str,
    line: u32,
) -> Option<Name> {
    if LINE_MAPS.load(Relaxed) == 0 {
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
        place_to_check(file, line, function, pair[1])
    };
    lines.windows(2).filter_map(place).collect()
}

/// A frame that is valid only if its line still has `text`. The `Namer` checks that.
fn place_to_check(file: &str, line: &str, function: &str, text: &str) -> Option<Place> {
    let mut place = Place::new(Language::Python, function.into());
    (place.file, place.line) = (Some(file.into()), Some(line.parse().ok()?));
    place.source = Some(crate::expected_text::of(text));
    Some(place)
}
