//! Replays a capture through the decoder and the linker that a live session uses.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use cupti_records::*;
use cupti_sys::Version;
use foldhash::HashMap;

use super::{FORMAT, Line};
use crate::activity::{CallNames, Correlations, Decoder};

const MAX_LINE_BYTES: u64 = 1 << 20;

/// A saved capture, as a source of linked records. It needs neither a GPU nor CUPTI.
///
/// Like a live stream, it is not ordered by time.
#[derive(Debug)]
pub struct Capture(Linked<Replay>);

impl Capture {
    /// Opens a file that [`SessionBuilder::capture`](crate::SessionBuilder::capture) wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StreamError> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| {
            StreamError::new(format!("cannot open {}: {error}", path.display()))
        })?;
        Self::read(path.display().to_string(), Box::new(BufReader::new(file)))
    }

    /// Reads a capture that is in memory.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, StreamError> {
        Self::read("the capture".into(), Box::new(Cursor::new(bytes.into())))
    }

    fn read(name: String, file: Box<dyn BufRead + Send>) -> Result<Self, StreamError> {
        let mut lines = Lines { name, file, number: 0 };
        let Some(Line::Start { format, process, pid, time_ns, cupti_version, driver_version }) =
            lines.next()?
        else {
            return Err(lines.failure("a capture begins with a `start` line"));
        };
        if format > FORMAT {
            return Err(
                lines.failure(format!("format {format} is newer than this reader's {FORMAT}"))
            );
        }
        let mut description = Process::new(ProcessId(process), "capture", pid, time_ns);
        description.cupti_version = Some(cupti_version);
        Ok(Self(Linked::new(Replay {
            lines,
            process: description.id,
            decoder: Decoder::new(
                description.id,
                Version::from_cupti_api(cupti_version),
                driver_version,
            ),
            names: CallNames::new(None),
            correlations: Correlations::default(),
            records: vec![description.into()],
            structs: Vec::new(),
            strings: HashMap::default(),
            latest_ns: time_ns,
            ended: false,
        })))
    }
}

impl Source for Capture {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        self.0.next_batch()
    }
}

struct Lines {
    name: String,
    file: Box<dyn BufRead + Send>,
    number: u64,
}

impl std::fmt::Debug for Lines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, line {}", self.name, self.number)
    }
}

impl Lines {
    /// The next line that is not blank. A last line that was cut short is no line.
    fn next(&mut self) -> Result<Option<Line>, StreamError> {
        loop {
            let mut text = Vec::new();
            self.number += 1;
            let read = (&mut self.file).take(MAX_LINE_BYTES).read_until(b'\n', &mut text);
            if read.map_err(|error| self.failure(error))? as u64 == MAX_LINE_BYTES {
                return Err(self.failure("the line is longer than 1 MiB"));
            }
            let is_whole = text.ends_with(b"\n");
            match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii() {
                b"" if is_whole => {}
                json => match serde_json::from_slice(json) {
                    Ok(line) => return Ok(Some(line)),
                    Err(error) if error.is_eof() && !is_whole => return Ok(None),
                    Err(error) => return Err(self.failure(error)),
                },
            }
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> StreamError {
        StreamError::new(format!("{self:?}: {cause}"))
    }
}

#[derive(Debug)]
struct Replay {
    lines: Lines,
    process: ProcessId,
    decoder: Decoder,
    names: CallNames,
    correlations: Correlations,
    records: Vec<Record>,
    structs: Vec<Vec<u8>>,
    strings: HashMap<usize, Vec<u8>>,
    latest_ns: i64,
    ended: bool,
}

impl Replay {
    fn take_batch(&mut self) -> Batch {
        let mut records = std::mem::take(&mut self.records);
        records.iter_mut().for_each(|record| self.correlations.widen(record));
        // As in a live session, a device is described before the kernels that ran on it.
        records.sort_by_key(|record| record.span().is_some());
        Batch::new(records)
    }

    fn end(&mut self, last: Record) -> Batch {
        self.ended = true;
        self.records.push(last);
        self.take_batch()
    }
}

impl Source for Replay {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let process = self.process;
        while !self.ended {
            let Some(line) = self.lines.next()? else {
                let loss = Loss::new(process, self.latest_ns, LossCause::MissingEnd, 0);
                return Ok(Some(self.end(loss.with_detail("the capture is cut short").into())));
            };
            match line {
                Line::Start { .. } => return Err(self.lines.failure("a second `start` line")),
                Line::String { address, bytes } => _ = self.strings.insert(address, bytes),
                Line::Struct(bytes) => self.structs.push(bytes),
                Line::Buffer { time_ns } => {
                    let structs: Vec<_> = self.structs.iter().map(Vec::as_slice).collect();
                    let string_at =
                        |address| self.strings.get(&address).map_or(&[][..], Vec::as_slice);
                    self.records.extend(self.decoder.decode(&structs, time_ns, string_at));
                    self.structs.clear();
                    self.strings.clear();
                }
                Line::Clock(reading) => _ = self.decoder.clock.add(reading),
                Line::Call(call) => {
                    self.names.convert(process, &call, None, true, &mut self.records)
                }
                Line::Open { id, time_ns, thread, name, kind, attributes } => {
                    let span = Span::between(time_ns, time_ns);
                    let mut range = Range::new(process, RangeId(id), span, ThreadId(thread), name);
                    range.kind = RangeKind::from_label(&kind).unwrap_or(RangeKind::Nested);
                    range.attributes =
                        attributes.into_iter().map(|(key, it)| (key, value(it))).collect();
                    let is_mark = range.kind == RangeKind::Mark;
                    self.records.push(if is_mark {
                        range.into()
                    } else {
                        Record::RangeOpened(range)
                    });
                }
                Line::Close { id, time_ns } => {
                    self.records.push(RangeEnd::new(process, RangeId(id), time_ns).into())
                }
                Line::Watermark(time_ns) => {
                    self.latest_ns = time_ns;
                    return Ok(Some(self.take_batch().with_watermark(time_ns)));
                }
                Line::End { time_ns } => {
                    return Ok(Some(
                        self.end(ProcessEnd::new(process, time_ns, Ending::Stopped).into()),
                    ));
                }
            }
        }
        Ok(None)
    }
}

fn value(json: serde_json::Value) -> Value {
    let number = json.as_i64().map(Value::Int).or(json.as_f64().map(Value::Float));
    match json {
        serde_json::Value::Bool(value) => value.into(),
        serde_json::Value::String(text) => text.into(),
        other => number.unwrap_or_else(|| other.to_string().into()),
    }
}
