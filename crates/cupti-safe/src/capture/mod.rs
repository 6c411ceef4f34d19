//! CUPTI's raw output as a file, so that the decoder can be run, tested and shown with no GPU.
//!
//! A capture is JSON, one [`Line`] a line. Activity structs are hexadecimal, exactly as CUPTI wrote
//! them, with the strings that they point to beside them. It holds no host name or command line.

mod reader;
mod writer;

use std::collections::BTreeMap;

pub use reader::Capture;
use serde::{Deserialize, Serialize};
pub(crate) use writer::Writer;

use crate::activity::{ClockReading, RawCall, string_address};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    /// The first line.
    Start {
        format: u32,
        process: i64,
        pid: i64,
        time_ns: i64,
        cupti_version: u32,
        driver_version: u32,
    },
    /// A string that structs of the next buffer point to.
    String {
        address: usize,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    /// One struct of the next buffer.
    Struct(#[serde(with = "hex")] Vec<u8>),
    /// The structs since the last such line were delivered together.
    Buffer {
        time_ns: i64,
    },
    /// Present only where CUPTI's clock is not the wall clock.
    Clock(ClockReading),
    Call(RawCall),
    Open {
        id: i64,
        time_ns: i64,
        thread: i64,
        name: String,
        kind: String,
        attributes: Vec<(String, serde_json::Value)>,
    },
    Close {
        id: i64,
        time_ns: i64,
    },
    /// Ends a batch.
    Watermark(i64),
    /// The last line.
    End {
        time_ns: i64,
    },
}

impl Line {
    /// The lines for a buffer's structs, each given with the string that it points to.
    pub(crate) fn of_buffer<'a>(
        structs: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        time_ns: i64,
    ) -> Vec<Self> {
        let (mut lines, mut strings) = (Vec::new(), BTreeMap::new());
        for (bytes, string) in structs {
            strings.extend(string_address(bytes).zip(string));
            lines.push(Self::Struct(bytes.into()));
        }
        lines.extend(
            strings.into_iter().map(|(address, it)| Self::String { address, bytes: it.into() }),
        );
        lines.push(Self::Buffer { time_ns });
        lines
    }
}
