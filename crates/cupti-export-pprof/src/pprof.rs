//! Writes a profile as pprof's gzipped protobuf.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use crate::profile::{Function, Location};
use crate::{Measure, Profile, Totals, proto};

const MEASURES: [Measure; 3] = [Measure::GpuTime, Measure::IdleTime, Measure::Launches];
/// The id of the one mapping, which tells pprof that it need not look for a binary's symbols.
const MAPPING: u64 = 1;

struct Strings(IndexSet<String, RandomState>);

impl Strings {
    /// The format wants the empty text first.
    fn new() -> Self {
        Self(IndexSet::from_iter([String::new()]))
    }

    fn index(&mut self, text: &str) -> i64 {
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0) as i64
    }

    fn value_type(&mut self, measure: Measure) -> proto::ValueType {
        let (name, unit) = match measure {
            Measure::GpuTime => ("gpu_time", "nanoseconds"),
            Measure::IdleTime => ("idle_time", "nanoseconds"),
            Measure::Launches => ("launches", "count"),
        };
        proto::ValueType { name: self.index(name), unit: self.index(unit) }
    }

    fn function(&mut self, index: usize, function: &Function) -> proto::Function {
        proto::Function {
            id: id(index),
            name: self.index(&function.name),
            filename: self.index(function.file.as_deref().unwrap_or_default()),
            start_line: function.first_line.map_or(0, i64::from),
        }
    }
}

fn sample(stack: &[usize], totals: Totals) -> proto::Sample {
    proto::Sample {
        location_ids: stack.iter().rev().map(|index| id(*index)).collect(),
        values: MEASURES.map(|measure| totals.of(measure)).into(),
    }
}

/// Ids start at 1.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

fn location((index, location): (usize, &Location)) -> proto::Location {
    let (function_id, line) = (id(location.function), location.line.map_or(0, i64::from));
    proto::Location {
        id: id(index),
        mapping_id: MAPPING,
        lines: vec![proto::Line { function_id, line }],
    }
}

pub(crate) fn write(profile: &Profile, default: Measure, out: impl Write) -> io::Result<()> {
    let mut strings = Strings::new();
    let functions = profile.functions.iter().enumerate();
    let message = proto::Profile {
        sample_types: MEASURES.map(|measure| strings.value_type(measure)).into(),
        default_sample_type: strings.value_type(default).name,
        samples: profile.stacks.iter().map(|(stack, totals)| sample(stack, *totals)).collect(),
        mappings: vec![proto::Mapping {
            id: MAPPING,
            filename: strings.index("[gpu]"),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
        }],
        locations: profile.locations.iter().enumerate().map(location).collect(),
        functions: functions.map(|(index, function)| strings.function(index, function)).collect(),
        time_nanos: profile.start_ns,
        duration_nanos: profile.duration_ns,
        strings: strings.0.into_iter().collect(),
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish()?.flush()
}
