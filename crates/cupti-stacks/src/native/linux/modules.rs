//! The executable and the libraries that are loaded, as the dynamic loader lists them.

use std::ffi::CStr;
use std::ops::{ControlFlow, Range};
use std::{ptr, slice};

use cupti_hooks::for_each_loaded;
use libc::Elf64_Phdr;

/// A loaded file. The loader's lock is held for as long as this lives, so it stays loaded.
pub(super) struct Module<'a> {
    /// What was added to the file's addresses when it was loaded.
    pub bias: usize,
    /// The path that it was opened by, which is empty for the executable.
    path: &'a [u8],
    segments: &'a [Elf64_Phdr],
    was_loaded_at_start: bool,
}

/// How many files the loader has loaded so far, and how many it has unloaded.
pub(super) fn loads_and_unloads() -> (u64, u64) {
    let mut counts = (0, 0);
    for_each_loaded(&mut |info| {
        counts = (info.dlpi_adds, info.dlpi_subs);
        ControlFlow::Break(())
    });
    counts
}

/// Calls `inspect` with the module that has code at `address`. It must not allocate: an allocator
/// that takes backtraces waits for the loader's lock while it holds its own.
pub(super) fn with_module_at<T>(address: usize, inspect: impl Fn(&Module) -> T) -> Option<T> {
    // SAFETY: it has no requirement.
    let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
    let (mut found, mut was_loaded_at_start) = (None, true);
    for_each_loaded(&mut |info| {
        if info.dlpi_name.is_null() || info.dlpi_phdr.is_null() {
            return ControlFlow::Continue(());
        }
        let module = Module {
            bias: info.dlpi_addr as usize,
            // SAFETY: the loader gives a C string, which lasts while its lock is held.
            path: unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes(),
            // SAFETY: it gives this many program headers, which last as long.
            segments: unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) },
            was_loaded_at_start,
        };
        // The executable comes first, and whatever `dlopen` adds comes after the loader itself.
        was_loaded_at_start &= loader != 0 && module.bias != loader;
        found = module.mapped(address, libc::PF_X).map(|_| inspect(&module));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

impl<'a> Module<'a> {
    /// Whether it is CUPTI or the driver. A wheel may add a hash to the name.
    pub fn is_driver(&self) -> bool {
        let name = self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        [&b"libcuda.so"[..], b"libcupti.so", b"libcupti-"].iter().any(|it| name.starts_with(it))
    }

    pub fn may_be_unloaded(&self) -> bool {
        // If this code's own module is unloaded, the cache goes with it. The driver and CUPTI stay
        // loaded for as long as they call us.
        let is_own = self.mapped(loads_and_unloads as *const () as usize, libc::PF_X).is_some();
        !(self.was_loaded_at_start || is_own || self.is_driver())
    }

    /// The section `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<&'a [u8]> {
        self.contents(self.segments_of(libc::PT_GNU_EH_FRAME).next()?)
    }

    /// The bytes from `address` to the end of the segment that holds it.
    pub fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let end = self.mapped(address, libc::PF_R)?.end;
        // SAFETY: the loader mapped this segment readable, and it stays so while its lock is held.
        // Callers read only unwind data and notes from it, which nothing writes.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), end - address) })
    }

    /// The hash of the file's contents that the linker left in a note.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        const BUILD_ID: usize = 3;
        self.segments_of(libc::PT_NOTE).find_map(|segment| {
            let mut notes = self.contents(segment)?;
            let alignment = if segment.p_align == 8 { 8 } else { 4 };
            loop {
                let field =
                    |at| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
                let (name_end, length, kind) = (12 + field(0)?, field(4)?, field(8)?);
                let start = name_end.next_multiple_of(alignment);
                if kind == BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
                    return notes.get(start..start + length);
                }
                notes = notes.get((start + length).next_multiple_of(alignment)..)?;
            }
        })
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = &'a Elf64_Phdr> {
        self.segments.iter().filter(move |segment| segment.p_type == kind)
    }

    fn addresses(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.p_vaddr as usize);
        start..start.saturating_add(segment.p_memsz as usize)
    }

    fn contents(&self, segment: &Elf64_Phdr) -> Option<&'a [u8]> {
        let addresses = self.addresses(segment);
        self.bytes_from(addresses.start)?.get(..addresses.len())
    }

    /// The loaded segment that holds `address`, if it has this permission.
    fn mapped(&self, address: usize, permission: u32) -> Option<Range<usize>> {
        let permitted = self.segments_of(libc::PT_LOAD).filter(|it| it.p_flags & permission != 0);
        permitted.map(|segment| self.addresses(segment)).find(|it| it.contains(&address))
    }
}
