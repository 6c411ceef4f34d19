//! Writes where the threads of killed or still running processes were last seen.

use std::collections::HashMap;
use std::io::{self, Write};

use cupti_analysis::units::counted;
use cupti_analysis::{Report, UnfinishedRow};

use super::text::{self, paragraph};
use super::{Style, place};

const MAX_PLACES: usize = 5;
const MAX_PROCESSES: usize = 8;

/// Threads at the same source location share a paragraph, as the ranks of a hung job often do.
pub(super) fn write(
    report: &Report,
    threads: &[UnfinishedRow],
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut places: Vec<(String, Vec<&UnfinishedRow>)> = Vec::new();
    let mut indices = HashMap::new();
    for row in threads {
        let own = place(report, &row.file, row.line, &row.function);
        let innermost = place(report, &row.innermost_file, row.innermost_line, &row.name);
        let text = match (own, innermost) {
            (Some(own), Some(innermost)) if own != innermost => {
                format!("{own}, inside {innermost}")
            }
            (own, innermost) => own.or(innermost).unwrap_or_else(|| "an unknown place".into()),
        };
        let index = *indices.entry(text).or_insert_with_key(|text| {
            places.push((text.clone(), Vec::new()));
            places.len() - 1
        });
        places[index].1.push(row);
    }
    if places.len() > MAX_PLACES {
        // Show the user's code first and, within it, the locations with the fewest rows. Those are
        // the processes that differ from the rest.
        places.sort_by_key(|(_, rows)| (rows[0].file.is_none(), rows.len()));
    }
    if !places.is_empty() {
        writeln!(out, "\nLast seen, in processes that were killed or still run")?;
    }
    for (text, rows) in places.iter().take(MAX_PLACES) {
        let process = |row: &&UnfinishedRow| match (row.rank, row.pid) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, pid) => pid.map_or("a process".into(), |pid| format!("pid {pid}")),
        };
        let mut processes = Vec::from_iter(rows.iter().map(process));
        processes.dedup();
        let more = processes.len().saturating_sub(MAX_PROCESSES);
        processes.truncate(MAX_PROCESSES);
        processes.extend((more > 0).then(|| format!("{more} more")));
        let threads = counted(rows.iter().map(|row| row.count).sum(), "thread", "threads");
        paragraph(
            "   At ",
            &format!("{text} ({threads} of {})", processes.join(", ")),
            style,
            out,
        )?;
        text::source(rows[0].source.as_deref(), style, out)?;
    }
    if places.len() > MAX_PLACES {
        writeln!(out, "… --view unfinished has more threads")?;
    }
    Ok(())
}
