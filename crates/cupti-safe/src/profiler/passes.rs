//! Checks that each pass of a measurement opens the same ranges.
//!
//! CUPTI's results do not reveal a mismatch: a range that missed a pass gets NaN, but so does a
//! ratio whose denominator is zero.

use std::ffi::CString;

/// The names of a range and of those around it, outermost first.
type Path = Vec<CString>;

#[derive(Debug, Default)]
pub(super) struct Passes {
    open: Path,
    current: Vec<Path>,
    first: Option<Vec<Path>>,
    differed: bool,
}

impl Passes {
    /// How many ranges are open.
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn open(&mut self, name: CString) {
        self.open.push(name);
        self.current.push(self.open.clone());
    }

    /// Closes the innermost range, if there is one.
    pub fn close(&mut self) -> Option<()> {
        self.open.pop().map(drop)
    }

    pub fn end_pass(&mut self) {
        let mut paths = std::mem::take(&mut self.current);
        // Results are named by path, so the order does not count.
        paths.sort();
        match &self.first {
            Some(first) => self.differed |= *first != paths,
            None => self.first = Some(paths),
        }
    }

    pub fn differed(&self) -> bool {
        self.differed
    }
}
