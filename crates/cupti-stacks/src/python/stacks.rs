//! Turns a thread's raw frames into a stack in the tree. A stack that was seen before is found by
//! its hash. Only for a new one are names and line numbers read.

use std::collections::hash_map::Entry;

use cupti_records::Owner;
use foldhash::HashMap;

use super::{Interpreter, Objects, RawFrame, launchers};
use crate::cache::Key;
use crate::memory::Memory;
use crate::torch::autograd::{self, Pass};
use crate::torch::inductor;
use crate::tree::{Place, Purpose, StackRef, Tree};

impl<M: Memory> Objects<'_, M> {
    /// The stack of the calling thread, whose state is at `thread`, or 0 if it has none.
    #[inline]
    pub(super) fn own_stack(
        &mut self,
        thread: usize,
        pass: Option<Pass>,
        python: &Interpreter,
    ) -> Option<StackRef> {
        let base = pass.map_or(0, |pass| pass.forward.map_or(0, StackRef::number) as usize + 1);
        let mut key = Key::new().with(base << 8);
        if thread != 0 {
            self.walk(thread, |objects, frame| {
                key = objects.key(key, frame)?;
                Some(())
            })?;
        }
        if let Some(stack) = key.load() {
            return stack;
        }
        let frames = if thread == 0 { Vec::new() } else { self.frames(thread)? };
        let stack = self.add(&frames, pass, Purpose::Call, python)?;
        key.store(stack);
        stack
    }

    /// The stack of frames that were read from any thread. `known` has those that were seen before.
    pub(crate) fn sampled_stack(
        &mut self,
        frames: &[RawFrame],
        known: &mut HashMap<Key, Option<StackRef>>,
        python: &Interpreter,
    ) -> Option<StackRef> {
        let key = frames.iter().try_fold(Key::new(), |key, frame| self.key(key, *frame))?;
        match known.entry(key) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                *entry.insert(self.add(frames, None, Purpose::Sample, python)?)
            }
        }
    }

    /// The frames that Python would show, each with its place.
    pub(crate) fn places(&mut self, frames: &[RawFrame]) -> Option<Vec<(RawFrame, Place)>> {
        let mut places = Vec::with_capacity(frames.len());
        for frame in frames {
            places.extend(self.place(*frame)?.map(|place| (*frame, place)));
        }
        let is_frozen =
            |place: &Place| place.file.as_ref().is_some_and(|it| it.starts_with("<frozen "));
        let mut rest = &mut places[..];
        while let Some((_, place)) = rest.split_off_first_mut() {
            let next = rest.iter().map(|(_, next)| next).find(|next| !is_frozen(next));
            if next.is_some_and(|next| launchers::is_launcher_of(place, next)) {
                place.owner = Owner::Library;
            }
        }
        Some(places)
    }

    /// The outer `None` is for frames that could not be read.
    #[cold]
    fn add(
        &mut self,
        frames: &[RawFrame],
        pass: Option<Pass>,
        purpose: Purpose,
        python: &Interpreter,
    ) -> Option<Option<StackRef>> {
        let mut own = self.places(frames)?;
        own.iter().for_each(|(_, place)| autograd::detect_torch_import(place));
        let (base, mut places) = (pass.and_then(|pass| pass.forward), Vec::new());
        if pass.is_some() {
            // Drop the frames outside the call that began the backward pass. The forward operator's
            // stack takes their place.
            let entry = own.iter().rposition(|(_, place)| autograd::begins_pass(place));
            own.drain(..entry.map_or(0, |entry| entry + 1));
            places.push(Place::backward());
        }
        for (index, (frame, place)) in own.iter().enumerate() {
            let compiled = inductor::source_of(python, *frame, place, &own[..index]);
            places.push(place.clone());
            if !compiled.places.is_empty() {
                let tree = Tree::lock();
                if compiled.is_of_this_program(tree.places_of(base).chain(&places)) {
                    places.extend(compiled.places);
                }
            }
        }
        Some(Tree::lock().add(base, places, purpose))
    }
}
