//! A trace as Chrome JSON or Perfetto's protobuf.

use std::io;

use cupti_analysis::units::count;
use cupti_analysis::{Input, QueryError};
use cupti_export_chrome::{Format, RankFiles, TimelineSink};
use cupti_records::{Kind, LossCause, Sink, Source, Summary};

use super::{Export, Say, is_folder, open};
use crate::Filters;

pub(super) fn write(
    export: &Export,
    format: Format,
    filters: &Filters,
    trace: impl Input,
    say: Say<'_>,
) -> anyhow::Result<String> {
    let source = open(&filters.query()?, trace, say)?;
    let (ordered, starts_late) = (source.is_ordered(), filters.starts_late());
    let summary = match export.output.as_deref() {
        Some(path) if is_folder(path) => {
            let files =
                RankFiles::create(path, format)?.ordered(ordered).keep_early_samples(starts_late);
            let files = if export.gzip { files.gzip() } else { files };
            copy(source, files, RankFiles::largest_bytes, format, say)?
        }
        output => {
            let sink = match output {
                Some(path) => TimelineSink::create(path, format)?,
                None => TimelineSink::new(io::stdout(), format),
            };
            let sink = if export.gzip { sink.gzip() } else { sink };
            let sink = sink.ordered(ordered).keep_early_samples(starts_late);
            copy(source, sink, TimelineSink::bytes, format, say)?
        }
    };
    if !summary.is_complete() {
        let is_known =
            summary.lost() > 0 || summary.losses().any(|it| it.0 != LossCause::Unverified);
        let verb = if is_known { "is" } else { "may be" };
        say(&format!("the trace {verb} incomplete; see its track \"missing from this trace\""));
    }
    Ok(format!("kernels: {}", count(summary.count(Kind::Kernel))))
}

/// Unlike `pump`, it leaves the sink unfinished after a failure, so that no file appears.
fn copy<S: Sink>(
    mut source: impl Source,
    mut sink: S,
    size: fn(&S) -> u64,
    format: Format,
    say: Say<'_>,
) -> anyhow::Result<Summary> {
    let (mut summary, mut warned) = (Summary::new(), false);
    while let Some(batch) = source.next_batch().map_err(QueryError::from)? {
        sink.write(&batch)?;
        summary.write(&batch)?;
        if let Some(warning) = size_warning(format, size(&sink)).filter(|_| !warned) {
            say(&warning);
            warned = true;
        }
    }
    sink.finish()?;
    Ok(summary)
}

/// A browser tab has 2 to 4 GiB for a trace, and needs several times the size of the file.
fn size_warning(format: Format, bytes: u64) -> Option<String> {
    let (limit_mib, other) = match format {
        Format::Chrome => (1024, ", or use --to perfetto"),
        _ => (512, ""),
    };
    (bytes > limit_mib << 20).then(|| {
        format!(
            "this timeline has passed {limit_mib} MiB and is likely too big to open in a browser; \
             choose a part with --step, --from and --until, --range or --rank{other}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_too_big_to_open_gets_a_warning_with_a_remedy() {
        assert_eq!(size_warning(Format::Chrome, 600 << 20), None);
        assert!(size_warning(Format::Perfetto, 600 << 20).unwrap().contains("--step"));
        assert!(size_warning(Format::Chrome, 2 << 30).unwrap().contains("--to perfetto"));
    }
}
