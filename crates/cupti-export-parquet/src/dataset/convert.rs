//! Turns other programs' files, whose rows are in any order, into sorted temporary files of ours.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cupti_records::{LossCause, Needs, Process, ProcessId, Record};

use super::merge::Run;
use super::survey::Survey;
use crate::Error;
use crate::file::{Encoder, FileWriter, Footer, ForeignReader, GROUP_ROWS};
use crate::schema::{Table, order};

/// Replaces the foreign files of `survey` with runs in `scratch`.
pub(super) fn convert(survey: &mut Survey, needs: &Needs, scratch: &Path) -> Result<(), Error> {
    let foreign = std::mem::take(&mut survey.foreign);
    let mut tables =
        foreign.iter().map(|(table, _)| *table).chain(survey.runs.iter().map(|it| it.table));
    // Most tables repeat each row's host, rank and pid, which tell the GPUs of a job apart.
    let mut processes = tables.all(|table| table != Table::PROCESSES).then(BTreeMap::new);
    let (mut rejected, mut doubts) = (BTreeMap::<_, u64>::new(), BTreeSet::new());
    let (mut encoder, end_ns) = (Encoder::default(), survey.end_ns());

    for files in foreign.chunk_by(|a, b| a.0 == b.0) {
        let (table, mut records) = (files[0].0, Vec::new());
        let mut write = |records: &mut Vec<Record>| {
            records.sort_by_cached_key(order);
            let mut file =
                FileWriter::create(table, scratch.join(ProcessId::random().to_string()))?;
            file.write(records, &mut encoder)?;
            records.clear();
            survey.runs.extend(Run::new(table, &Footer::open(&file.finish()?.path)?));
            Ok::<_, Error>(())
        };
        for (_, path) in files {
            let mut reader = ForeignReader::open(table, path, needs)?;
            while reader.read(&mut records, processes.as_mut())? {
                if records.len() >= GROUP_ROWS {
                    write(&mut records)?;
                }
            }
            doubts.extend(reader.doubts().map(|doubt| format!("{}/ {doubt}", table.name())));
            for (column, count) in reader.rejected {
                *rejected.entry((table, column)).or_default() += count;
            }
        }
        write(&mut records)?;
    }

    // The survey's own losses belong at the end of the trace, which may only now be known.
    let new_end_ns = survey.end_ns();
    for record in &mut survey.records {
        if let Record::Loss(loss) = record
            && loss.process == ProcessId(0)
            && (loss.time_ns == end_ns || loss.time_ns > new_end_ns)
        {
            loss.time_ns = new_end_ns;
        }
    }
    for ((table, column), count) in rejected {
        let detail = format!("rows of {}/ with an impossible `{column}`", table.name());
        survey.add_loss(LossCause::Undecodable, count, detail);
    }
    doubts.into_iter().for_each(|doubt| survey.add_loss(LossCause::Unverified, 0, doubt));
    let processes = processes.into_iter().flat_map(BTreeMap::<_, Process>::into_values);
    survey.records.extend(processes.map(Record::from));
    Ok(())
}
