//! The tables that bindgen cannot make, read from the headers' text.

use std::collections::BTreeMap;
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

/// Every struct among `types` with its fields, and every enum with its values, for the layout test.
pub fn layouts(types: &str) -> Result<String> {
    let field = Regex::new(r"pub (\w+):\s*(\w*)")?;
    let records: BTreeMap<_, Vec<_>> = Regex::new(r"pub (?:struct|union) (\w+) \{([^}]*)\}")?
        .captures_iter(types)
        .map(|found| found.extract())
        .map(|(_, [name, body])| {
            (name, field.captures_iter(body).map(|it| it.extract().1).collect())
        })
        .collect();

    let mut table = String::from("structs! {\n");
    let is_cuptis = |name: &str| name.starts_with("CUpti_") || name.ends_with("_params");
    for name in records.keys().filter(|name| is_cuptis(name) && !name.contains("__bindgen")) {
        let paths = field_paths(&records, name);
        if !paths.is_empty() {
            writeln!(table, "    {name}: {};", paths.join(", "))?;
        }
    }
    table += "}\n\nconstants! {\n";
    for found in Regex::new(r"pub const (CUPTI_\w+):\s*(CUpti\w+) =")?.captures_iter(types) {
        let (_, [constant, name]) = found.extract();
        // These count an enum's values, and so grow with it.
        if !["_SIZE", "_COUNT", "_FORCE_INT"].iter().any(|end| constant.ends_with(end)) {
            writeln!(table, "    {name}::{constant};")?;
        }
    }
    Ok(table + "}\n")
}

/// The fields of a struct or union, with those of its unnamed member types as `outer.inner`.
fn field_paths(records: &BTreeMap<&str, Vec<[&str; 2]>>, name: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for [field, kind] in &records[name] {
        if kind.contains("__bindgen_ty") {
            paths.extend(field_paths(records, kind).iter().map(|inner| format!("{field}.{inner}")));
        } else if !field.starts_with('_') {
            paths.push(field.to_string());
        }
    }
    paths
}
