//! Redirects calls from the loaded objects into libc, by rewriting their global offset tables.
//!
//! The driver loads us too late for our symbols to take precedence, and `LD_PRELOAD` would put us
//! into every shell and helper that a job starts. Objects that are loaded later are not changed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, dl_phdr_info};

type Replacements<'a> = &'a [(&'a CStr, *const ())];

/// The relocations that hold a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_SLOTS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_RELACOUNT: i64 = 0x6fff_fff9;

/// Makes every loaded object but this library call the replacements.
///
/// # Safety
/// Each replacement must be callable exactly as the function of that name is.
pub(super) unsafe fn redirect(mut replacements: Replacements<'_>) {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays mapped during this call, and `data` is
        // the list given below.
        unsafe {
            let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            Object { base: (*info).dlpi_addr as usize, headers }.redirect(*data.cast());
        }
        0
    }
    // SAFETY: `visit` reads `data` as the type that it has here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut replacements).cast()) };
}

/// An ELF object that the loader has mapped and relocated.
struct Object<'a> {
    base: usize,
    headers: &'a [Elf64_Phdr],
}

impl Object<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base + header.p_vaddr as usize;
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    fn holds(&self, address: usize, flags: u32) -> bool {
        self.segments(libc::PT_LOAD).any(|(span, has)| span.contains(&address) && has & flags != 0)
    }

    /// The value of an entry of the dynamic section.
    fn value(&self, tag: i64) -> Option<usize> {
        let (span, _) = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the section is mapped, and is an array of tags with their values.
        let entries =
            unsafe { slice::from_raw_parts(span.start as *const [i64; 2], span.len() / 16) };
        let mut entries = entries.iter().take_while(|[tag, _]| *tag != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// An entry that is an address. glibc has added the base to it, unless the section is read-only.
    fn address(&self, tag: i64) -> Option<usize> {
        let value = self.value(tag)?;
        [value, value.wrapping_add(self.base)].into_iter().find(|it| self.holds(*it, libc::PF_R))
    }

    fn relocations(&self, table: i64, size: i64) -> &[Elf64_Rela] {
        let Some((start, bytes)) = self.address(table).zip(self.value(size)) else { return &[] };
        // SAFETY: the dynamic section says that such a table of this size is mapped there.
        unsafe { slice::from_raw_parts(start as *const _, bytes / size_of::<Elf64_Rela>()) }
    }

    /// # Safety
    /// As for [`redirect`].
    unsafe fn redirect(&self, replacements: Replacements<'_>) -> Option<()> {
        if self.holds(redirect as *const () as usize, libc::PF_X) {
            return None;
        }
        let symbols = self.address(DT_SYMTAB)? as *const Elf64_Sym;
        let names = self.address(DT_STRTAB)? as *const c_char;
        // Relative relocations come first and name no symbol. PyTorch has a million of them.
        let data =
            self.relocations(DT_RELA, DT_RELASZ).get(self.value(DT_RELACOUNT).unwrap_or(0)..)?;
        for relocation in self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().chain(data) {
            if !ADDRESS_SLOTS.contains(&(relocation.r_info as u32)) {
                continue;
            }
            // SAFETY: the loader resolved this relocation through the same index.
            let symbol = unsafe { &*symbols.add((relocation.r_info >> 32) as usize) };
            // With a value, this object's own stub is the function's address for everyone, and our
            // call to the real one would come back to us.
            if symbol.st_value != 0 {
                continue;
            }
            // SAFETY: a symbol's name is a C string at that offset.
            let name = unsafe { CStr::from_ptr(names.add(symbol.st_name as usize)) };
            if let Some((_, function)) = replacements.iter().find(|(wanted, _)| *wanted == name) {
                // SAFETY: the slot is called as `name`, which the caller says `function` can be.
                unsafe { self.store(self.base + relocation.r_offset as usize, *function as usize) };
            }
        }
        Some(())
    }

    /// # Safety
    /// `slot` must be an entry of this object's offset table that may hold `function`.
    unsafe fn store(&self, slot: usize, function: usize) {
        // SAFETY: it has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address - address % page_bytes;
        let sealed = self
            .segments(libc::PT_GNU_RELRO)
            .any(|(span, _)| (page_of(span.start)..page_of(span.end)).contains(&slot));
        // SAFETY: the page is data that the loader made read-only, and it stays readable.
        let protect =
            |how| unsafe { libc::mprotect(page_of(slot) as *mut _, page_bytes, how) == 0 };
        if self.holds(slot, libc::PF_W) && (!sealed || protect(libc::PROT_READ | libc::PROT_WRITE))
        {
            // SAFETY: the slot is aligned and writable, and other threads read it in one piece.
            unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(function, SeqCst);
            if sealed {
                protect(libc::PROT_READ);
            }
        }
    }
}
