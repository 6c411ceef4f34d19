//! Refuses a trace that broke off before its first event, which would look like an idle program's.

use std::path::{Path, PathBuf};

use cupti_records::{Batch, Loss, LossCause, Needs, Record, Source, StreamError};
use cuscope::trace::Trace;

/// Opens a trace that fails at its end if it had no event, and a loss says that there were more.
pub fn open(path: &Path) -> anyhow::Result<impl Source + Send + use<>> {
    let trace = cuscope::trace::open(path)?;
    Ok(Checked { trace, path: path.into(), has_events: false, cause: None })
}

struct Checked {
    trace: Trace,
    path: PathBuf,
    has_events: bool,
    cause: Option<Loss>,
}

impl Source for Checked {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = self.trace.next_batch()?;
        if self.has_events {
            return Ok(batch);
        }
        for record in batch.iter().flat_map(|batch| &batch.records) {
            match record {
                Record::Loss(loss) => {
                    if matches!(loss.cause, LossCause::MissingEnd | LossCause::MissingFile) {
                        self.cause.get_or_insert_with(|| loss.clone());
                    }
                }
                Record::ProcessEnd(_) => {}
                _ => self.has_events |= record.span().is_some(),
            }
        }
        let Some(loss) = self.cause.as_ref().filter(|_| batch.is_none()) else { return Ok(batch) };
        let what = match loss.cause {
            LossCause::MissingEnd => "its end is missing",
            _ => "files of it are missing",
        };
        let detail = loss.detail.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        let path = self.path.display();
        Err(StreamError::new(format!("{path} has nothing to show, and {what}{detail}")))
    }

    fn is_ordered(&self) -> bool {
        self.trace.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.trace.narrow(needs);
    }

    fn progress(&self) -> Option<f64> {
        self.trace.progress()
    }
}
