//! Finds the stack of the forward operator whose backward pass is running.
//!
//! 1. In the forward pass, each new autograd node takes a sequence number from its thread's
//!    counter. We hook the function that hands out the numbers, and store the current stack under
//!    the thread and the number.
//! 2. In the backward pass, the running node still holds that thread and number. We read them from
//!    the node, and look up the stack.
//!
//! A node's layout is private to PyTorch, so it is read only in known versions. In other versions,
//! and for nodes with no forward operator, the stack of the call to `backward` is used instead.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use cupti_hooks::Hook;

use crate::cache::{Key, NUMBER_BITS};
use crate::memory::{Guarded, Memory};
use crate::python::Interpreter;
use crate::symbols::Library;
use crate::tree::{Place, Purpose, StackRef, Tree};

/// The forward stacks of about the newest 2¹⁹ nodes. An entry has the stack's number in its low
/// bits, and a hash of the node's thread and sequence number in the rest.
static FORWARD_STACKS: [AtomicU64; 1 << 19] = [const { AtomicU64::new(0) }; 1 << 19];
static TORCH: OnceLock<Torch> = OnceLock::new();
/// Whether PyTorch's Python code has been seen since its library was last looked for.
static IS_EXPECTED: AtomicBool = AtomicBool::new(false);
static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(0);

/// A backward pass that the calling thread is in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    /// The stack of the running node's forward operator, or else of the call of `backward`.
    pub forward: Option<StackRef>,
}

#[derive(Debug)]
struct Torch {
    /// The id of the backward pass that this thread works for, or -1.
    pass_id: unsafe extern "C" fn() -> c_int,
    nodes: Option<Nodes>,
}

#[derive(Debug)]
struct Nodes {
    pointer: Pointer,
    running: unsafe extern "C" fn() -> Returned,
    thread: unsafe extern "C" fn() -> u64,
}

/// The kind of smart pointer that holds a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pointer {
    /// `std::shared_ptr`: the node, and a block with a 32-bit count at byte 8.
    Shared,
    /// `c10::intrusive_ptr`: the node, which has a 64-bit count at byte 8.
    Intrusive,
}

/// C++ returns a smart pointer through memory, as C does a struct of this size.
#[repr(C)]
struct Returned([MaybeUninit<usize>; 3]);

/// Hooks PyTorch's autograd, if PyTorch is loaded.
pub(crate) fn attach() {
    let Some(library) = TORCH.get().is_none().then(|| Library::loaded("libtorch_cpu.so")).flatten()
    else {
        return;
    };
    // SAFETY: the function takes nothing and returns an `int`.
    let pass_id = unsafe { library.function(c"_ZN5torch8autograd25get_current_graph_task_idEv") };
    let Some(pass_id) = pass_id else { return };
    let nodes = Nodes::of(library);
    let wants_numbers = nodes.is_some();
    if TORCH.set(Torch { pass_id, nodes }).is_ok() && wants_numbers {
        let name = c"_ZN2at15sequence_number17get_and_incrementEv";
        let replacement = next_number as *const () as usize;
        let hooks = [Hook { name, replacement, original: &NEXT_NUMBER }];
        cupti_hooks::find_originals(&hooks);
        // SAFETY: both functions take nothing and return a `uint64_t`. The library is loaded for ever.
        unsafe { cupti_hooks::redirect(&hooks) };
    }
}

/// If `place` is in PyTorch's Python code, makes the next [`attach_if_expected`] look for its
/// library.
pub(crate) fn detect_torch_import(place: &Place) {
    if TORCH.get().is_none() && place.file.as_ref().is_some_and(|file| file.contains("/torch/")) {
        IS_EXPECTED.store(true, Relaxed);
    }
}

/// Attaches to a PyTorch that is imported after CUDA has started. It may wait for the loader, so it
/// is not for the program's threads.
pub(crate) fn attach_if_expected() {
    if IS_EXPECTED.swap(false, Relaxed) {
        attach();
    }
}

impl Nodes {
    fn of(library: Library) -> Option<Self> {
        // SAFETY: each function has the signature that it is given here.
        unsafe {
            let version =
                library.function::<unsafe extern "C" fn() -> u64>(c"aoti_torch_abi_version");
            let version = version.map(|get| get().to_be_bytes());
            let has_shared_nodes =
                library.address(c"_ZN5torch8autograd10deleteNodeEPNS0_4NodeE").is_some();
            Some(Self {
                pointer: Pointer::of(version.map(|bytes| (bytes[0], bytes[1])), has_shared_nodes)?,
                running: library.function(c"_ZN5torch8autograd16get_current_nodeEv")?,
                thread: library.function(c"_ZN2at14RecordFunction15currentThreadIdEv")?,
            })
        }
    }

