//! Chrome's trace format as torch.profiler, JAX and cuscope write it: the file around the events.

mod descriptions;
mod event;
mod events;
mod gpu;
mod host;
mod notices;
mod others;
mod repairs;
mod xla;

use std::io::Read;
use std::path::{Path, PathBuf};

use self::event::Event;
use self::events::Events;
use self::repairs::Repairs;
use crate::harvest::Harvest;
use crate::json::{Fault, Scanner, Stop, Stream};
use crate::{Error, Remark};

const EVENTS_PER_STEP: usize = 4096;

pub struct Reader {
    path: PathBuf,
    stream: Stream,
    state: State,
    /// Whether the file is an array of events with no object around it.
    bare: bool,
    /// Whether the file has shown itself to be a trace, so that a fault in it is damage.
    is_trace: bool,
    events: Events,
    repairs: Repairs,
}

/// What comes next in the file.
#[derive(Clone, Copy)]
enum State {
    Start,
    Member,
    AfterMember,
    Event,
    AfterEvent,
    End,
}

impl Reader {
    pub fn new(path: &Path, text: Box<dyn Read + Send>, harvest: &Harvest) -> Self {
        let (stream, events) = (Stream::new(text), Events::new(harvest));
        let (state, repairs) = (State::Start, Repairs::default());
        Self { path: path.into(), stream, state, bare: false, is_trace: false, events, repairs }
    }

    /// Reads the next piece of the file.
    #[inline]
    fn advance(&mut self, harvest: &mut Harvest) -> Result<State, Stop> {
        let Self { stream, bare, is_trace, events, repairs, .. } = self;
        let after_events = if *bare { State::End } else { State::AfterMember };
        let either = |more, then, otherwise| if more { then } else { otherwise };
        match self.state {
            State::Start => stream.next(|scanner| {
                *bare = scanner.take(b'[')?;
                if *bare {
                    *is_trace = scanner.take(b']')?;
                    Ok(either(*is_trace, State::End, State::Event))
                } else if scanner.take(b'{')? {
                    Ok(either(scanner.take(b'}')?, State::End, State::Member))
                } else {
                    Err(scanner.expected("JSON"))
                }
            }),
            State::Member => stream.next(|scanner| {
                let key = scanner.key()?;
                events.others.header(key.raw());
                scanner.peek()?;
                *is_trace |= matches!(key.raw(), b"traceEvents" | b"deviceProperties");
                if events.others.format.is_some() {
                    Ok(State::End)
                } else if key.raw() != b"traceEvents" {
                    take_member(scanner, key.raw(), events, repairs, harvest)
                        .map(|()| State::AfterMember)
                } else if scanner.take(b'[')? {
                    Ok(either(scanner.take(b']')?, State::AfterMember, State::Event))
                } else {
                    Err(scanner.expected("an array of events"))
                }
            }),
            State::AfterMember => stream
                .next(|scanner| Ok(either(scanner.separator(b'}')?, State::Member, State::End))),
            State::Event => stream.next(|scanner| {
                take_event(scanner, is_trace, events, repairs, harvest).map(|()| State::AfterEvent)
            }),
            State::AfterEvent => stream
                .next(|scanner| Ok(either(scanner.separator(b']')?, State::Event, after_events))),
            State::End => stream.next(|scanner| {
                scanner.peek()?;
                Err(scanner.expected("the end of the file"))
            }),
        }
    }

    /// Makes what it can of the reason that the text went no further.
    fn conclude(&mut self, stop: Stop, harvest: &mut Harvest) -> Result<(), Error> {
        let path = self.path.clone();
        let refuse = |reason: &str| Err(Error::not_a_trace(&path, reason));
        match (stop, self.state) {
            (Stop::Io(cause), _) => return Err(Error::Read { path, cause }),
            (Stop::Invalid { line, byte, reason }, _) if self.is_trace => {
                return Err(Error::Malformed { path, line, byte, reason });
            }
            (_, State::End) if !self.is_trace => return refuse("it is JSON with no `traceEvents`"),
            (Stop::Invalid { .. }, State::Start) => return refuse("it is neither JSON nor SQLite"),
            (Stop::Invalid { line, byte, reason }, _) => {
                return refuse(&format!("at line {line}, byte {byte}, {reason}"));
            }
            (Stop::CutOff, State::End) => {}
            (Stop::CutOff, _) if self.is_trace => harvest.remarks.push(Remark::CutOff),
            (Stop::CutOff, State::Start) if !self.bare => {
                return Err(Error::cut_off(&path, "it is empty"));
            }
            (Stop::CutOff, _) => {
                return Err(Error::cut_off(&path, "it is cut off before its first event"));
            }
        }
        self.repairs.finish(harvest);
        self.events.finish(harvest);
        Ok(())
    }
}

impl crate::import::Reader for Reader {
    fn step(&mut self, harvest: &mut Harvest) -> Result<bool, Error> {
        for _ in 0..2 * EVENTS_PER_STEP {
            match self.advance(harvest) {
                Ok(next) => self.state = next,
                Err(stop) => return self.conclude(stop, harvest).map(|()| false),
            }
            self.repairs.count(&self.stream);
            if let Some(format) = self.events.others.format {
                return Err(Error::other_format(&self.path, format));
            }
        }
        Ok(true)
    }
}

fn invalid_at(start: usize) -> impl Fn(String) -> Fault {
    move |reason| Fault::Invalid(start, reason.into())
}

#[inline]
fn take_event(
    scanner: &mut Scanner<'_>,
    is_trace: &mut bool,
    events: &mut Events,
    repairs: &mut Repairs,
    harvest: &mut Harvest,
) -> Result<(), Fault> {
    scanner.peek()?;
    let start = scanner.at;
    let mended;
    let scanned = Event::scan(scanner).and_then(|event| match event.has_ended_early() {
        true => Err(Fault::Invalid(start, "the event has no `ts`".into())),
        false => Ok(event),
    });
    let event = match scanned {
        Ok(event) => event,
        Err(fault) => {
            let Some(json) = repairs.event(scanner, start, fault)? else { return Ok(()) };
            mended = json;
            Event::scan(&mut Scanner::new(&mended)).map_err(|_| unmendable(start))?
        }
    };
    if event.phase.is_empty() && !*is_trace {
        return Err(Fault::Invalid(start, "expected an event, with a `ph`".into()));
    }
    *is_trace = true;
    events.take(&event, harvest).map_err(invalid_at(start))
}

/// Takes the value of `key` in the object around the events.
fn take_member(
    scanner: &mut Scanner<'_>,
    key: &[u8],
    events: &mut Events,
    repairs: &mut Repairs,
    harvest: &mut Harvest,
) -> Result<(), Fault> {
    let mended;
    let (start, is_string) = (scanner.at, scanner.peek()? == b'"');
    let scanned =
        scanner.value().and_then(|value| match is_string && !b",}\0".contains(&scanner.peek()?) {
            true => Err(scanner.expected("`,` or `}`")),
            false => Ok(value),
        });
    let value = match scanned {
        Ok(value) => value,
        Err(fault) => {
            mended = repairs.member(scanner, start, fault)?;
            Scanner::new(&mended).value().map_err(|_| unmendable(start))?
        }
    };
    events.descriptions.header(key, value, harvest).map_err(invalid_at(start))
}

fn unmendable(start: usize) -> Fault {
    Fault::Invalid(start, "this is not valid JSON, and cannot be mended".into())
}
