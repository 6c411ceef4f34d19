//! Chrome's trace format as torch.profiler writes it, and as cuscope does, which adds to that.

mod descriptions;
mod event;
mod gpu;
mod host;
mod notices;

use std::io::Read;
use std::path::{Path, PathBuf};

use cupti_records::{Api, RangeKind, Record};

use self::descriptions::Descriptions;
use self::event::{Event, Place};
use crate::harvest::{Harvest, Tally};
use crate::json::{Fault, Scanner, Stop, Stream};
use crate::{Error, Remark, timing};

const EVENTS_PER_STEP: usize = 4096;

pub struct Reader {
    path: PathBuf,
    stream: Stream,
    state: State,
    /// Whether the file is an array of events with no object around it.
    bare: bool,
    /// Whether the file has shown itself to be a trace, so that a fault in it is damage.
    is_trace: bool,
    descriptions: Descriptions,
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
        let (stream, descriptions) = (Stream::new(text), Descriptions::new(harvest.process_id(0)));
        let state = State::Start;
        Self { path: path.into(), stream, state, bare: false, is_trace: false, descriptions }
    }

    /// Reads the next piece of the file.
    #[inline]
    fn advance(&mut self, harvest: &mut Harvest) -> Result<State, Stop> {
        let Self { stream, bare, is_trace, descriptions, .. } = self;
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
                let (key, _, start) = (scanner.key()?, scanner.peek()?, scanner.at);
                *is_trace |= matches!(key.raw(), b"traceEvents" | b"deviceProperties");
                if key.raw() != b"traceEvents" {
                    let noted = descriptions.header(key.raw(), scanner.value()?, harvest);
                    noted.map(|()| State::AfterMember).map_err(invalid_at(start))
                } else if scanner.take(b'[')? {
                    Ok(either(scanner.take(b']')?, State::AfterMember, State::Event))
                } else {
                    Err(scanner.expected("an array of events"))
                }
            }),
            State::AfterMember => stream
                .next(|scanner| Ok(either(scanner.separator(b'}')?, State::Member, State::End))),
            State::Event => stream.next(|scanner| {
                take_event(scanner, is_trace, descriptions, harvest).map(|()| State::AfterEvent)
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
        self.descriptions.finish(harvest);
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
    descriptions: &mut Descriptions,
    harvest: &mut Harvest,
) -> Result<(), Fault> {
    scanner.peek()?;
    let start = scanner.at;
    let event = Event::scan(scanner)?;
    if event.phase.is_empty() && !*is_trace {
        return Err(Fault::Invalid(start, "expected an event, with a `ph`".into()));
    }
    *is_trace = true;
    convert(&event, descriptions, harvest).map_err(invalid_at(start))
}

/// Turns an event into a record, or counts it.
fn convert(
    event: &Event<'_>,
    descriptions: &mut Descriptions,
    harvest: &mut Harvest,
) -> Result<(), String> {
    type Make = fn(&Event<'_>, Place, &mut Harvest) -> Result<Record, String>;
    let count = |tally: &mut Tally, kind: &[u8]| {
        tally.add(kind, 1);
        Ok(())
    };
    let mut lowercase = [0; 24];
    let make: Make = match (event.phase, event.lowercase_category(&mut lowercase)) {
        (b"M", _) => return descriptions.metadata(event, harvest),
        (b"X", b"cpu_op" | b"operator") => |e, at, h| host::range(e, at, h, RangeKind::Operator),
        (b"X", b"user_annotation") => |e, at, h| host::range(e, at, h, RangeKind::Nested),
        (b"i" | b"I", b"user_annotation") => |e, at, h| host::range(e, at, h, RangeKind::Mark),
        (b"X", b"cuda_runtime" | b"runtime") => |e, at, h| host::call(e, at, h, Api::Runtime),
        (b"X", b"cuda_driver" | b"driver") => |e, at, h| host::call(e, at, h, Api::Driver),
        (b"X", b"python_function") if host::is_function(event) => host::function,
        (b"X", b"cuda_sync") => host::synchronization,
        (b"X", b"overhead") => host::overhead,
        (b"X", b"kernel") => gpu::kernel,
        (b"X", b"gpu_memcpy" | b"memcpy") => gpu::memcpy,
        (b"X", b"gpu_memset" | b"memset") => gpu::memset,
        (b"X" | b"i", b"device_span") => gpu::device_span,
        (b"X" | b"i", b"unified_memory") => gpu::unified_memory,
        (b"i" | b"I", _) if gpu::is_allocation(event) => gpu::allocation,
        (b"i", b"loss") => notices::loss,
        (b"i", b"unfinished") => notices::unfinished,
        (b"i", b"process_end") => notices::process_end,
        (b"s" | b"t" | b"f", _) => return count(&mut harvest.redundant, b"flow arrows"),
        (b"X", b"gpu_user_annotation") => return count(&mut harvest.redundant, event.category),
        (b"X", b"sampled_line" | b"sampled_function") => {
            return count(&mut harvest.redundant, b"drawings of host samples");
        }
        (b"C" | b"i", b"gpu_health") => {
            return count(&mut harvest.redundant, b"drawings of GPU health");
        }
        (b"C", b"memory") => return count(&mut harvest.redundant, b"memory levels"),
        _ if event.marks_the_window() => return count(&mut harvest.redundant, b"window marks"),
        _ => return count(&mut harvest.unmodelled, &event.kind()),
    };
    let (span, ended) = event.span()?;
    let record = make(event, Place { process: descriptions.owner(event), span }, harvest)?;
    if matches!(record, Record::Range(_) | Record::ApiCall(_)) {
        descriptions.saw_host(event);
    }
    // CUPTI gives a zero for a time that it could not take. cuscope writes no such work.
    if timing::in_file(span.start_ns()) == 0 && record.work().is_some() && !descriptions.are_ours()
    {
        if span.duration_ns() == 0 {
            harvest.push_timeless(record);
        } else {
            harvest.push_at_zero(record);
        }
    } else {
        harvest.push(if ended { record } else { timing::unfinished(record, span.start_ns()) });
    }
    Ok(())
}
