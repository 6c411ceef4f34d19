//! Reads a source on the calling thread while a second thread analyses its records.

use std::sync::mpsc;
use std::{mem, thread};

use cupti_records::{Batch, Excerpt, Record, Source, StreamError};

/// How many records are handed over at a time. Waking a thread costs as much as reading 300.
const BUNDLE_RECORDS: usize = 1 << 14;

/// Calls `work` with all the records of `source`, in order, and with the source's current
/// [`Excerpt`].
///
/// If the last batch is empty, returns its watermark. That is the time up to which a trace that is
/// still being written is complete.
pub(super) fn read_in_parallel(
    mut source: impl Source,
    mut work: impl FnMut(&[Record], Option<Excerpt>) + Send,
) -> Result<Option<i64>, StreamError> {
    let mut watermark_ns = None;
    let mut note =
        |batch: &Batch| watermark_ns = batch.watermark_ns.filter(|_| batch.records.is_empty());
    if thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        while let Some(batch) = source.next_batch()? {
            note(&batch);
            work(&batch.records, source.excerpt());
        }
        return Ok(watermark_ns);
    }
    thread::scope(|scope| {
        let (to_worker, fresh) = mpsc::sync_channel::<(Vec<Record>, _)>(1);
        // Used bundles go back to the reader to be dropped, so that only one core touches the
        // reference counts of names.
        let (to_reader, spent) = mpsc::channel();
        thread::Builder::new().name("analysis".into()).spawn_scoped(scope, move || {
            for (bundle, excerpt) in fresh {
                work(&bundle, excerpt);
                // Sending fails harmlessly once the reader has sent its last bundle.
                let _ = to_reader.send(bundle);
            }
        })?;
        let mut bundle = Vec::new();
        while let Some(mut batch) = source.next_batch()? {
            note(&batch);
            // Copy the records out of the batch. A source is slow to build records in memory that
            // another core has read.
            bundle.append(&mut batch.records);
            if bundle.len() >= BUNDLE_RECORDS {
                if to_worker.send((mem::take(&mut bundle), source.excerpt())).is_err() {
                    break;
                }
                bundle = spent.try_recv().unwrap_or_default();
                bundle.clear();
            }
        }
        // Only a panic ends the worker early, and the scope passes that on.
        let _ = to_worker.send((bundle, source.excerpt()));
        Ok::<_, StreamError>(())
    })?;
    Ok(watermark_ns)
}
