//! Reads a source on one thread while another works on its records.

use std::sync::mpsc;
use std::{mem, thread};

use cupti_records::{Batch, Excerpt, Record, Source, StreamError};

/// How many records are handed over at a time. Waking a thread costs as much as reading 300.
const BUNDLE_RECORDS: usize = 1 << 14;

/// Gives `work` all the records of `source`, in order, with what is known of its excerpt.
///
/// Returns the watermark of a last, empty batch: how far a trace that is still being written has got.
pub(super) fn relay(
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
        // Bundles go back to be emptied, so that one core alone counts the references to names.
        let (to_reader, spent) = mpsc::channel();
        thread::Builder::new().name("analysis".into()).spawn_scoped(scope, move || {
            for (bundle, excerpt) in fresh {
                work(&bundle, excerpt);
                // The reader stops listening at its last bundle.
                let _ = to_reader.send(bundle);
            }
        })?;
        let mut bundle = Vec::new();
        while let Some(mut batch) = source.next_batch()? {
            note(&batch);
            // A copy, since a source is slow to build records in memory that another core has read.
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
