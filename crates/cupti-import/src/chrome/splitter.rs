//! Splits a JSON trace into the header's members and the events. It runs on a thread of its own,
//! because scanning takes about as long as making the records.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread;

use super::event::Event;
use super::pieces::Pieces;
use super::repairs::Repairs;
use crate::json::{Fault, Scanner, Stop, Stream, Value};
use crate::{Error, other_formats};

/// How much text is sent to the reading thread at a time.
const BATCH_BYTES: usize = 256 << 10;

/// How a trace ended.
pub struct Ending {
    pub is_cut_off: bool,
    pub repairs: Repairs,
}

/// A batch of pieces. The last batch also says how the file ended.
pub type ScannedBatch = (Pieces, Option<Result<Ending, Error>>);

/// Starts the scanning thread, which ends at the end of the text or when the receiver is dropped.
/// Buffers that are returned through the sender are reused.
pub fn spawn(
    path: &Path,
    text: Box<dyn Read + Send>,
) -> io::Result<(Receiver<ScannedBatch>, Sender<Pieces>)> {
    let ((to_reader, scanned_batches), (to_splitter, recycled)) =
        (sync_channel(2), channel::<Pieces>());
    let (path, stream) = (path.into(), Stream::new(text));
    let (pieces, repairs) = Default::default();
    let mut splitter = Splitter {
        path,
        stream,
        state: State::Start,
        bare: false,
        is_trace: false,
        pieces,
        repairs,
    };
    thread::Builder::new().name("scan".into()).spawn(move || {
        let ending = loop {
            match splitter.advance() {
                Ok(State::OtherFormat(format)) => {
                    break Err(Error::other_format(&splitter.path, format));
                }
                Ok(next) => splitter.state = next,
                Err(stop) => break splitter.conclude(stop),
            }
            if splitter.pieces.bytes() >= BATCH_BYTES {
                let mut next = recycled.try_recv().unwrap_or_default();
                next.clear();
                if to_reader.send((std::mem::replace(&mut splitter.pieces, next), None)).is_err() {
                    return;
                }
            }
        };
        _ = to_reader.send((splitter.pieces, Some(ending)));
    })?;
    Ok((scanned_batches, to_splitter))
}

struct Splitter {
    path: PathBuf,
    stream: Stream,
    state: State,
    /// Whether the file is an array of events with no object around it.
    bare: bool,
    /// Whether the file has been recognized as a trace. An error after that means a damaged trace,
    /// and an error before it means some other kind of file.
    is_trace: bool,
    pieces: Pieces,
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
    OtherFormat(&'static str),
}

impl Splitter {
    /// Reads the next piece of the file.
    #[inline]
    fn advance(&mut self) -> Result<State, Stop> {
        let Self { stream, bare, is_trace, pieces, repairs, .. } = self;
        let after_events = if *bare { State::End } else { State::AfterMember };
        let either = |more, then, otherwise| if more { then } else { otherwise };
        // If a piece is added, how far before the end of what was scanned it begins.
        let mut length = None;
        let next = match self.state {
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
                let (key, _) = (scanner.key()?, scanner.peek()?);
                *is_trace |= matches!(key.raw(), b"traceEvents" | b"deviceProperties");
                match key.raw() {
                    b"rocprofiler-sdk-tool" => Ok(State::OtherFormat(other_formats::ROCPROF)),
                    b"traceEvents" if scanner.take(b'[')? => {
                        Ok(either(scanner.take(b']')?, State::AfterMember, State::Event))
                    }
                    b"traceEvents" => Err(scanner.expected("an array of events")),
                    _ => {
                        length = Some(take_member(scanner, key, pieces, repairs)?);
                        Ok(State::AfterMember)
                    }
                }
            }),
            State::AfterMember => stream
                .next(|scanner| Ok(either(scanner.separator(b'}')?, State::Member, State::End))),
            State::Event => stream.next(|scanner| {
                length = take_event(scanner, is_trace, pieces, repairs)?;
                Ok(State::AfterEvent)
            }),
            State::AfterEvent => stream
                .next(|scanner| Ok(either(scanner.separator(b']')?, State::Event, after_events))),
            State::End | State::OtherFormat(_) => stream.next(|scanner| {
                scanner.peek()?;
                Err(scanner.expected("the end of the file"))
            }),
        }?;
        pieces.positions.extend(length.map(|length| stream.position_before(length)));
        repairs.count(stream);
        Ok(next)
    }

    /// Decides whether the reason that scanning stopped is a normal end, a truncated trace or an
    /// error.
    fn conclude(&mut self, stop: Stop) -> Result<Ending, Error> {
        let path = self.path.clone();
        let refuse = |reason: &str| Err(Error::not_a_trace(&path, reason));
        let is_cut_off = match (stop, self.state) {
            (Stop::Io(cause), _) => return Err(Error::Read { path, cause }),
            (Stop::Invalid { line, byte, reason }, _) if self.is_trace => {
                return Err(Error::Malformed { path, line, byte, reason });
            }
            (_, State::End) if !self.is_trace => return refuse("it is JSON with no `traceEvents`"),
            (Stop::Invalid { .. }, State::Start) => return refuse("it is neither JSON nor SQLite"),
            (Stop::Invalid { line, byte, reason }, _) => {
                return refuse(&format!("at line {line}, byte {byte}, {reason}"));
            }
            (Stop::CutOff, State::End) => false,
            (Stop::CutOff, _) if self.is_trace => true,
            (Stop::CutOff, State::Start) if !self.bare => {
                return Err(Error::cut_off(&path, "it is empty"));
            }
            (Stop::CutOff, _) => {
                return Err(Error::cut_off(&path, "it is cut off before its first event"));
            }
        };
        Ok(Ending { is_cut_off, repairs: std::mem::take(&mut self.repairs) })
    }
}

/// Scans one event into `pieces`. Returns its length in the file, or `None` if it was skipped.
#[inline]
fn take_event(
    scanner: &mut Scanner<'_>,
    is_trace: &mut bool,
    pieces: &mut Pieces,
    repairs: &mut Repairs,
) -> Result<Option<usize>, Fault> {
    scanner.peek()?;
    let (start, text) = (scanner.at, scanner.rest());
    let mended;
    let scanned = Event::scan(scanner).and_then(|event| match event.has_ended_early() {
        true => Err(Fault::Invalid(start, "the event has no `ts`".into())),
        false => Ok(event),
    });
    let (event, text) = match scanned {
        Ok(event) => (event, &text[..scanner.at - start]),
        Err(fault) => {
            let Some(json) = repairs.event(scanner, start, fault)? else { return Ok(None) };
            mended = json;
            (Event::scan(&mut Scanner::new(&mended)).map_err(|_| unmendable(start))?, &mended[..])
        }
    };
    if event.phase.is_empty() && !*is_trace {
        return Err(Fault::Invalid(start, "expected an event, with a `ph`".into()));
    }
    *is_trace = true;
    pieces.push_event(&event, text);
    Ok(Some(scanner.at - start))
}

/// Scans the value of `key` in the top-level object into `pieces`, and returns its length in the
/// file.
fn take_member(
    scanner: &mut Scanner<'_>,
    key: Value<'_>,
    pieces: &mut Pieces,
    repairs: &mut Repairs,
) -> Result<usize, Fault> {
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
    pieces.push_member(key, value);
    Ok(scanner.at - start)
}

fn unmendable(start: usize) -> Fault {
    Fault::Invalid(start, "this is not valid JSON, and cannot be mended".into())
}
