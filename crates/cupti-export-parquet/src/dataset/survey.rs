//! Decides which files of a dataset to read, and what to say about the rest.

use std::path::PathBuf;

use cupti_records::{Loss, LossCause, Needs, ProcessId, Record, now_ns};

use super::footers::FooterCache;
use super::gaps::{self, Gap};
use super::inventory::Inventory;
use super::merge::Run;
use super::snapshot::Snapshot;
use crate::Error;
use crate::layout::Layout;
use crate::schema::Table;

#[derive(Debug, Default)]
pub(super) struct Survey {
    /// The files of ours in the tables that are needed, at all times.
    pub runs: Vec<Run>,
    /// The files of other programs that are needed.
    pub foreign: Vec<(Table, PathBuf)>,
    /// The records that are in no file.
    pub records: Vec<Record>,
    /// How far all the writers that have not finished had got at their last commits.
    pub live_until_ns: Option<i64>,
}

impl Survey {
    /// Surveys a dataset whose tables came with the versions that `since` gives.
    pub fn take(
        layout: &Layout,
        footers: &FooterCache,
        needs: &Needs,
        since: fn(Table) -> u32,
    ) -> Result<Self, Error> {
        const TRIES: usize = 3;
        let mut tries = 1;
        loop {
            let snapshot = Snapshot::take(layout)?;
            let inventory = Inventory::take(layout, &snapshot, footers, needs)?;
            let mut gaps = gaps::find(&inventory, since)?;
            // A writer that commits meanwhile renames and removes files, which then seem missing.
            let found = gaps.len();
            if gaps.iter().any(|gap| gap.writer.is_some()) {
                let now = Snapshot::list(layout)?;
                if now != snapshot {
                    gaps.retain(|gap| {
                        gap.writer.as_ref().is_none_or(|it| snapshot.agrees(&now, it))
                    });
                }
            }
            if (gaps.len() == found && !inventory.is_overtaken()) || tries == TRIES {
                return Self::of(layout, snapshot, inventory, gaps, needs);
            }
            tries += 1;
        }
    }

    fn of(
        layout: &Layout,
        mut snapshot: Snapshot,
        inventory: Inventory,
        gaps: Vec<Gap>,
        needs: &Needs,
    ) -> Result<Self, Error> {
        let mut survey = Self::default();
        let has_files = !inventory.items.is_empty();
        for item in inventory.items {
            survey.runs.extend(item.run.filter(|_| item.table.is_needed(needs)));
            if item.version.is_none() && item.rows > 0 && item.table.is_needed(needs) {
                survey.foreign.push((item.table, item.path));
            }
        }
        for writer in &inventory.unfinished {
            let Some(mut checkpoint) = snapshot.checkpoints.remove(writer) else { continue };
            survey.records.extend(checkpoint.expired());
            let until_ns = checkpoint.state.latest_ns;
            survey.live_until_ns =
                Some(survey.live_until_ns.map_or(until_ns, |it| it.min(until_ns)));
            // The rest of a resumable writer's records are still to come. But a dataset must not
            // pass for an empty trace before its first commit.
            if !checkpoint.state.resumable || !has_files {
                checkpoint.descriptions = checkpoint.current(layout, Table::PROCESSES)?;
                survey.records.push(checkpoint.missing_end());
            }
            survey.records.append(&mut checkpoint.open_ranges);
        }
        if !has_files && inventory.unfinished.is_empty() {
            let detail = "the dataset has no files: it was not written or copied to the end";
            survey.add_loss(LossCause::MissingEnd, 0, detail.into());
        }
        let end_ns = survey.end_ns();
        survey.records.extend(gaps.into_iter().map(|gap| {
            Loss::new(ProcessId(0), end_ns, gap.cause, gap.rows).with_detail(gap.detail).into()
        }));
        Ok(survey)
    }

    /// Adds a loss that belongs to no process.
    pub fn add_loss(&mut self, cause: LossCause, count: u64, detail: String) {
        let loss = Loss::new(ProcessId(0), self.end_ns(), cause, count);
        self.records.push(loss.with_detail(detail).into());
    }

    /// The latest start of a record, or failing that the time now.
    pub fn end_ns(&self) -> i64 {
        let starts = self.runs.iter().map(|run| run.last_start_ns);
        starts.filter(|start_ns| *start_ns > 0).max().unwrap_or_else(now_ns)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use cupti_records::{Kind, Sink};

    use super::*;
    use crate::ParquetSink;

    /// The details of the losses that the survey adds.
    fn losses(folder: &Path, since: fn(Table) -> u32) -> Vec<String> {
        let (layout, footers) = (Layout { root: folder.into() }, FooterCache::default());
        let survey = Survey::take(&layout, &footers, &Needs::ALL, since).unwrap();
        let detail = |record| match record {
            Record::Loss(loss) => loss.detail.unwrap().to_string(),
            other => panic!("{other:?}"),
        };
        survey.records.into_iter().map(detail).collect()
    }

    #[test]
    fn a_table_is_expected_only_of_writers_that_know_it() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1");
        let (old, folder) = (Layout { root: fixture }, tempfile::tempdir().unwrap());
        let copy = Layout { root: folder.path().into() };
        for entry in old.entries().unwrap().iter().filter(|it| it.table.kind != Kind::Metric) {
            fs::create_dir_all(copy.table(entry.table)).unwrap();
            fs::copy(old.path(entry), copy.path(entry)).unwrap();
        }
        let metrics_are_new =
            |table: Table| if table.kind == Kind::Metric { 2 } else { table.since() };
        let missing = ["the dataset has no file in metrics/"];
        assert_eq!(losses(folder.path(), Table::since), missing);
        assert_eq!(losses(folder.path(), metrics_are_new), [""; 0]);

        ParquetSink::builder(folder.path()).shared(true).create().unwrap().finish().unwrap();
        assert_eq!(losses(folder.path(), metrics_are_new), [""; 0]);
        fs::remove_dir_all(folder.path().join("metrics")).unwrap();
        assert_eq!(losses(folder.path(), metrics_are_new), missing);
    }
}
