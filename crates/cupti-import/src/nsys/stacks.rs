//! The native stacks of CUDA calls, which `nsys profile --cudabacktrace` takes.

use cupti_records::native_code::{is_in_installed_folder, is_installed_binary, owner_of_function};
use cupti_records::*;
use foldhash::HashMap;
use rusqlite::{Connection, Result};

use super::row::Row;

const TABLE: &str = "CUDA_CALLCHAINS";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
/// The limit for the whole file, which is the same as that for one recorded process.
const MAX_STACKS: usize = 1 << 18;
const MAX_DEPTH: usize = 4000;
/// The binaries through which the profiler took the stack.
const PROFILERS: &[&str] = &["libcupti.", "libcuda.", "libToolsInjection"];

#[derive(Default)]
pub struct Stacks {
    /// What to add to a call's `callchainId`, if the export has chains.
    offset: Option<i64>,
    chains: HashMap<(ProcessId, i64, Name), Option<StackId>>,
    frames: HashMap<(ProcessId, Place), FrameId>,
    stacks: HashMap<(Option<StackId>, FrameId), StackId>,
}

/// A function, if it is known, and its binary.
type Place = (Option<Name>, Name);

impl Stacks {
    pub fn new(database: &Connection, tables: &[String]) -> Self {
        if ![TABLE, CALLS].iter().all(|wanted| tables.iter().any(|it| it == wanted)) {
            return Self::default();
        }
        // Version 2022.2 numbers the chains from 1, and refers to them from 0.
        let query = format!(
            "SELECT min(callchainId) = 0 AND (SELECT min(id) FROM {TABLE}) = 1
                 AND (SELECT max(id) FROM {TABLE}) = max(callchainId) + 1
             FROM {CALLS}"
        );
        let offset = database.query_row(&query, [], |row| row.get(0)).unwrap_or(None);
        Self { offset, ..Self::default() }
    }
}

/// The stack of the call in `row`. Its frames and stacks are described as they are first met.
pub fn of_call(row: &mut Row<'_>, call: &ApiCall) -> Result<Option<StackId>> {
    let Some((chain, offset)) = row.get::<i64>("callchainId")?.zip(row.known.stacks.offset) else {
        return Ok(None);
    };
    let (process, chain) = (call.process, chain.saturating_add(offset));
    let key = (process, chain, call.name.clone());
    if let Some(stack) = row.known.stacks.chains.get(&key) {
        return Ok(*stack);
    }
    let places = places(row, chain)?;
    let innermost = places.last().and_then(|(function, _)| function.as_deref());
    let called =
        innermost.filter(|it| it.starts_with("cuda") && CallKind::of(it) != CallKind::Other);
    if call.api == Api::Runtime && called.is_some_and(|it| CallKind::of(it) != call.kind) {
        row.builder.unmodelled.add(b"call stacks that do not fit their call", 1);
        return Ok(None);
    }
    let mut stack = None;
    for place in places {
        stack = intern_stack(row, process, stack, place);
        if stack.is_none() {
            row.builder.unmodelled.add(b"call stacks past the limit", 1);
            return Ok(None);
        }
    }
    let chains = &mut row.known.stacks.chains;
    if chains.len() >= MAX_STACKS {
        chains.clear();
    }
    chains.insert(key, stack);
    Ok(stack)
}

/// The frames of a chain, the outermost first.
fn places(row: &mut Row<'_>, chain: i64) -> Result<Vec<Place>> {
    let mut select = row.database.prepare(&format!(
        "SELECT symbol, module FROM {TABLE} WHERE id = ? ORDER BY stackDepth DESC LIMIT {MAX_DEPTH}"
    ))?;
    let mut places = Vec::new();
    for ids in select.query_map([chain], |it| Ok((it.get(0)?, it.get(1)?)))? {
        let (symbol, module) = ids?;
        // Nsight writes an address for a function without a name, and `[Max depth]` where it cut
        // the stack short.
        let function =
            row.string(symbol)?.filter(|it| !it.starts_with("0x") && !it.starts_with('['));
        places.push((function, row.string(module)?.unwrap_or_default()));
    }
    let is_profilers = |(_, binary): &mut Place| {
        PROFILERS
            .iter()
            .any(|it| binary.rsplit('/').next().is_some_and(|name| name.starts_with(it)))
    };
    while places.pop_if(is_profilers).is_some() {}
    places.dedup();
    Ok(places)
}

/// The stack of `place` called from `parent`, if it is known or there is room for it.
fn intern_stack(
    row: &mut Row<'_>,
    process: ProcessId,
    parent: Option<StackId>,
    place: Place,
) -> Option<StackId> {
    let (Stacks { frames, stacks, .. }, out) =
        (&mut row.known.stacks, &mut row.builder.descriptions);
    let key = (process, place);
    if let Some(known) = frames.get(&key).and_then(|frame| stacks.get(&(parent, *frame))) {
        return Some(*known);
    }
    if stacks.len() >= MAX_STACKS {
        return None;
    }
    let next_frame = FrameId::new(process, frames.len() as u64 + 1);
    let frame = *frames.entry(key).or_insert_with_key(|(_, (function, binary))| {
        let mut frame =
            Frame::new(process, next_frame, Language::Native, function.clone().unwrap_or_default());
        let is_installed =
            is_installed_binary(binary) || is_in_installed_folder(binary) || !binary.contains('/');
        let own = function.as_ref().filter(|_| !is_installed);
        frame.owner = own.map_or(Owner::Library, |it| owner_of_function(without_return_type(it)));
        frame.binary = Some(binary.clone());
        out.push(frame.into());
        next_frame
    });
    let id = StackId::new(process, stacks.len() as u64 + 1);
    stacks.insert((parent, frame), id);
    out.push(Stack::new(process, id, frame, parent).into());
    Some(id)
}

/// Strips the return type with which a template's name begins, as in `cudaError
/// cudaMalloc<double>(double**, unsigned long)`.
fn without_return_type(function: &str) -> &str {
    let mut depth = 0u32;
    let mut start = 0;
    for (at, byte) in function.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' => depth = depth.saturating_sub(1),
            b' ' if depth == 0 => start = at + 1,
            b'(' if depth == 0 => break,
            _ => {}
        }
    }
    &function[start..]
}
