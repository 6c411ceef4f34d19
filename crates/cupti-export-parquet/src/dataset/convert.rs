//! Rewrites other programs' files, whose rows may be in any order, as sorted temporary files in
//! cuscope's format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cupti_records::{LossCause, Needs, Process, ProcessId, Record};

use super::merge::Run;
use super::plan::ReadPlan;
use crate::Error;
use crate::file::{Encoder, FileWriter, Footer, ForeignReader, GROUP_ROWS};
use crate::schema::{Table, order};

/// Replaces the foreign files of `plan` with runs in `scratch`.
pub(super) fn convert(plan: &mut ReadPlan, needs: &Needs, scratch: &Path) -> Result<(), Error> {
    let foreign = std::mem::take(&mut plan.foreign);
    let mut tables =
        foreign.iter().map(|(table, _)| *table).chain(plan.runs.iter().map(|it| it.table));
    // Without a `processes` table, the processes are rebuilt from the host, rank and pid that most
    // tables repeat in each row.
    let mut processes = tables.all(|table| table != Table::PROCESSES).then(BTreeMap::new);
    let (mut rejected, mut caveats) = (BTreeMap::<_, u64>::new(), BTreeSet::new());
    let (mut encoder, end_ns) = (Encoder::default(), plan.end_ns());

    for files in foreign.chunk_by(|a, b| a.0 == b.0) {
        let (table, mut records) = (files[0].0, Vec::new());
        let mut write = |records: &mut Vec<Record>| {
            records.sort_by_cached_key(order);
            let mut file =
                FileWriter::create(table, scratch.join(ProcessId::random().to_string()))?;
            file.write(records, &mut encoder)?;
            records.clear();
            plan.runs.extend(Run::new(table, &Footer::open(&file.finish()?.path)?));
            Ok::<_, Error>(())
        };
        for (_, path) in files {
            let mut reader = ForeignReader::open(table, path, needs)?;
            while reader.read(&mut records, processes.as_mut())? {
                if records.len() >= GROUP_ROWS {
                    write(&mut records)?;
                }
            }
            caveats.extend(reader.caveats().map(|caveat| format!("{}/ {caveat}", table.name())));
            for (column, count) in reader.rejected {
                *rejected.entry((table, column)).or_default() += count;
            }
        }
        write(&mut records)?;
    }

    // The losses that the plan added belong at the end of the trace, and the converted files may
    // have moved that end.
    let new_end_ns = plan.end_ns();
    for record in &mut plan.records {
        if let Record::Loss(loss) = record
            && loss.process == ProcessId(0)
            && (loss.time_ns == end_ns || loss.time_ns > new_end_ns)
        {
            loss.time_ns = new_end_ns;
        }
    }
    for ((table, column), count) in rejected {
        let detail = format!("rows of {}/ with an impossible `{column}`", table.name());
        plan.add_loss(LossCause::Undecodable, count, detail);
    }
    caveats.into_iter().for_each(|caveat| plan.add_loss(LossCause::Unverified, 0, caveat));
    let processes = processes.into_iter().flat_map(BTreeMap::<_, Process>::into_values);
    plan.records.extend(processes.map(Record::from));
    Ok(())
}
