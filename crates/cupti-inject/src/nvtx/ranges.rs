//! Turns NVTX events into ranges of the feed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;

use cupti_records::{Attributes, Name, RangeBuilder, RangeId, RangeKind, TorchRange};

use super::event::{Event, Fields};
use super::nccl;
use crate::nvtx_registry::Domain;
use crate::process_state::ProcessState;
use crate::settings::Capture;

/// Bounds the memory of a thread that pushes and never pops. Past this depth its oldest ranges are
/// forgotten, and stay open in the trace.
const MAX_DEPTH: usize = 1 << 16;
/// Set in the token of a capture range (`--capture-range`). No range id has this bit.
const CAPTURED: u64 = 1 << 63;

/// A range that its thread has yet to pop.
#[derive(Clone, Copy, Debug)]
struct Pushed {
    token: u64,
    /// Whether the range is an NCCL call that creates a communicator.
    makes_communicator: bool,
}

/// Opens a range, and returns the token that closes it.
pub(super) fn open(domain: Option<&'static Domain>, event: Event, kind: RangeKind) -> u64 {
    let state = ProcessState::get();
    let torch = TorchRange::parse(&event.text).filter(|_| kind == RangeKind::Nested);
    let name = torch.as_ref().map_or_else(|| event.text.clone(), |torch| torch.name.into());
    let captured = kind != RangeKind::Mark && begin_capture(state, &name);
    let domain = state.domains.or_default(domain);
    let mut range = state.feed.build_range(name).kind(kind);
    if let Some(TorchRange { is_operator: true, shapes, .. }) = torch {
        range = range.kind(RangeKind::Operator);
        if let Some(shapes) = shapes {
            range = range.shapes(shapes);
        }
    }
    if let Some(name) = &domain.name {
        range = range.domain(name);
    }
    if event.category != 0 {
        range = range.category(domain.category(event.category));
    }
    if !event.fields.0.is_empty() {
        range = range.attributes(&event.fields.into_attributes());
    }
    if let Some(payload) = event.payload {
        range = range.attribute("payload", payload);
    }
    token(range, captured)
}

/// Like `open`, for a range that the program opens through `Injected`.
pub(crate) fn open_without_nvtx(name: Name, attributes: &Attributes) -> u64 {
    let state = ProcessState::get();
    let captured = begin_capture(state, &name);
    token(state.feed.build_range(name).attributes(attributes), captured)
}

/// If `name` is that of the capture range, turns tracing on and returns `true`.
fn begin_capture(state: &ProcessState, name: &Name) -> bool {
    let capture = state.settings.as_ref().ok().and_then(|settings| settings.capture.as_ref());
    let captured = matches!(capture, Some(Capture::Range(wanted)) if *name == **wanted);
    if captured {
        state
            .update_schedule(|schedule| schedule.captures = schedule.captures.map(|open| open + 1));
    }
    captured
}

fn token(range: RangeBuilder<'_>, captured: bool) -> u64 {
    range.open().0 as u64 | if captured { CAPTURED } else { 0 }
}

pub(super) fn close(token: u64, fields: Fields) {
    close_with(token, fields.into_attributes());
}

pub(crate) fn close_with(token: u64, attributes: Attributes) {
    let state = ProcessState::get();
    state.feed.close_with(RangeId((token & !CAPTURED) as i64), attributes);
    if token & CAPTURED != 0 {
        state.update_schedule(|schedule| {
            schedule.captures = schedule.captures.map(|open| open.saturating_sub(1))
        });
    }
}

/// Opens a range on this thread, and returns its depth within its domain.
pub(super) fn push(domain: Option<&'static Domain>, event: Event) -> Option<usize> {
    with_stack(domain, |stack| {
        if stack.len() == MAX_DEPTH {
            stack.pop_front();
        }
        let makes_communicator =
            is_nccl_domain(domain) && nccl::enter(&event, ProcessState::get().feed.is_paused());
        stack.push_back(Pushed {
            token: open(domain, event, RangeKind::Nested),
            makes_communicator,
        });
        Some(stack.len() - 1)
    })
}

/// Closes this thread's innermost range of `domain`, and returns its depth.
pub(super) fn pop(domain: Option<&'static Domain>, fields: Fields) -> Option<usize> {
    with_stack(domain, |stack| {
        let pushed = stack.pop_back()?;
        if is_nccl_domain(domain) {
            nccl::leave(pushed.makes_communicator, &fields);
        }
        close(pushed.token, fields);
        Some(stack.len())
    })
}

/// The result of an NVTX push or pop: the range's depth from 0, or -1 for an error.
pub(super) fn depth_or_error(depth: Option<Option<usize>>) -> c_int {
    depth.flatten().map_or(-1, |depth| depth as c_int)
}

fn is_nccl_domain(domain: Option<&Domain>) -> bool {
    domain.and_then(|domain| domain.name.as_deref()) == Some(nccl::DOMAIN)
}

/// Runs `change` on this thread's stack of open ranges in `domain`. Returns `None` if thread-local
/// storage has been destroyed, as it has in `atexit` handlers.
fn with_stack(
    domain: Option<&'static Domain>,
    change: impl FnOnce(&mut VecDeque<Pushed>) -> Option<usize>,
) -> Option<usize> {
    type Stacks = Vec<(*const Domain, VecDeque<Pushed>)>;
    thread_local!(static STACKS: RefCell<Stacks> = const { RefCell::new(Vec::new()) });

    let key = domain.map_or(ptr::null(), ptr::from_ref);
    let find = |stacks: &RefCell<Stacks>| {
        let mut stacks = stacks.try_borrow_mut().ok()?;
        let index = stacks.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            stacks.push((key, VecDeque::new()));
            stacks.len() - 1
        });
        change(&mut stacks[index].1)
    };
    STACKS.try_with(find).ok()?
}
