//! The frames and stacks of one process, each made when it is first needed.

use std::iter;

use cupti_records::{Frame, FrameId, Language, Name, Owner, ProcessId, Record, Stack, StackId};
use foldhash::HashMap;

use super::names::Function;
use super::owners;

/// The same limits as for a recorded process.
const MAX_FRAMES: usize = 1 << 17;
const MAX_STACKS: usize = 1 << 18;

pub struct Tree {
    pub process: ProcessId,
    /// A cache of parsed event names.
    functions: HashMap<Name, Function>,
    /// Each of these is in the order of its ids.
    frames: Vec<Frame>,
    stacks: Vec<Stack>,
    frame_ids: HashMap<Function, FrameId>,
    stack_ids: HashMap<(Option<StackId>, FrameId), StackId>,
    /// The stack of the first call into CUDA that has one.
    first_call: Option<StackId>,
    /// How often a stack was dropped because of the limits.
    pub refused: u64,
}

impl Tree {
    pub fn new(process: ProcessId) -> Self {
        let (functions, frames, stacks, frame_ids, stack_ids) = Default::default();
        Self {
            process,
            functions,
            frames,
            stacks,
            frame_ids,
            stack_ids,
            first_call: None,
            refused: 0,
        }
    }

    pub fn function(&mut self, name: &Name) -> Function {
        if self.functions.len() >= MAX_FRAMES {
            self.functions.clear();
        }
        self.functions.entry(name.clone()).or_insert_with(|| Function::parse(name)).clone()
    }

    pub fn saw_call(&mut self, stack: Option<StackId>) {
        self.first_call = self.first_call.or(stack);
    }

    /// The stack of `function` called from `parent`, if it is known or there is room for it.
    pub fn stack(&mut self, parent: Option<StackId>, function: &Function) -> Option<StackId> {
        let frame = self.frame_ids.get(function).copied();
        let is_full = self.stacks.len() >= MAX_STACKS || self.frames.len() >= MAX_FRAMES;
        let known = frame.and_then(|frame| self.stack_ids.get(&(parent, frame)));
        // When it is full, a stack with no parent may be one whose parent was refused.
        if let Some(known) = known.filter(|_| parent.is_some() || !is_full) {
            return Some(*known);
        }
        if is_full {
            self.refused += 1;
            return None;
        }
        let frame = frame.unwrap_or_else(|| self.add_frame(function));
        let id = StackId::new(self.process, self.stacks.len() as u64 + 1);
        let mut stack = Stack::new(self.process, id, frame, parent);
        stack.backward = *function == Function::Backward;
        self.stacks.push(stack);
        self.stack_ids.insert((parent, frame), id);
        Some(id)
    }

    fn add_frame(&mut self, function: &Function) -> FrameId {
        let id = FrameId::new(self.process, self.frames.len() as u64 + 1);
        let mut frame = Frame::new(self.process, id, Language::Python, Frame::BACKWARD);
        match function {
            Function::Python(code) => {
                (frame.function, frame.file) = (code.name.clone(), Some(code.file.clone()));
                (frame.line, frame.function_line) =
                    (code.line, code.line.filter(|_| code.is_first_line));
            }
            Function::Module(name) | Function::BuiltIn(name) => frame.function = name.clone(),
            Function::Other | Function::Backward => {}
        }
        self.frames.push(frame);
        self.frame_ids.insert(function.clone(), id);
        id
    }

    /// Appends the frames, with their owners, and the stacks.
    pub fn finish(mut self, has_paths: bool, out: &mut Vec<Record>) {
        let index = |id: i64| id.wrapping_sub(self.process.0) as usize - 1;
        // Other threads start in libraries, such as a progress bar's.
        let main = self.first_call.or(self.stacks.last().map(|stack| stack.id));
        let stack = |id: StackId| &self.stacks[index(id.0.get())];
        let outwards = iter::successors(main.map(stack), |it| it.parent.map(stack));
        let mut main = Vec::from_iter(outwards.map(|it| index(it.frame.0.get())));
        main.reverse();
        if has_paths {
            owners::decide(&mut self.frames, &main);
        } else {
            self.frames.iter_mut().for_each(|frame| frame.owner = Owner::Library);
        }
        out.extend(self.frames.into_iter().map(Record::from));
        out.extend(self.stacks.into_iter().map(Record::from));
    }
}
