//! One view or one table as a Parquet file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use cupti_analysis::units::count;
use cupti_analysis::{Input, Query, QueryError, View};
use cupti_export_parquet::columns::ColumnsWriter;

use super::{Export, Say, is_folder};
use crate::render::printable;
use crate::tables::{TableReader, columns_of};
use crate::{Filters, Misuse};

pub(super) fn view(
    export: &Export,
    view: View,
    filters: &Filters,
    trace: impl Input,
    say: Say<'_>,
) -> anyhow::Result<String> {
    let output = checked(export)?;
    let report = filters.narrow(Query::new(&[view]))?.run(trace)?;
    let columns = columns_of(&report.table(view));
    write_to(output, |out| {
        let mut file = ColumnsWriter::new(out, view.name(), &columns)?;
        file.write(&columns)?;
        Ok(file.finish().map(drop)?)
    })?;
    report.warnings().iter().chain(&report.all_notes()).for_each(|note| say(&printable(note)));
    Ok(format!("rows: {}", count(columns[0].rows() as u64)))
}

pub(super) fn table(
    export: &Export,
    name: &str,
    filters: &Filters,
    mut trace: impl Input,
    say: Say<'_>,
) -> anyhow::Result<String> {
    let (output, mut reader, mut rows) = (checked(export)?, TableReader::new(name)?, 0);
    write_to(output, |out| {
        let mut file = ColumnsWriter::new(out, name, &reader.take())?;
        let remarks = reader.read(filters, &mut trace, |reader| {
            let columns = reader.take();
            rows += columns[0].rows() as u64;
            Ok(file.write(&columns)?)
        })?;
        file.finish()?;
        remarks.warnings.iter().chain(&remarks.notes).for_each(|note| say(&printable(note)));
        Ok(())
    })?;
    Ok(format!("rows: {}", count(rows)))
}

fn checked(export: &Export) -> anyhow::Result<Option<&Path>> {
    let output = export.output.as_deref();
    let gzip = export.gzip || output.and_then(Path::extension).is_some_and(|it| it == "gz");
    ensure!(!gzip, Misuse::new("Parquet is compressed already: leave out --gzip and .gz"));
    ensure!(
        !output.is_some_and(is_folder),
        Misuse::new("a view or a table is one file, not a folder")
    );
    Ok(output)
}

/// Calls `write` with the output. A regular file is written under a temporary name, and renamed
/// only if `write` succeeds.
fn write_to(
    output: Option<&Path>,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let buffered = |out: &mut (dyn Write + Send)| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| Ok(out.flush()?))
    };
    let Some(path) = output else { return buffered(&mut io::stdout()) };
    let written = || {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return buffered(&mut File::create(path)?);
        }
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        folder.metadata()?;
        let usual = Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
        buffered(draft.as_file_mut())?;
        Ok(draft.persist(path).map(drop).map_err(io::Error::from)?)
    };
    match written() {
        Err(error) if error.is::<QueryError>() || error.is::<Misuse>() => Err(error),
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}
