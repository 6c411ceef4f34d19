//! Reads and changes the tables of the ELF objects that the loader has mapped.

use std::ffi::{CStr, CString, c_char};
use std::ops::{ControlFlow, Range};
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

use crate::for_each_loaded;

/// The relocations that store a function's address: absolute, `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_SLOTS: [u32; 3] =
    if cfg!(target_arch = "aarch64") { [257, 1025, 1026] } else { [1, 6, 7] };

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const STT_FUNC: u8 = 2;
/// Marks a symbol's version as one that only old programs bind to.
const VERSYM_HIDDEN: u16 = 0x8000;

/// Visits the objects as [`for_each_loaded`] does.
pub(super) fn for_each_object(mut visit: impl FnMut(&Object<'_>)) {
    for_each_loaded(&mut |info| {
        // SAFETY: the loader describes an object that stays mapped during this call.
        let (path, headers) = unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (path, slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        visit(&Object { base: info.dlpi_addr as usize, path, headers });
        ControlFlow::Continue(())
    });
}

/// The paths of the loaded libraries whose file names start with `prefix`. No file is opened.
pub fn loaded_libraries(prefix: &str) -> Vec<CString> {
    let mut paths = Vec::new();
    for_each_object(|object| {
        let name = object.path.to_bytes().rsplit(|byte| *byte == b'/').next();
        if name.is_some_and(|name| name.starts_with(prefix.as_bytes())) {
            paths.push(object.path.to_owned());
        }
    });
    paths
}

/// An executable or a shared library in memory.
pub(super) struct Object<'a> {
    pub base: usize,
    path: &'a CStr,
    headers: &'a [Elf64_Phdr],
}

impl Object<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    /// Whether `address` is in one of its segments that has this `PF_` flag.
    pub fn segment_contains(&self, address: usize, flag: u32) -> bool {
        self.segments(libc::PT_LOAD).any(|(span, has)| span.contains(&address) && has & flag != 0)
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
        [value, value.wrapping_add(self.base)]
            .into_iter()
            .find(|it| self.segment_contains(*it, libc::PF_R))
    }

    fn relocations(&self, table: i64, size: i64) -> &[Elf64_Rela] {
        let Some((start, bytes)) = self.address(table).zip(self.value(size)) else { return &[] };
        // SAFETY: the dynamic section says that such a table of this size is mapped there.
        unsafe { slice::from_raw_parts(start as *const _, bytes / size_of::<Elf64_Rela>()) }
    }

    /// The words of its data that the loader fills with the addresses of other objects' symbols.
    pub fn import_slots(&self) -> impl Iterator<Item = &AtomicUsize> {
        // Relative relocations come first and name no symbol. PyTorch has a million of them.
        let relative = self.value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations(DT_RELA, DT_RELASZ).get(relative..).unwrap_or_default();
        (self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().chain(data))
            .filter(|relocation| ADDRESS_SLOTS.contains(&(relocation.r_info as u32)))
            .map(|relocation| self.base.wrapping_add(relocation.r_offset as usize))
            .filter(|slot| {
                slot % align_of::<usize>() == 0 && self.segment_contains(*slot, libc::PF_W)
            })
            // SAFETY: the word is aligned, and mapped for as long as the object is.
            .map(|slot| unsafe { AtomicUsize::from_ptr(slot as *mut usize) })
    }

    /// The `st_value` of the exported function `name`: its offset from the object's base address.
    pub fn export(&self, name: &CStr) -> Option<&AtomicUsize> {
        let table = self.address(DT_GNU_HASH)? as *const u32;
        let symbols = self.address(DT_SYMTAB)? as *mut Elf64_Sym;
        let names = self.address(DT_STRTAB)? as *const c_char;
        let versions = self.address(DT_VERSYM).map(|address| address as *const u16);
        let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add((*byte).into());
        let hash = name.to_bytes().iter().fold(5381, step);
        // SAFETY: these are the reads that the loader makes to look up a name. The table has four
        // numbers, a Bloom filter of 64-bit words, the buckets, and a hash for each exported symbol,
        // whose lowest bit ends a bucket's run of symbols.
        unsafe {
            let [bucket_count, first_symbol, filter_words, _] = table.cast::<[u32; 4]>().read();
            let buckets = table.add(4 + 2 * filter_words as usize);
            let hashes = buckets.add(bucket_count as usize);
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            while index >= first_symbol.max(1) {
                let symbol = symbols.add(index as usize);
                let is_current =
                    versions.is_none_or(|all| *all.add(index as usize) & VERSYM_HIDDEN == 0);
                let is_function = (*symbol).st_info & 0xf == STT_FUNC && (*symbol).st_shndx != 0;
                let own_name = CStr::from_ptr(names.add((*symbol).st_name as usize));
                if is_function && is_current && own_name == name {
                    return Some(AtomicUsize::from_ptr((&raw mut (*symbol).st_value).cast()));
                }
                if *hashes.add((index - first_symbol) as usize) & 1 != 0 {
                    break;
                }
                index += 1;
            }
        }
        None
    }

    /// Changes a word from `old` to `new`, also in a read-only page, and says whether it did.
    ///
    /// # Safety
    /// The object must be fully loaded, and must work as well with `new` in that word.
    pub unsafe fn replace(&self, word: &AtomicUsize, old: usize, new: usize) -> bool {
        let address = word.as_ptr().addr();
        // SAFETY: it has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address - address % page_bytes;
        let is_relro = self
            .segments(libc::PT_GNU_RELRO)
            .any(|(span, _)| (page_of(span.start)..page_of(span.end)).contains(&address));
        let change = || word.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
        if self.segment_contains(address, libc::PF_W) && !is_relro {
            return change();
        }
        // Some linkers put the symbol table in the same pages as code.
        let usual = libc::PROT_READ
            | (libc::PROT_EXEC * i32::from(self.segment_contains(address, libc::PF_X)));
        // SAFETY: the page keeps all the permissions that the loader gave it.
        let protect =
            |how| unsafe { libc::mprotect(page_of(address) as *mut _, page_bytes, how) == 0 };
        let is_changed = protect(usual | libc::PROT_WRITE) && change();
        protect(usual);
        is_changed
    }
}
