//! Decompresses gzip files, including those with several members, with zero padding, or truncated.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

const BUFFER_BYTES: usize = 32 << 10;

/// The concatenated content of all members. A truncated file just ends early, as an uncompressed
/// one would.
pub struct Inflated<R>(Option<GzDecoder<BufReader<R>>>);

impl<R: Read> Inflated<R> {
    pub fn new(compressed: R) -> Self {
        Self(Some(GzDecoder::new(BufReader::with_capacity(BUFFER_BYTES, compressed))))
    }
}

impl<R: Read> Read for Inflated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer) {
                Ok(0) if !buffer.is_empty() => {
                    let has_more = skip_padding(member.get_mut())?;
                    self.0 = self
                        .0
                        .take()
                        .filter(|_| has_more)
                        .map(|it| GzDecoder::new(it.into_inner()));
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.0 = None,
                read => return read,
            }
        }
        Ok(0)
    }
}

/// Passes over the zeros that fill a last block, and says whether anything follows them.
fn skip_padding(rest: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = rest.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => rest.consume(zeros),
        }
    }
}
