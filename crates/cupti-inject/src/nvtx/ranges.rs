//! Turns NVTX events into ranges of the feed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr;

use cupti_records::{Attributes, Name, RangeBuilder, RangeId, RangeKind, TorchRange, Value};

use super::domains::Domain;
use super::nccl;
use super::schemas::Datum;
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
    pub fields: Fields,
}

impl Event {
    pub fn named(text: Name) -> Self {
        Self { text, ..Self::default() }
    }
}

/// What the payloads of the extension hold, by the names in their schemas.
#[derive(Debug, Default)]
pub(super) struct Fields(pub Vec<(Name, Datum)>);

impl Fields {
    fn get(&self, name: &str) -> Option<&Datum> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, datum)| datum)
    }

    pub fn number<T: TryFrom<u64> + TryFrom<i64>>(&self, name: &str) -> Option<T> {
        match *self.get(name)? {
            Datum::Unsigned(number) => number.try_into().ok(),
            Datum::Value(Value::Int(number)) => number.try_into().ok(),
            _ => None,
        }
    }

    pub fn text(&self, name: &str) -> Option<Name> {
        match self.get(name)? {
            Datum::Value(Value::Text(text)) => Some(text.clone()),
            _ => None,
        }
    }

    fn into_attributes(self) -> Attributes {
        let values = self.0.into_iter().filter_map(|(name, datum)| match datum {
            Datum::Value(value) => Some((name, value)),
            Datum::Unsigned(number) => Some((name, number.into())),
            Datum::TextPointer(_) | Datum::RegisteredText(_) => None,
        });
        values.collect()
    }
}

/// A range that its thread has yet to pop.
#[derive(Clone, Copy, Debug)]
struct Pushed {
    token: u64,
    /// Whether it is that of a function of NCCL which makes a communicator.
    makes_communicator: bool,
}

/// Opens a range, and returns the token that closes it.
pub(super) fn open(domain: Option<&'static Domain>, event: Event, kind: RangeKind) -> u64 {
    let host = Host::get();
    let torch = TorchRange::parse(&event.text).filter(|_| kind == RangeKind::Nested);
    let name = torch.as_ref().map_or_else(|| event.text.clone(), |torch| torch.name.into());
    let captured = kind != RangeKind::Mark && begin_capture(host, &name);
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
    if !event.fields.0.is_empty() {
        range = range.attributes(&event.fields.into_attributes());
    }
    if let Some(payload) = event.payload {
        range = range.attribute("payload", payload);
    }
    token(range, captured)
}

/// The same for a range that does not come through NVTX.
pub(crate) fn open_plain(name: Name, attributes: &Attributes) -> u64 {
    let host = Host::get();
    let captured = begin_capture(host, &name);
    token(host.feed.build_range(name).attributes(attributes), captured)
}

/// Turns tracing on if this is the name of the range that is to be captured, and says whether it is.
fn begin_capture(host: &Host, name: &Name) -> bool {
    let capture = host.settings.as_ref().ok().and_then(|settings| settings.capture.as_ref());
    let captured = matches!(capture, Some(Capture::Range(wanted)) if *name == **wanted);
    if captured {
        host.steer(|schedule| schedule.captures = schedule.captures.map(|open| open + 1));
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
    let host = Host::get();
    host.feed.close_with(RangeId((token & !CAPTURED) as i64), attributes);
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
        let makes_communicator =
            is_nccls(domain) && nccl::enter(&event, Host::get().feed.is_paused());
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
        if is_nccls(domain) {
            nccl::leave(pushed.makes_communicator, &fields);
        }
        close(pushed.token, fields);
        Some(stack.len())
    })
}

fn is_nccls(domain: Option<&Domain>) -> bool {
    domain.and_then(|domain| domain.name.as_deref()) == Some(nccl::DOMAIN)
}

/// Gives `None` once the thread's storage is destroyed, as it is in `atexit` handlers.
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
