//! Opens a recording whose spool could not be collected, and marks it as incomplete.

use std::io::{self, ErrorKind};
use std::path::Path;

use cupti_export_parquet::{Dataset, FooterCache};
use cupti_records::{
    Batch, Kinds, Loss, LossCause, Needs, ProcessId, Record, Source, Span, StreamError, now_ns,
};

use super::{Trace, Warnings};

/// Puts what is spooled into the dataset.
#[cfg(feature = "record")]
pub(super) fn settle(trace: &Path) -> anyhow::Result<()> {
    Ok(crate::recording::settle(trace)?)
}

/// Fails if anything is spooled.
#[cfg(not(feature = "record"))]
pub(super) fn settle(trace: &Path) -> anyhow::Result<()> {
    for spool in trace.join(".spool").read_dir().into_iter().flatten() {
        let spool = cupti_spool::Spool::at(spool?.path());
        let is_empty = !spool.path().is_dir() || spool.processes()?.is_empty();
        anyhow::ensure!(is_empty, "this build of cuscope lacks the feature `record`");
    }
    Ok(())
}

/// Opens the part that is already in Parquet, and adds a loss record for the rest.
pub(super) fn open(
    trace: &Path,
    problem: anyhow::Error,
    warnings: &Warnings,
    footers: &FooterCache,
) -> anyhow::Result<Trace> {
    if !has_gpu_work(trace, footers) {
        let mut kinds =
            problem.chain().filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
        let is_denied = kinds
            .any(|it| matches!(it, ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem));
        let needs = ", which takes its owner's rights and a writable folder to collect";
        let needs = if is_denied { needs } else { "" };
        return Err(
            problem.context(format!("the records of {trace:?} are still in its spool{needs}"))
        );
    }
    if warnings.is_first_time() {
        warnings.give("", &format!("the newest records are left out: {problem:#}"));
    }
    let detail = Some(format!("the rest is still in the spool: {problem:#}"));
    Ok(Box::new(Incomplete { dataset: Dataset::open(trace)?.with_footers(footers), detail }))
}

fn has_gpu_work(trace: &Path, footers: &FooterCache) -> bool {
    let Ok(dataset) = Dataset::open(trace) else { return false };
    let mut dataset = dataset.with_footers(footers);
    dataset.narrow(&Needs::only(Kinds::GPU_WORK));
    std::iter::from_fn(|| dataset.next_batch().ok()?)
        .any(|batch| batch.records.iter().any(|record| record.work().is_some()))
}

struct Incomplete {
    dataset: Dataset,
    /// The text of the loss record, until that record has been yielded.
    detail: Option<String>,
}

impl Source for Incomplete {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let Some(mut batch) = self.dataset.next_batch()? else {
            let loss = |detail| Batch::new(vec![missing_end(None, detail)]);
            return Ok(self.detail.take().map(loss));
        };
        // It comes as early as the order allows, since a reader may stop before the end.
        if let Some(last) = batch.records.last().filter(|record| record.span().is_some())
            && let Some(detail) = self.detail.take()
        {
            batch.records.push(missing_end(Some(last), detail));
        }
        Ok(Some(batch))
    }

    fn is_ordered(&self) -> bool {
        self.dataset.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.dataset.narrow(needs);
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        self.dataset.event_span()
    }

    fn progress(&self) -> Option<f64> {
        self.dataset.progress()
    }
}

/// The loss record. It belongs to no process, and takes the time of the record before it.
fn missing_end(after: Option<&Record>, detail: String) -> Record {
    let time_ns = after.and_then(Record::span).map_or_else(now_ns, |span| span.start_ns());
    Loss::new(ProcessId(0), time_ns, LossCause::MissingEnd, 0).with_detail(detail).into()
}
