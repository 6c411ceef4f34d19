//! Turns NVTX events into ranges of the feed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr;

use cupti_records::{Name, RangeId, RangeKind, Value};

use super::domains::Domain;
use super::operators::TorchRange;
use crate::Capture;
use crate::host::Host;

/// A program that pushes and never pops must not grow for ever. Its oldest ranges stay open.
const MAX_DEPTH: usize = 1 << 16;
/// Marks the token of the range that is being captured. No range id has this bit.
const CAPTURED: u64 = 1 << 63;

/// What a program says about a range or a mark.
#[derive(Debug, Default)]
pub(super) struct Event {
    pub text: Name,
    /// 0 is none.
    pub category: u32,
    pub payload: Option<Value>,
}

impl Event {
    pub fn named(text: Name) -> Self {
        Self { text, category: 0, payload: None }
    }
}

/// Opens a range, and returns the token that closes it.
pub(super) fn open(domain: Option<&'static Domain>, event: Event, kind: RangeKind) -> u64 {
    let host = Host::get();
    let torch = TorchRange::parse(&event.text).filter(|_| kind == RangeKind::Nested);
    let name = torch.as_ref().map_or_else(|| event.text.clone(), |torch| torch.name.into());
    let capture = host.settings.as_ref().ok().and_then(|settings| settings.capture.as_ref());
    let captured = kind != RangeKind::Mark
        && matches!(capture, Some(Capture::Range(wanted)) if name == **wanted);
    if captured {
        host.steer(|schedule| schedule.captures = schedule.captures.map(|open| open + 1));
    }

    let domain = host.domains.or_default(domain);
    let mut range = host.feed.build_range(name).kind(kind);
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
    if let Some(payload) = event.payload {
        range = range.attribute("payload", payload);
    }
    range.open().0 as u64 | if captured { CAPTURED } else { 0 }
}

pub(super) fn close(token: u64) {
    let host = Host::get();
    host.feed.close(RangeId((token & !CAPTURED) as i64));
    if token & CAPTURED != 0 {
        host.steer(|schedule| {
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
        stack.push_back(open(domain, event, RangeKind::Nested));
        Some(stack.len() - 1)
    })
}

/// Closes this thread's innermost range of `domain`, and returns its depth.
pub(super) fn pop(domain: Option<&'static Domain>) -> Option<usize> {
    with_stack(domain, |stack| {
        close(stack.pop_back()?);
        Some(stack.len())
    })
}

/// Gives `None` once the thread's storage is destroyed, as it is in `atexit` handlers.
fn with_stack(
    domain: Option<&'static Domain>,
    change: impl FnOnce(&mut VecDeque<u64>) -> Option<usize>,
) -> Option<usize> {
    type Stacks = Vec<(*const Domain, VecDeque<u64>)>;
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
