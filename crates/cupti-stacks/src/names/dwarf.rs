//! Files, lines and inlined calls, from a binary's DWARF.

use std::sync::Arc;

use addr2line::Context;
use gimli::{AttributeValue, EndianArcSlice, LittleEndian, Reader, SectionId, UnitOffset, UnitRef};
use object::{Object, ObjectSection};

use super::binary::Elf;

type Bytes = EndianArcSlice<LittleEndian>;

/// The sections that say where code came from. The rest describe variables.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// An inlined call refers to its function, and that to its declaration. Damage can make it a cycle.
const MAX_REFERENCES: usize = 4;

pub(super) struct Dwarf {
    context: Context<Bytes>,
    /// The size of the sections.
    pub bytes: u64,
}

/// A function that is running at an address, and where it has got to.
#[derive(Default)]
pub(super) struct Place {
    /// Its symbol, or only its name.
    pub symbol: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function_line: Option<u32>,
}

impl Dwarf {
    pub fn is_in(elf: &Elf) -> bool {
        section(elf, SectionId::DebugInfo).is_some()
    }

    /// Reads it, unless it would take more than `most_bytes`.
    pub fn read(elf: &Elf, most_bytes: u64) -> Option<Self> {
        let ranges =
            SECTIONS.iter().filter_map(|id| section(elf, *id)?.compressed_file_range().ok());
        let sizes = ranges.map(|range| range.uncompressed_size.max(range.compressed_size));
        let bytes = sizes.fold(0, u64::saturating_add);
        if !Self::is_in(elf) || bytes > most_bytes {
            return None;
        }
        let load = |id| {
            let data = match section(elf, id).filter(|_| SECTIONS.contains(&id)) {
                Some(section) => section.uncompressed_data()?.into(),
                None => Arc::default(),
            };
            Ok::<_, object::Error>(Bytes::new(data, LittleEndian))
        };
        Some(Self { context: Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok()?, bytes })
    }

    /// The function at `address` and those inlined there, outermost first.
    pub fn places(&self, address: u64) -> Option<Vec<Place>> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut places = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let symbol = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let file = frame.location.as_ref().and_then(|it| it.file);
            let line = frame.location.as_ref().and_then(|it| it.line).filter(|line| *line > 0);
            let start = || declared_line(unit?, frame.dw_die_offset?, MAX_REFERENCES);
            places.push(Place {
                symbol: symbol.map(String::from),
                file: file.map(String::from),
                line,
                function_line: start().filter(|start| *start > 0 && Some(*start) <= line),
            });
        }
        places.reverse();
        Some(places)
    }
}

fn section<'a, 'b>(elf: &'b Elf<'a>, id: SectionId) -> Option<impl ObjectSection<'a> + 'b> {
    let old_name = || elf.section_by_name(&id.name().replace(".debug", ".zdebug"));
    elf.section_by_name(id.name()).or_else(old_name).filter(|it| it.file_range().is_some())
}

fn declared_line<R: Reader>(
    unit: UnitRef<R>,
    offset: UnitOffset<R::Offset>,
    references: usize,
) -> Option<u32> {
    let entry = unit.entry(offset).ok()?;
    if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
        return line.udata_value()?.try_into().ok();
    }
    let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    let references = references.checked_sub(1)?;
    match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => declared_line(unit, offset, references),
        // Link-time optimisation leaves the function in another unit.
        AttributeValue::DebugInfoRef(offset) => {
            let mut headers = unit.dwarf.units();
            let (offset, header) = std::iter::from_fn(|| headers.next().ok()?)
                .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
            declared_line(unit.dwarf.unit(header).ok()?.unit_ref(unit.dwarf), offset, references)
        }
        _ => None,
    }
}
