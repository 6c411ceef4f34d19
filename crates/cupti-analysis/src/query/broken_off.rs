//! Rejects a trace that was cut off before its first event. It would otherwise look like the trace
//! of a program that never used the GPU.

use cupti_records::{LossCause, Record, Source, StreamError, Watched};

use super::BrokenOff;

/// Wraps `source` so that it fails at its end if it had no event and a loss record says that events
/// are missing. `name` is the trace's name for the error. If it is `None`, nothing is checked.
pub(super) fn checked<S: Source>(source: S, mut name: Option<String>) -> Watched<S> {
    let mut error = None;
    Watched::new(source, move |batch, _| {
        let Some(trace) = &name else { return Ok(()) };
        let Some(batch) = batch else {
            return error.take().map_or(Ok(()), |error: BrokenOff| Err(StreamError::new(error)));
        };
        for record in &batch.records {
            match record {
                Record::Loss(loss) if error.is_none() => {
                    let (cause, detail) = (loss.cause, loss.detail.clone());
                    error = matches!(cause, LossCause::MissingEnd | LossCause::MissingFile)
                        .then(|| BrokenOff { trace: trace.clone(), cause, detail });
                }
                Record::Loss(_) | Record::ProcessEnd(_) => {}
                Record::HealthSample(_) | Record::GpuError(_) => {}
                _ if record.span().is_some() => {
                    name = None;
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    })
}
