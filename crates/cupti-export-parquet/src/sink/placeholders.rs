//! Writes placeholder files with no rows, so that a query's glob finds a file even in an empty
//! table.

use std::thread;

use crate::Error;
use crate::file::FileWriter;
use crate::layout::{self, FileId, Layout};
use crate::schema::Table;

/// How many files are written and synced in parallel. Each takes a file descriptor.
const AT_ONCE: usize = 8;

/// Writes a placeholder in each of `tables`. They are written in parallel, because most tables of
/// most traces are empty.
pub(super) fn write_all(
    layout: &Layout,
    tables: impl Iterator<Item = Table>,
    writer: &str,
) -> Result<(), Error> {
    let write = |table| {
        let file = FileWriter::stage(layout, table, &FileId::alone(writer))?;
        layout::rename(&file.finish()?.path, &layout.whole(table, writer))
    };
    let side_by_side = |tables: &[Table]| {
        thread::scope(|scope| {
            let spawn =
                |&table| (table, thread::Builder::new().spawn_scoped(scope, move || write(table)));
            let threads = Vec::from_iter(tables.iter().map(spawn));
            threads.into_iter().try_for_each(|(table, thread)| match thread {
                Ok(it) => it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => write(table),
            })
        })
    };
    Vec::from_iter(tables).chunks(AT_ONCE).try_for_each(side_by_side)
}
