//! Ids for the frames and stacks of inlined calls.
//!
//! Say that `main` has `step` inlined at the address of frame 128, and stack 192 is that frame
//! called from stack 64. Then `main` becomes frame 127 and `step` frame 128. Stack 191 is frame 127
//! called from stack 64, and stack 192 is frame 128 called from stack 191. So whatever refers to
//! frame 128 or stack 192 still means the innermost call.

use std::num::NonZeroI64;

use cupti_records::{Frame, FrameId, ProcessId, Record, Stack, StackId};
use foldhash::HashSet;

use crate::native::SERIAL_STEP;

/// One id stays unused between the frames of two addresses, which keeps them apart.
const MAX_CALLS: usize = SERIAL_STEP as usize - 1;

/// One process's named native frames.
#[derive(Default)]
pub(super) struct Inlining {
    /// Consecutive serials belong to one address.
    serials: HashSet<u64>,
}

impl Inlining {
    /// Gives ids to the calls at a frame's address, which are outermost first. If there are more
    /// calls than ids, those in the middle are left out.
    pub fn assign_ids<T>(&mut self, frame: &Frame, mut calls: Vec<T>) -> Vec<(FrameId, T)> {
        let serial = serial_of(frame.process, frame.id.0);
        let room = if serial >= SERIAL_STEP { MAX_CALLS } else { 1 };
        if let Some(excess) = calls.len().checked_sub(room) {
            calls.drain(room / 2..room / 2 + excess);
        }
        let serials = serial - calls.len().saturating_sub(1) as u64..=serial;
        self.serials.extend(serials.clone());
        serials.map(|serial| FrameId::new(frame.process, serial)).zip(calls).collect()
    }

    /// Remembers a frame that an earlier namer has already named.
    pub fn recall(&mut self, frame: &Frame) {
        self.serials.insert(serial_of(frame.process, frame.id.0));
    }

    /// Appends `stack` to `out`. If its frame has inlined calls, first appends a stack for each
    /// outer call.
    pub fn expand_stack(&self, mut stack: Stack, out: &mut Vec<Record>) {
        let process = stack.process;
        let (serial, frame) = (serial_of(process, stack.id.0), serial_of(process, stack.frame.0));
        let parent = stack.parent.map_or(0, |parent| serial_of(process, parent.0));
        // Skip a stack that an earlier namer has already expanded: its parent's serial is just
        // below its own.
        if serial.saturating_sub(parent) >= SERIAL_STEP {
            let calls =
                (0..=frame).rev().take(MAX_CALLS).take_while(|it| self.serials.contains(it));
            for distance in (1..calls.count() as u64).rev() {
                let id = StackId::new(process, serial - distance);
                let frame = FrameId::new(process, frame - distance);
                out.push(Stack::new(process, id, frame, stack.parent.replace(id)).into());
            }
        }
        out.push(stack.into());
    }
}

fn serial_of(process: ProcessId, id: NonZeroI64) -> u64 {
    id.get().wrapping_sub(process.0) as u64
}
