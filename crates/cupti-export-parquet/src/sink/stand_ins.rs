//! Files with no rows, which let a query's glob find something in an empty table.

use std::thread;

use crate::Error;
use crate::file::FileWriter;
use crate::layout::{self, FileId, Layout};
use crate::schema::Table;

/// How many files wait for the disk side by side, each with a descriptor.
const AT_ONCE: usize = 8;

/// Gives each of `tables` a stand-in. Most tables of most traces are empty.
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
