//! The tables that bindgen cannot make, read from the headers' text.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use regex::Regex;

use crate::allowed;

/// The callback id, name and kind of each driver call worth tracing, in order of id.
pub fn driver_calls(include: &Path) -> Result<String> {
    let header = fs::read_to_string(include.join("cupti_driver_cbid.h"))?;
    let kinds = allowed::DRIVER_CALLS
        .iter()
        .map(|(kind, names)| Ok((kind, Regex::new(&format!(r"^({names})(_v\d)?(_pt(sz|ds))?$"))?)))
        .collect::<Result<Vec<_>>>()?;

    let mut table = String::from("&[\n");
    for found in Regex::new(r"CUPTI_DRIVER_TRACE_CBID_(\w+)\s*=\s*(\d+)")?.captures_iter(&header) {
        let (_, [name, id]) = found.extract();
        if let Some((kind, _)) = kinds.iter().find(|(_, names)| names.is_match(name)) {
            writeln!(
                table,
                "    DriverCall {{ id: {id}, name: {name:?}, kind: CallKind::{kind} }},"
            )?;
        }
    }
    Ok(table + "]\n")
}

/// Each struct among `types` that begins with its own size, and the field up to which that size is
/// counted. The headers say this in `offsetof` macros, which bindgen skips.
pub fn sized_structs(include: &Path, types: &str) -> Result<String> {
    let size_macro = Regex::new(r"CUPTI_\w+_STRUCT_SIZE\(\s*(CUpti_\w+)\s*,\s*(\w+)\s*\)")?;
    let mut table = String::from("sized_structs! {\n");
    for header in ["cupti_callbacks.h"].iter().chain(allowed::HEADERS) {
        for found in size_macro.captures_iter(&fs::read_to_string(include.join(header))?) {
            let (_, [name, last]) = found.extract();
            let first = Regex::new(&format!(r"pub struct {name} \{{\s*pub (structSize|size):"))?;
            if let Some(first) = first.captures(types) {
                writeln!(table, "    {name}: {} ..= {last};", &first[1])?;
            }
        }
    }
    Ok(table + "}\n")
}
