//! Moves a window over a long text, so that the scanner always has a whole event in one slice.

use std::io::{self, Read};

use super::{Fault, Scanner};

const WINDOW_BYTES: usize = 256 << 10;
/// The longest event or top-level value, and so the longest string.
const MAX_BYTES: usize = 16 << 20;

/// Why a text could not be read to its end.
#[derive(Debug)]
pub enum Stop {
    /// It ends too soon.
    CutOff,
    Invalid {
        line: u64,
        byte: u64,
        reason: String,
    },
    Io(io::Error),
}

/// A place in a text: its line from 1, and its offset from 0.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub line: u64,
    pub byte: u64,
}

pub struct Stream {
    source: Box<dyn Read + Send>,
    window: Vec<u8>,
    /// How much of the window has been consumed.
    at: usize,
    ended: bool,
    /// The bytes before the window.
    passed: u64,
    /// An offset in the window, and the line breaks in all the text before it.
    counted: (usize, u64),
}

impl Stream {
    pub fn new(source: Box<dyn Read + Send>) -> Self {
        Self { source, window: Vec::new(), at: 0, ended: false, passed: 0, counted: (0, 0) }
    }

    /// Calls `scan` to consume the next piece of the text. If the window ends too soon, `scan` is
    /// called again with more text, so it must change nothing until it has the whole piece.
    #[inline]
    pub fn next<T>(
        &mut self,
        mut scan: impl FnMut(&mut Scanner<'_>) -> Result<T, Fault>,
    ) -> Result<T, Stop> {
        loop {
            let mut scanner = Scanner::new(&self.window[self.at..]);
            match scan(&mut scanner) {
                Ok(found) => {
                    self.at += scanner.at;
                    return Ok(found);
                }
                Err(Fault::Short) => self.read_more()?,
                // A machine that crashes can leave zeros where the end of a file was to be.
                Err(Fault::Invalid(at, _)) if self.only_zeros_from(self.at + at) => {
                    return Err(Stop::CutOff);
                }
                Err(Fault::Invalid(at, reason)) => return Err(self.invalid(at, reason.into())),
            }
        }
    }

    /// The place that lies `back` bytes before the end of the last piece.
    #[inline]
    pub fn position_before(&mut self, back: usize) -> Position {
        self.position(self.at - back)
    }

    fn only_zeros_from(&self, at: usize) -> bool {
        self.window.last() == Some(&0)
            && self.window[at..]
                .iter()
                .skip_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it))
                .all(|it| *it == 0)
    }

    #[cold]
    fn read_more(&mut self) -> Result<(), Stop> {
        if self.ended {
            return Err(Stop::CutOff);
        }
        self.at = self.window.len() - self.window[self.at..].trim_ascii_start().len();
        (self.passed, self.counted.0) = (self.position(self.at).byte, 0);
        self.window.drain(..std::mem::take(&mut self.at));
        let held = self.window.len();
        if held > MAX_BYTES {
            let reason = format!("this value is longer than the limit of {} MiB", MAX_BYTES >> 20);
            return Err(self.invalid(0, reason));
        }
        let wanted = held.max(WINDOW_BYTES).min(MAX_BYTES + 1 - held);
        self.window.resize(held + wanted, 0);
        let mut filled = held;
        while filled < self.window.len() && !self.ended {
            match self.source.read(&mut self.window[filled..]) {
                Ok(0) => self.ended = true,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Stop::Io(error)),
            }
        }
        self.window.truncate(filled);
        if self.passed == 0 && self.window.starts_with("\u{feff}".as_bytes()) {
            self.at = 3;
        }
        Ok(())
    }

    /// The position of this offset in the window. Lines are counted from the position that was last
    /// asked for.
    #[inline]
    fn position(&mut self, at: usize) -> Position {
        let (counted, lines) = self.counted;
        let breaks = |text| memchr::memchr_iter(b'\n', text).count() as u64;
        let lines = match at < counted {
            true => lines - breaks(&self.window[at..counted]),
            false => lines + breaks(&self.window[counted..at]),
        };
        self.counted = (at, lines);
        Position { line: lines + 1, byte: self.passed + at as u64 }
    }

    fn invalid(&mut self, ahead: usize, reason: String) -> Stop {
        let Position { line, byte } = self.position(self.at + ahead);
        Stop::Invalid { line, byte, reason }
    }
}
