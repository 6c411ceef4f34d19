//! Copies one process's records for a span of time out of a recording that is still running.

use std::path::Path;

use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{
    Batch, Ending, Needs, ProcessEnd, ProcessId, Record, Sink, Source, Span, StreamError,
};

use super::{RecordError, control};

/// Makes a dataset in `folder` of the events that `process` began during `time`, in the live
/// recording `trace`.
///
/// If it is `shared`, the folder may hold other recordings. `watch` may wrap the source, for example
/// to show progress. Work that has not finished is left out.
pub fn copy_part<S: Source>(
    trace: &Path,
    (process, time): (ProcessId, Span),
    (folder, shared): (&Path, bool),
    watch: impl FnOnce(Dataset) -> S,
) -> Result<(), RecordError> {
    match control::flush(trace) {
        // A job with no recorder is not live until it has started CUDA, and has no dataset either.
        Err(RecordError::NotLive(_)) => {}
        flushed => flushed?,
    }
    let mut needs = Needs::ALL;
    (needs.window, needs.launched_work) = (Some(time), true);
    let dataset = Dataset::exists(trace).then(|| Dataset::open(trace)).transpose();
    let mut source = dataset.map_err(RecordError::dataset)?.map(watch);
    source.iter_mut().for_each(|source| source.narrow(&needs));
    let writer = format!("part-{:x}-{}", process.0, time.start_ns());
    let sink = ParquetSink::builder(folder).shared(shared);
    let sink = sink.restartable(writer, "the copy did not finish").create();
    let mut copy = |mut sink: ParquetSink| -> Result<(), StreamError> {
        let mut end_ns = time.end_ns();
        while let Some(source) = &mut source
            && let Some(Batch { mut records, .. }) = source.next_batch()?
        {
            records.retain_mut(|record| record.process() == process && fit(record, time));
            let ends = records.iter().filter_map(|record| Some(record.work()?.span.end_ns()));
            end_ns = ends.fold(end_ns, i64::max);
            sink.write(&Batch::new(records))?;
        }
        sink.write(&Batch::new(vec![ProcessEnd::new(process, end_ns, Ending::Stopped).into()]))?;
        sink.finish()
    };
    copy(sink.map_err(RecordError::dataset)?).map_err(RecordError::Dataset)
}

/// Returns whether `record` belongs to `time`, and clips a host sample to `time`.
fn fit(record: &mut Record, time: Span) -> bool {
    let Some(span) = record.span() else { return true };
    let is_within = |time_ns| (time.start_ns()..=time.end_ns()).contains(&time_ns);
    match record {
        // A loss is noted some time after it happens.
        Record::Loss(loss) => loss.time_ns >= time.start_ns() || loss.count == 0,
        Record::HostSample(sample) => {
            let (start_ns, end_ns) =
                (span.start_ns().max(time.start_ns()), span.end_ns().min(time.end_ns()));
            sample.span = Span::between(start_ns, end_ns);
            start_ns < end_ns
        }
        Record::ProcessEnd(_) => false,
        _ => is_within(
            record.origin().and_then(|it| it.launch).map_or(span.start_ns(), |it| it.time_ns),
        ),
    }
}