    /// The forward operator's stack, for the node that is running on this thread.
    #[inline]
    fn forward(&self) -> Option<StackRef> {
        // SAFETY: this version of PyTorch lays out the pointer and the node as is read here. The
        // engine holds the running node, so the reference that is given back is never the last.
        let (thread, number) = unsafe {
            let Returned([node, block, _]) = (self.running)();
            let node = Some(node.assume_init()).filter(|node| *node != 0)?;
            let field = |offset: usize| ((node + offset) as *const u64).read();
            let number_at = if self.pointer == Pointer::Shared { 24 } else { 16 };
            let identity = (field(number_at + 24), field(number_at));
            match self.pointer {
                Pointer::Shared => {
                    AtomicI32::from_ptr((block.assume_init() + 8) as *mut _).fetch_sub(1, AcqRel);
                }
                Pointer::Intrusive => {
                    _ = AtomicU64::from_ptr((node + 8) as *mut _).fetch_sub(1, AcqRel)
                }
            }
            identity
        };
        let (entry, hash) = entry_of(thread, number);
        let stack = entry.load(Relaxed) ^ hash;
        StackRef::from_number(stack as u32).filter(|_| stack >> NUMBER_BITS == 0)
    }
}

impl Pointer {
    /// Early versions of PyTorch 2 do not export their version, or export 0.
    fn of(version: Option<(u8, u8)>, has_shared_nodes: bool) -> Option<Self> {
        match (version, has_shared_nodes) {
            (None | Some((0, 0) | (2, ..=12)), true) => Some(Self::Shared),
            (Some((2, 13..=16)), false) => Some(Self::Intrusive),
            _ => None,
        }
    }
}

/// The entry for a node's forward stack, and the hash that the entry's high bits must hold.
#[inline]
fn entry_of(thread: u64, number: u64) -> (&'static AtomicU64, u64) {
    let first = Key::new().with(thread as usize);
    let entry = &FORWARD_STACKS[first.word().wrapping_add(number as usize) % FORWARD_STACKS.len()];
    (entry, (first.with(number as usize).word() as u64) << NUMBER_BITS)
}

/// The hook that replaces `at::sequence_number::get_and_increment`.
extern "C" fn next_number() -> u64 {
    type Function = unsafe extern "C" fn() -> u64;
    // SAFETY: the hook is installed only once this holds the address of that function.
    let number = unsafe { std::mem::transmute::<usize, Function>(NEXT_NUMBER.load(Relaxed))() };
    if crate::walker::is_taking_python() {
        _ = catch_unwind(|| {
            let (nodes, stack) = (TORCH.get()?.nodes.as_ref()?, crate::capture()?);
            // SAFETY: it reads a thread-local, as the node's constructor is about to.
            let (entry, hash) = entry_of(unsafe { (nodes.thread)() }, number);
            entry.store(hash | u64::from(stack.number()), Relaxed);
            Some(())
        });
    }
    number
}

/// The backward pass that the calling thread is in.
#[inline]
pub(crate) fn backward_pass(python: &Interpreter) -> Option<Pass> {
    thread_local!(static CALLER: Cell<(c_int, Option<StackRef>)> = const { Cell::new((-1, None)) });

    let torch = TORCH.get()?;
    // SAFETY: it reads a thread-local.
    let id = Some(unsafe { (torch.pass_id)() }).filter(|id| *id >= 0)?;
    let forward = torch.nodes.as_ref().and_then(Nodes::forward).or_else(|| {
        if CALLER.get().0 != id {
            CALLER.set((id, caller_of_backward(python)));
        }
        CALLER.get().1
    });
    Some(Pass { forward })
}

/// Whether `place` is in the function of PyTorch that starts a backward pass.
pub(crate) fn begins_pass(place: &Place) -> bool {
    let is_in = |file| place.file.as_ref().is_some_and(|own| own.ends_with(file));
    match &*place.function {
        "_engine_run_backward" => is_in("/torch/autograd/graph.py"),
        "backward" | "grad" => is_in("/torch/autograd/__init__.py"),
        _ => false,
    }
}

/// The stack of this thread's call to `backward`. On one of autograd's own threads, it is the stack
/// of the thread that is waiting in `backward`, if there is only one such stack.
#[cold]
fn caller_of_backward(python: &Interpreter) -> Option<StackRef> {
    let mut memory = python.can_guard.then(Guarded::new)?;
    let mut callers = Vec::new();
    for thread in python.threads(&mut memory) {
        memory.forget();
        let mut objects = python.objects(&mut memory);
        let Some(places) = objects.frames(thread).and_then(|it| objects.places(&it)) else {
            continue;
        };
        let Some(entry) = places.iter().position(|(_, place)| begins_pass(place)) else { continue };
        // Skip an autograd thread that has begun a nested pass for activation checkpointing.
        if places[0]
            .1
            .file
            .as_ref()
            .is_some_and(|file| file.ends_with("/torch/autograd/function.py"))
        {
            continue;
        }
        let places = places.into_iter().take(entry + 1).map(|(_, place)| place);
        let stack = Tree::lock().add(None, places, Purpose::Call);
        if thread == python.own_thread() {
            return stack;
        }
        callers.push(stack);
    }
    callers.dedup();
    if let [only] = callers[..] { only } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_read_only_where_the_version_and_the_symbols_agree() {
        assert_eq!(Pointer::of(Some((2, 11)), true), Some(Pointer::Shared));
        assert_eq!(Pointer::of(Some((2, 13)), false), Some(Pointer::Intrusive));
        for (version, has_shared_nodes) in
            [((2, 12), false), ((2, 13), true), ((2, 17), false), ((3, 0), true)]
        {
            assert_eq!(Pointer::of(Some(version), has_shared_nodes), None, "{version:?}");
        }
    }
}
