//! Finds the user's lines for the functions `partition_N`, which Inductor's line map leaves out.
//!
//! From PyTorch 2.9, these functions launch the kernels in the `torch.compile` modes that use CUDA
//! graphs. They are called under `CompiledFxGraph.__call__`, whose `self` has the generated code
//! and the graph that it came from, even if it was loaded from the cache. The graph gives only the
//! innermost frame of each node.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cupti_records::Name;
use foldhash::{HashMap, HashSet};

use super::graph::Graph;
use super::wrapper::Wrapper;
use super::{Compiled, matching, place_to_check};
use crate::memory::Guarded;
use crate::python::{Objects, RawFrame};
use crate::tree::Place;

/// The cache of parsed files is emptied when it reaches this many bytes.
const MAX_KEPT_BYTES: usize = 16 << 20;
const MAX_PATH: usize = 4096;

type ByFile = HashMap<Name, Arc<Partitions>>;

/// What is known of each generated file, and its size.
static KNOWN: LazyLock<Mutex<(ByFile, usize)>> = LazyLock::new(Mutex::default);

/// The lines of one generated file.
#[derive(Default)]
pub(super) struct Partitions {
    /// The lines that run a whole partition.
    calls: Vec<u32>,
    /// The source of each line that launches kernels, as an index into `places`.
    lines: HashMap<u32, usize>,
    places: Vec<Place>,
    /// Those of the places' files that this process has imported.
    imported: HashSet<Name>,
}

impl Partitions {
    /// The partitions of the generated `file`, if it has any. `globals` are the file's globals, and
    /// `callers` are the frames that called into it.
    pub(super) fn of(
        objects: &mut Objects<'_, Guarded>,
        file: &Name,
        globals: usize,
        callers: &[(RawFrame, Place)],
    ) -> Option<Arc<Self>> {
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(partitions) = known().0.get(file) {
            return Some(partitions.clone());
        }
        objects.lookup(globals, "partition_0")?;
        let compiled = compiled_graph(objects, file, callers)?;
        let mut text = |name| {
            let string = objects.attribute(compiled, name)?;
            objects.string(string, usize::MAX)
        };
        let code = text("source_code")?;
        let mut partitions =
            Self::parse(&code, &text("inductor_post_grad_graph_str").unwrap_or_default());
        let files = HashSet::from_iter(partitions.places.iter().filter_map(|it| it.file.clone()));
        partitions.imported = imported(objects, globals, &files).unwrap_or_default();
        let partitions = Arc::new(partitions);

        let (files, bytes) = &mut *known();
        if *bytes > MAX_KEPT_BYTES {
            (*files, *bytes) = Default::default();
        }
        *bytes += file.len() + partitions.bytes();
        files.insert(file.clone(), partitions.clone());
        Some(partitions)
    }

    pub(super) fn parse(code: &str, graph: &str) -> Self {
        let (wrapper, graph) = (Wrapper::parse(code), Graph::parse(graph));
        let (mut partitions, mut indices) = (Self::default(), HashMap::default());
        for (line, source) in matching::sources(&wrapper, &graph) {
            let index = indices.entry(source).or_insert_with(|| {
                partitions.places.push(place(source)?);
                Some(partitions.places.len() - 1)
            });
            partitions.lines.extend(index.map(|index| (line, index)));
        }
        Self { calls: wrapper.partition_calls, ..partitions }
    }

    pub(super) fn is_called_on(&self, line: u32) -> bool {
        self.calls.contains(&line)
    }

    pub(super) fn source_of(&self, line: u32) -> Option<Compiled> {
        let place = &self.places[*self.lines.get(&line)?];
        let is_imported = self.imported.contains(place.file.as_ref()?);
        Some(Compiled { places: vec![place.clone()], is_imported })
    }

    /// The approximate memory that this takes.
    fn bytes(&self) -> usize {
        let text = |it: &Place| it.function.len() + it.file.as_ref().map_or(0, |file| file.len());
        let places = self.places.iter().map(|place| 2 * size_of::<Place>() + text(place));
        size_of::<Self>() + 32 * (self.calls.len() + self.lines.len()) + places.sum::<usize>()
    }
}

/// Reads `/app/model.py:7 in forward, code: x = x @ w`.
fn place(source: &str) -> Option<Place> {
    let (place, text) = source.split_once(", code: ")?;
    let (place, function) = place.rsplit_once(" in ")?;
    let (file, line) = place.rsplit_once(':')?;
    place_to_check(file, line, function, text)
}

/// The `CompiledFxGraph` among `callers` whose code is `file`.
fn compiled_graph(
    objects: &mut Objects<'_, Guarded>,
    file: &str,
    callers: &[(RawFrame, Place)],
) -> Option<usize> {
    let key = file.rsplit('/').next()?.split('.').next()?;
    callers.iter().rev().find_map(|(frame, place)| {
        let is_in_module = place.file.as_ref()?.ends_with("/_inductor/output_code.py");
        (is_in_module && place.function.ends_with("__call__")).then_some(())?;
        let compiled = objects.first_local(frame.address)?;
        let own_key = objects.attribute(compiled, "cache_key")?;
        (objects.string(own_key, MAX_PATH)? == key).then_some(compiled)
    })
}

/// Those of `files` that are the file of a module in `sys.modules`. A cached graph may name the
/// files of another copy of the program, and the stack alone does not show all of this copy's.
fn imported(
    objects: &mut Objects<'_, Guarded>,
    globals: usize,
    files: &HashSet<Name>,
) -> Option<HashSet<Name>> {
    let torch = objects.lookup(globals, "torch")?;
    let sys = objects.global(torch, "sys")?;
    let modules = objects.global(sys, "modules")?;
    // Finding a module's `__file__` is slow, so most are ruled out by their names.
    let stems = files.iter().filter_map(|file| {
        file.strip_suffix(".py")?.trim_end_matches("/__init__").rsplit('/').next()
    });
    let stems = HashSet::from_iter(stems.chain(["__main__"]));
    let found = objects.entries(modules)?.into_iter().filter_map(|[name, module]| {
        stems.contains(objects.string(name, MAX_PATH)?.rsplit('.').next()?).then_some(())?;
        let file = objects.global(module, "__file__")?;
        objects.string(file, MAX_PATH).filter(|file| files.contains(file))
    });
    Some(found.collect())
}
