//! Plans a read: which files to merge, and which losses to report for those that are missing.

use std::path::PathBuf;

use cupti_records::{Loss, LossCause, Needs, ProcessId, Record, now_ns};

use super::footers::FooterCache;
use super::inventory::Inventory;
use super::merge::Run;
use super::missing::{self, Missing};
use super::snapshot::Snapshot;
use crate::Error;
use crate::layout::Layout;
use crate::schema::Table;

#[derive(Debug, Default)]
pub(super) struct ReadPlan {
    /// cuscope's own files in the tables that are needed, before any time window is applied.
    pub runs: Vec<Run>,
    /// The files of other programs that are needed.
    pub foreign: Vec<(Table, PathBuf)>,
    /// The records that are in no file.
    pub records: Vec<Record>,
    /// The earliest time that any unfinished writer had reached at its last commit.
    pub live_until_ns: Option<i64>,
}

impl ReadPlan {
    /// Plans a read of a dataset. `since` gives the format version that introduced each table.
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
            let mut missing = missing::find(&inventory, since)?;
            // A writer that commits during the listing renames and removes files, which then seem
            // to be missing. Discard those findings and try again.
            let found = missing.len();
            if missing.iter().any(|it| it.writer.is_some()) {
                let now = Snapshot::list(layout)?;
                if now != snapshot {
                    missing.retain(|it| {
                        it.writer.as_ref().is_none_or(|writer| snapshot.agrees(&now, writer))
                    });
                }
            }
            if (missing.len() == found && !inventory.has_commit_after_listing()) || tries == TRIES {
                return Self::of(layout, snapshot, inventory, missing, needs);
            }
            tries += 1;
        }
    }

    fn of(
        layout: &Layout,
        mut snapshot: Snapshot,
        inventory: Inventory,
        missing: Vec<Missing>,
        needs: &Needs,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        let has_files = !inventory.items.is_empty();
        for item in inventory.items {
            plan.runs.extend(item.run.filter(|_| item.table.is_needed(needs)));
            if item.version.is_none() && item.rows > 0 && item.table.is_needed(needs) {
                plan.foreign.push((item.table, item.path));
            }
        }
        for writer in &inventory.unfinished {
            let Some(mut checkpoint) = snapshot.checkpoints.remove(writer) else { continue };
            plan.records.extend(checkpoint.expired());
            let until_ns = checkpoint.state.latest_ns;
            plan.live_until_ns = Some(plan.live_until_ns.map_or(until_ns, |it| it.min(until_ns)));
            // A resumable writer's remaining records are still to come, so its end is not missing.
            // Before its first commit the loss is reported anyway, so that the dataset is not taken
            // for an empty trace.
            if !checkpoint.state.resumable || !has_files {
                checkpoint.descriptions = checkpoint.current(layout, Table::PROCESSES)?;
                plan.records.push(checkpoint.missing_end());
            }
            plan.records.append(&mut checkpoint.open_ranges);
        }
        if !has_files && inventory.unfinished.is_empty() {
            let detail = "the dataset has no files: it was not written or copied to the end";
            plan.add_loss(LossCause::MissingEnd, 0, detail.into());
        }
        let end_ns = plan.end_ns();
        plan.records.extend(missing.into_iter().map(|it| {
            Loss::new(ProcessId(0), end_ns, it.cause, it.rows).with_detail(it.detail).into()
        }));
        Ok(plan)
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

    /// The details of the losses that the plan adds.
    fn losses(folder: &Path, since: fn(Table) -> u32) -> Vec<String> {
        let (layout, footers) = (Layout { root: folder.into() }, FooterCache::default());
        let plan = ReadPlan::take(&layout, &footers, &Needs::ALL, since).unwrap();
        let detail = |record| match record {
            Record::Loss(loss) => loss.detail.unwrap().to_string(),
            other => panic!("{other:?}"),
        };
        plan.records.into_iter().map(detail).collect()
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
