//! The spool's frames over any byte stream, for scratch files that one program writes and reads.

use std::io::{self, ErrorKind, Read, Write};

use cupti_records::{Batch, Interner, Record, Source, StreamError};

use crate::codec::Encoder;
use crate::frame::{self, HEADER_BYTES, Header};

/// Writes `records` as frames of about 256 KiB.
pub fn write_frames(out: &mut impl Write, mut records: &[Record]) -> io::Result<()> {
    let mut encoder = Encoder::default();
    while !records.is_empty() {
        records = &records[frame::encode(&mut encoder, 0, records, None)..];
        if encoder.bytes.len() > frame::MAX_BYTES {
            return Err(frame::too_large());
        }
        out.write_all(&encoder.bytes)?;
    }
    Ok(())
}

/// Reads what [`write_frames`] wrote, a frame to a batch. Here any damage is an error.
#[derive(Debug)]
pub struct FrameReader<R> {
    input: R,
    names: Interner,
}

impl<R: Read> FrameReader<R> {
    /// A reader of `input`, which needs no buffering.
    pub fn new(input: R) -> Self {
        Self { input, names: Interner::new() }
    }

    fn read(&mut self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::with_capacity(bytes);
        self.input.by_ref().take(bytes as u64).read_to_end(&mut buffer)?;
        Ok(buffer)
    }
}

impl<R: Read> Source for FrameReader<R> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let damaged = || io::Error::new(ErrorKind::InvalidData, "a frame of records is damaged");
        let header = self.read(HEADER_BYTES)?;
        if header.is_empty() {
            return Ok(None);
        }
        let header = Header::parse(&header).ok_or_else(damaged)?;
        let payload = self.read(header.payload_bytes)?;
        Ok(Some(header.decode(&payload, &mut self.names).ok_or_else(damaged)?))
    }
}
