//! One executable or library, and the calls at each of its addresses.
//!
//! What is needed is copied from the file. A mapping would fault if the file were overwritten.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use cupti_records::native_code;
use cupti_records::{Name, Owner};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};

use super::dwarf::{Dwarf, Place};
use super::files::RegularFile;
use super::kernels::Kernels;
use super::spelling::{function_name, is_mangled};
use super::symbols::Symbols;
use super::{debug_file, owners};
use crate::native::hexadecimal;

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<&'a File>>;

/// A binary with more DWARF than this is named from its symbols alone.
const MAX_DWARF_BYTES: u64 = 512 << 20;
/// The same limit for a binary in an installed package. Only a small one, such as an extension
/// module, is likely to be the user's own code.
const MAX_PACKAGED_DWARF_BYTES: u64 = 64 << 20;
/// The most constants that are searched for the names of kernels.
const MAX_CONSTANT_BYTES: u64 = 64 << 20;

/// A function that is running at an address, as far as it is known.
#[derive(Default)]
pub(super) struct Call {
    pub function: Option<Name>,
    pub file: Option<Name>,
    pub line: Option<u32>,
    pub function_line: Option<u32>,
    pub owner: Option<Owner>,
    /// When the binary was written.
    pub built_ns: Option<i64>,
}

pub(super) struct Binary {
    symbols: Symbols,
    dwarf: Option<Dwarf>,
    kernels: Kernels,
    /// Whether its code is a library's, unless DWARF points at a file of the user's.
    is_packaged: bool,
    built_ns: i64,
}

pub(super) fn build_id(elf: &Elf) -> Option<String> {
    elf.build_id().ok()?.map(hexadecimal)
}

impl Binary {
    pub fn read(file: &RegularFile) -> Option<Self> {
        let cache = ReadCache::new(&file.file);
        let elf = Elf::parse(&cache).ok()?;
        let path = file.path.to_string_lossy();
        let is_installed = native_code::is_installed_binary(&path);
        let is_packaged = is_installed || owners::is_in_package(&path);

        let debug_file =
            (!Dwarf::is_in(&elf)).then(|| debug_file::find(&elf, &file.path)).flatten();
        let debug_cache = debug_file.as_ref().map(|it| ReadCache::new(&it.file));
        let debug_elf = debug_cache.as_ref().and_then(|cache| Elf::parse(cache).ok());
        let symbols = debug_elf.as_ref().and_then(Symbols::read).or_else(|| Symbols::read(&elf));
        let symbols = symbols.unwrap_or_default();
        let most_bytes = if is_packaged { MAX_PACKAGED_DWARF_BYTES } else { MAX_DWARF_BYTES };
        let dwarf = (!is_installed)
            .then(|| Dwarf::read(debug_elf.as_ref().unwrap_or(&elf), most_bytes))
            .flatten();

        let mut kernels = Kernels::default();
        let may_be_users = !is_packaged || dwarf.is_some();
        if may_be_users && elf.section_by_name(".nvFatBinSegment").is_some() {
            symbols.iter().for_each(|symbol| kernels.add_stub(symbol));
            let constants =
                elf.section_by_name(".rodata").filter(|it| it.size() <= MAX_CONSTANT_BYTES);
            kernels.add_registered(constants.and_then(|it| it.data().ok()).unwrap_or_default());
        }
        let built_ns = file.modified_ns();
        file.is_unchanged().then_some(Self { symbols, dwarf, kernels, is_packaged, built_ns })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> u64 {
        self.symbols.bytes() + self.dwarf.as_ref().map_or(0, |dwarf| dwarf.bytes)
    }

    /// The function at `address` and those inlined there, outermost first.
    pub fn calls_at(&self, address: u64) -> Vec<Call> {
        let mut places = self.dwarf.as_ref().and_then(|it| it.places(address)).unwrap_or_default();
        if places.is_empty() {
            places.push(Place::default());
        }
        // DWARF leaves out the namespace of a static function, which its symbol has.
        if let Some(symbol) = self.symbols.at(address)
            && places[0].symbol.as_deref().is_none_or(|it| !is_mangled(it) && is_mangled(symbol))
        {
            places[0].symbol = Some(symbol.into());
        }
        let callees = places.iter().skip(1).map(|callee| callee.symbol.as_deref()).chain([None]);
        places.iter().zip(callees).map(|(place, callee)| self.describe(place, callee)).collect()
    }

    fn describe(&self, place: &Place, callee: Option<&str>) -> Call {
        let symbol = place.symbol.as_deref().filter(|it| !it.is_empty());
        let function = symbol.map(function_name);
        let file = place.file.as_deref().map(tidy);
        let seems_users = !self.is_packaged
            && function
                .as_deref()
                .is_some_and(|it| native_code::owner_of_function(it) == Owner::User);
        let owner = match &file {
            _ if symbol.is_some_and(|it| self.kernels.is_launch_code(it, callee)) => {
                Owner::Generated
            }
            // If the source file does not exist here, it probably belongs to a prebuilt library
            // that was linked in.
            Some(file) if !seems_users && !Path::new(file).exists() => Owner::Library,
            Some(file) => owners::of_file(file),
            None if seems_users => Owner::User,
            None => Owner::Library,
        };
        Call {
            function: function.map(Name::from),
            line: place.line.filter(|_| file.is_some()),
            file: file.map(Name::from),
            function_line: place.function_line,
            owner: Some(owner),
            built_ns: Some(self.built_ns),
        }
    }
}

/// Takes `.` and `..` out of a path, as in `build/../src/main.cu`.
fn tidy(file: &str) -> String {
    let mut path = PathBuf::new();
    for part in Path::new(file).components() {
        let goes_up = part == Component::ParentDir && path.file_name().is_some();
        if goes_up && path.is_absolute() && path.is_symlink() {
            path = fs::canonicalize(&path).unwrap_or(path);
        }
        if !(goes_up && path.pop()) {
            path.push(part);
        }
    }
    path.to_string_lossy().into()
}
