//! Turns this process's stacks into the records of one trace.

use cupti_records::{Frame, FrameId, Loss, LossCause, ProcessId, Record, Stack, StackId, now_ns};

use crate::python::Interpreter;
use crate::tree::{Node, Place, StackRef, Tree};

/// Gives each stack an id in one trace. The first time that a stack is used, it also produces the
/// `Frame` and `Stack` records that describe it.
#[derive(Debug)]
pub struct Describer {
    process: ProcessId,
    /// By index in the tree. Ids count up in the order of use, so that they compress well.
    frames: Vec<Option<FrameId>>,
    stacks: Vec<Option<StackId>>,
    frame_count: u64,
    stack_count: u64,
    has_reported_overflow: bool,
    has_reported_layout_error: bool,
}

impl Describer {
    /// For a trace in which this process has the id `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            frames: Vec::new(),
            stacks: Vec::new(),
            frame_count: 0,
            stack_count: 0,
            has_reported_overflow: false,
            has_reported_layout_error: false,
        }
    }

    /// The id of `stack`. Adds to `out` the frames and stacks that the trace lacks for it.
    #[inline]
    pub fn id(&mut self, stack: StackRef, out: &mut Vec<Record>) -> Option<StackId> {
        self.known(stack).or_else(|| self.describe(stack, out))
    }

    /// Loss records for each reason that calls or samples got no stack. Each reason is returned
    /// once.
    pub fn losses(&mut self) -> Vec<Loss> {
        let loss =
            |cause, detail: &str| Loss::new(self.process, now_ns(), cause, 0).with_detail(detail);
        let mut losses = Vec::new();
        if !self.has_reported_overflow && Tree::lock().has_overflowed {
            let detail = "the program has too many call stacks, so the lines of later work and gaps are unsure";
            losses.push(loss(LossCause::Overflow, detail));
            self.has_reported_overflow = true;
        }
        if !self.has_reported_layout_error
            && let Some(error) = Interpreter::layout_error()
        {
            losses.push(loss(LossCause::Unavailable, &error.to_string()));
            self.has_reported_layout_error = true;
        }
        losses
    }

    #[inline]
    fn known(&self, stack: StackRef) -> Option<StackId> {
        *self.stacks.get(stack.index())?
    }

    #[cold]
    fn describe(&mut self, stack: StackRef, out: &mut Vec<Record>) -> Option<StackId> {
        let mut missing: Vec<(StackRef, Node, Place)> = Vec::new();
        let (tree, mut next) = (Tree::lock(), Some(stack));
        while let Some(stack) = next.filter(|stack| self.known(*stack).is_none()) {
            let node = *tree.nodes.get(stack.index())?;
            missing.push((stack, node, tree.places[node.frame as usize].clone()));
            next = node.parent;
        }
        let sizes = (tree.places.len(), tree.nodes.len());
        drop(tree);
        self.frames.resize(sizes.0, None);
        self.stacks.resize(sizes.1, None);

        for (stack, node, place) in missing.into_iter().rev() {
            let (step, backward) = (serial_step(&place), place.is_backward());
            let frame = self.frames[node.frame as usize].unwrap_or_else(|| {
                self.frame_count += step;
                let id = FrameId::new(self.process, self.frame_count);
                out.push(self.frame(id, place).into());
                id
            });
            self.frames[node.frame as usize] = Some(frame);
            self.stack_count += step;
            let id = StackId::new(self.process, self.stack_count);
            let parent = node.parent.and_then(|parent| self.known(parent));
            let mut record = Stack::new(self.process, id, frame, parent);
            record.backward = backward;
            out.push(record.into());
            self.stacks[stack.index()] = Some(id);
        }
        self.known(stack)
    }

    fn frame(&self, id: FrameId, place: Place) -> Frame {
        let mut frame = Frame::new(self.process, id, place.language, place.function);
        (frame.file, frame.line, frame.function_line) =
            (place.file, place.line, place.function_line);
        (frame.source, frame.owner) = (place.source, place.owner);
        (frame.binary, frame.address) = place.code.unzip();
        frame
    }
}

/// A native frame leaves ids free below its own, for the calls that were inlined into it.
fn serial_step(place: &Place) -> u64 {
    if place.language == cupti_records::Language::Native { crate::native::SERIAL_STEP } else { 1 }
}
