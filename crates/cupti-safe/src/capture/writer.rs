//! Writes a capture, on the session's thread.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cupti_records::{Batch, Process, Range, Record, StreamError, Value, now_ns};

use super::{FORMAT, Line};
use crate::activity::RawCall;

#[derive(Debug)]
pub(crate) struct Writer {
    path: PathBuf,
    /// The file, until a write fails.
    file: io::Result<BufWriter<File>>,
}

impl Writer {
    pub(crate) fn create(
        path: &Path,
        process: &Process,
        driver_version: u32,
    ) -> Result<Self, StreamError> {
        let file = File::create_new(path).map_err(|error| failure(path, &error))?;
        let mut writer = Self { path: path.into(), file: Ok(BufWriter::new(file)) };
        writer.line(&Line::Start {
            format: FORMAT,
            process: process.id.0,
            pid: process.pid,
            time_ns: process.start_ns,
            cupti_version: process.cupti_version.unwrap_or(0),
            driver_version,
        });
        Ok(writer)
    }

    pub(crate) fn write(&mut self, buffers: Vec<Line>, calls: &[RawCall], ranges: &Batch) {
        let marks = ranges.records.iter().filter_map(|record| match record {
            Record::RangeOpened(range) | Record::Range(range) => Some(opening(range)),
            Record::RangeEnd(end) => Some(Line::Close { id: end.id.0, time_ns: end.time_ns }),
            _ => None,
        });
        let lines: Vec<_> =
            marks.chain(calls.iter().copied().map(Line::Call)).chain(buffers).collect();
        if !lines.is_empty() {
            lines
                .into_iter()
                .chain(ranges.watermark_ns.map(Line::Watermark))
                .for_each(|line| self.line(&line));
        }
    }

    pub(crate) fn finish(mut self) -> Result<(), StreamError> {
        self.line(&Line::End { time_ns: now_ns() });
        self.file.and_then(|mut file| file.flush()).map_err(|error| failure(&self.path, &error))
    }

    fn line(&mut self, line: &Line) {
        let Ok(file) = &mut self.file else { return };
        let written = serde_json::to_writer(&mut *file, line).map_err(io::Error::from);
        if let Err(error) = written.and_then(|()| file.write_all(b"\n")) {
            self.file = Err(error);
        }
    }
}

fn opening(range: &Range) -> Line {
    let json = |value: &Value| match value {
        Value::Int(value) => (*value).into(),
        Value::Float(value) if value.is_finite() => (*value).into(),
        Value::Bool(value) => (*value).into(),
        other => other.to_string().into(),
    };
    Line::Open {
        id: range.id.0,
        time_ns: range.span.start_ns(),
        thread: range.thread.0,
        name: range.name.to_string(),
        kind: range.kind.to_string(),
        attributes: range
            .attributes
            .iter()
            .map(|(key, value)| (key.to_string(), json(value)))
            .collect(),
    }
}

fn failure(path: &Path, error: &io::Error) -> StreamError {
    StreamError::new(format!("cannot write the capture {}: {error}", path.display()))
}
