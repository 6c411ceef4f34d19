//! Reads from programs which glibc they need.

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::AnyEndian;

use crate::Item;

/// The major and minor version of the oldest glibc that has every symbol that `programs` ask for.
pub fn oldest(programs: &[Item]) -> Result<(u32, u32)> {
    let mut oldest = None;
    for Item { name, bytes, .. } in programs {
        oldest = oldest.max(needed_by(bytes).with_context(|| format!("cannot read {name}"))?);
    }
    oldest.context("the programs do not use glibc")
}

fn needed_by(program: &[u8]) -> Result<Option<(u32, u32)>> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(program)?;
    let (Some((symbols, _)), Some(versions)) =
        (file.dynamic_symbol_table()?, file.symbol_version_table()?)
    else {
        return Ok(None);
    };
    let mut needed = None;
    for index in 0..symbols.len() {
        needed = needed.max(versions.get_requirement(index)?.and_then(|it| version(it.name)));
    }
    Ok(needed)
}

/// Reads `GLIBC_2.34` or `GLIBC_2.2.5`.
fn version(name: &str) -> Option<(u32, u32)> {
    let mut numbers = name.strip_prefix("GLIBC_")?.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
