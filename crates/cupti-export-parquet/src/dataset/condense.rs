//! Merges files into temporary ones, in as many passes as it takes for the files that overlap in
//! time to be few enough to read at once.

use std::collections::BTreeMap;
use std::path::Path;

use cupti_records::Needs;

use super::merge::{Merge, Run};
use crate::Error;
use crate::file::{Encoder, FileWriter, Footer, GROUP_ROWS};
use crate::schema::Table;

/// The most files that are read at once. Each takes up to 3 MiB.
const MAX_OPEN: usize = 128;

/// If more than [`MAX_OPEN`] of `runs` overlap at some time, the table that has the most runs at
/// the first such time.
pub(super) fn most_overlapping_table(runs: &[Run]) -> Option<Table> {
    let mut edges = Vec::new();
    for run in runs {
        edges
            .extend([(run.first_start_ns, false, run.table), (run.last_start_ns, true, run.table)]);
    }
    edges.sort_unstable();
    let (mut open, mut total) = (BTreeMap::<Table, usize>::new(), 0);
    for (_, closes, table) in edges {
        let count = open.entry(table).or_default();
        (*count, total) = if closes { (*count - 1, total - 1) } else { (*count + 1, total + 1) };
        if total > MAX_OPEN {
            return open.into_iter().max_by_key(|(_, count)| *count).map(|(table, _)| table);
        }
    }
    None
}

/// Replaces the runs of `table` with fewer and longer ones in `scratch`.
pub(super) fn condense(
    runs: &mut Vec<Run>,
    table: Table,
    needs: &Needs,
    scratch: &Path,
) -> Result<(), Error> {
    let mut table_runs: Vec<_> = runs.extract_if(.., |run| run.table == table).collect();
    table_runs.sort_by_key(|run| run.first_start_ns);
    let mut encoder = Encoder::default();
    for group in table_runs.chunks(MAX_OPEN) {
        let path = scratch.join(cupti_records::ProcessId::random().to_string());
        let mut file = FileWriter::create(table, path)?;
        let mut merge = Merge::new(group.to_vec(), Vec::new(), needs.clone());
        loop {
            let mut records = merge.take(GROUP_ROWS)?;
            if records.is_empty() {
                break;
            }
            file.write(&mut records, &mut encoder)?;
        }
        let run = Run::new(table, &Footer::open(&file.finish()?.path)?);
        runs.extend(run.and_then(|run| run.narrowed(needs)));
    }
    Ok(())
}
