//! From an instruction to its line of source.

use std::ffi::CStr;
use std::path::Path;

use cupti_sys::Cupti;

use super::{call, text};

/// A line in a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file's path, as the compiler saw it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
}

/// A copy of a loaded module that was compiled with `-lineinfo` or `-G`.
#[derive(Debug)]
pub struct Cubin {
    cupti: &'static Cupti,
    bytes: Vec<u8>,
    checksum: u64,
}

impl Cubin {
    /// Copies a module that the driver has loaded, unless it has no line table.
    pub(super) fn with_lines(bytes: &[u8]) -> Option<Self> {
        const SECTION: &[u8] = b".debug_line\0";
        memchr::memmem::find(bytes, SECTION)?;
        let cupti = Cupti::load().ok()?;
        // SAFETY: the pointer and the size are those of `bytes`.
        let summed = unsafe {
            call!(
                cupti,
                cuptiGetCubinCrc(CUpti_GetCubinCrcParams {
                    cubin: bytes.as_ptr().cast(),
                    cubinSize: bytes.len(),
                })
            )
        };
        Some(Self { cupti, bytes: bytes.to_vec(), checksum: summed.ok()?.cubinCrc })
    }

    /// What PC samples call this module.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    /// How much memory the copy takes.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The line that the instruction at `offset` in `function` was compiled from.
    pub fn line(&self, function: &CStr, offset: u64) -> Option<SourceLine> {
        // SAFETY: the module is one that the driver accepted, and the inputs outlive the call. The
        // two names that come back are C strings or null, and ours to free.
        unsafe {
            let found = call!(
                self.cupti,
                cuptiGetSassToSourceCorrelation(CUpti_GetSassToSourceCorrelationParams {
                    cubin: self.bytes.as_ptr().cast(),
                    cubinSize: self.bytes.len(),
                    functionName: function.as_ptr(),
                    pcOffset: offset,
                })
            )
            .ok()?;
            let file = Path::new(&text(found.dirName)).join(text(found.fileName));
            libc::free(found.dirName.cast());
            libc::free(found.fileName.cast());
            let file = file.to_string_lossy().into_owned();
            (found.lineNumber > 0).then_some(SourceLine { file, line: found.lineNumber })
        }
    }
}
