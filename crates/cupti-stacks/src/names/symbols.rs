//! The functions in a binary's symbol table.

use std::ffi::CStr;

use object::elf::STT_FUNC;
use object::read::elf::{SectionHeader, Sym};

use super::binary::Elf;

/// The most that the names may take.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Symbols {
    /// In order of address.
    functions: Vec<Function>,
    names: Vec<u8>,
}

struct Function {
    start: u64,
    end: u64,
    /// Where its name begins in `names`.
    name: u32,
}

impl Symbols {
    /// Reads `.symtab`, or else `.dynsym`, which is all that a stripped file has.
    pub fn read(elf: &Elf) -> Option<Self> {
        let tables = [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()];
        let (table, endian) = (tables.into_iter().find(|it| !it.is_empty())?, elf.endian());
        let names = elf.elf_section_table().section(table.string_section()).ok()?;
        if names.sh_size(endian) > MAX_BYTES {
            return None;
        }
        let names = names.data(endian, elf.data()).ok()?.to_vec();
        let functions =
            table.iter().filter(|it| it.st_type() == STT_FUNC && it.st_size(endian) > 0);
        let mut functions = Vec::from_iter(functions.map(|symbol| Function {
            start: symbol.st_value(endian),
            end: symbol.st_value(endian).saturating_add(symbol.st_size(endian)),
            name: symbol.st_name(endian),
        }));
        functions.sort_by_key(|function| function.start);
        Some(Self { functions, names })
    }

    /// The symbol of the function that holds `address`. The nearest before it would not do: a
    /// stripped file has code with no symbol between the functions that it exports.
    pub fn at(&self, address: u64) -> Option<&str> {
        let before = &self.functions[..self.functions.partition_point(|it| it.start <= address)];
        self.name(before.last().filter(|function| address < function.end)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().filter_map(|function| self.name(function))
    }

    pub fn bytes(&self) -> u64 {
        (size_of_val(self.functions.as_slice()) + self.names.len()) as u64
    }

    fn name(&self, function: &Function) -> Option<&str> {
        let name = CStr::from_bytes_until_nul(self.names.get(function.name as usize..)?).ok()?;
        name.to_str().ok().filter(|name| !name.is_empty())
    }
}
