//! A Python wheel whose only content is a program.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{Item, VERSION};

/// Writes a wheel that installs `program` beside `python`.
pub fn write(
    path: &Path,
    tag: &str,
    program: &Item,
    readme: &Item,
    licences: &[Item],
) -> Result<()> {
    let info = format!("cuscope-{VERSION}.dist-info");
    let licence_files: String =
        licences.iter().map(|it| format!("License-File: {}\n", it.name)).collect();
    let metadata = format!(
        "Metadata-Version: 2.4\n\
         Name: cuscope\n\
         Version: {VERSION}\n\
         Summary: Record what a CUDA program does on the GPU, and analyse the trace\n\
         License-Expression: {}\n\
         {licence_files}\
         Description-Content-Type: text/markdown\n\
         \n\
         {}",
        env!("CARGO_PKG_LICENSE"),
        str::from_utf8(&readme.bytes)?,
    );
    let wheel =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");

    let mut files = vec![
        (format!("cuscope-{VERSION}.data/scripts/{}", program.name), &*program.bytes, program.mode),
        (format!("{info}/METADATA"), metadata.as_bytes(), 0o644),
        (format!("{info}/WHEEL"), wheel.as_bytes(), 0o644),
    ];
    files.extend(
        licences.iter().map(|it| (format!("{info}/licenses/{}", it.name), &*it.bytes, it.mode)),
    );
    let listing = files.iter().map(|(name, bytes, _)| {
        let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
        format!("{name},sha256={hash},{}\n", bytes.len())
    });
    let record: String = listing.chain([format!("{info}/RECORD,,\n")]).collect();
    files.push((format!("{info}/RECORD"), record.as_bytes(), 0o644));

    let mut archive = ZipWriter::new(File::create(path)?);
    for (name, bytes, mode) in files {
        archive.start_file(name, SimpleFileOptions::default().unix_permissions(mode))?;
        archive.write_all(bytes)?;
    }
    archive.finish()?;
    Ok(())
}
