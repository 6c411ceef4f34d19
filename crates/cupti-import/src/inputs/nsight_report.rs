//! Runs `nsys export` to convert a report of Nsight Systems, whose format is not public.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};

use super::cache::Unpacked;
use super::{Content, Format, Input};
use crate::Error;
use crate::scratch::Section;

/// Gives the SQLite export of `report`. Nothing is written beside the report.
pub fn export(report: &Input, content: Content) -> Result<Unpacked, Error> {
    let path = &report.path;
    let mut copy = None;
    // `nsys` needs the right extension, and would parse a path with a leading dash as an option.
    let source = match content.is_on_disk && path.extension() == Some("nsys-rep".as_ref()) {
        true => std::path::absolute(path).map_err(Error::reading(path))?,
        false => copy.insert(content.save(path, ".nsys-rep")?).to_path_buf(),
    };
    let folder = tempfile::tempdir().map_err(Error::Scratch)?;
    let database = folder.path().join("export.sqlite");
    let mut nsys = Command::new("nsys");
    nsys.args(["export", "--type", "sqlite", "--output"]).arg(&database).arg(source);
    let output = nsys.stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::other_format(
            path,
            "it is an Nsight report, and `nsys` is not on the PATH; add it, or run \
             `nsys export --type sqlite` where Nsight Systems is installed",
        ),
        _ => Error::reading(path)(io::Error::other(format!("cannot run `nsys`: {error}"))),
    })?;
    match File::open(&database).and_then(Section::whole) {
        Ok(section) if output.status.success() && is_database(section.clone()) => {
            Ok(Unpacked { inputs: vec![report.replaced_by(section)], notes: Vec::new() })
        }
        _ => {
            let said =
                if output.stderr.trim_ascii().is_empty() { output.stdout } else { output.stderr };
            let said = String::from_utf8_lossy(&said);
            let lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
            let mut last = Vec::from_iter(lines.rev().take(3));
            last.reverse();
            let cause = format!("`nsys export` failed ({}): {}", output.status, last.join(" "));
            Err(Error::reading(path)(io::Error::other(cause)))
        }
    }
}

fn is_database(mut file: Section) -> bool {
    let mut head = [0; 16];
    file.read_exact(&mut head).is_ok() && Format::of(&head) == Format::Database
}
