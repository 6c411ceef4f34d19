//! Progress of long work, on a terminal.

use std::path::Path;
use std::time::{Duration, Instant};

use cupti_analysis::Input;
use cupti_records::{Source, Watched};
use cuscope::trace::TracePath;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that is over sooner than this shows no bar.
const SHOW_AFTER: Duration = Duration::from_millis(500);
const STEPS: u64 = 1000;

/// Shows how much of `source` has been read, if stderr is a terminal. The bar is erased at the end.
pub fn show<S: Source>(source: S, label: &'static str) -> Watched<S> {
    let (began, mut shown) = (Instant::now(), None);
    Watched::new(source, move |batch, progress| {
        if batch.is_none() {
            shown = None;
        } else if let Some(done) = progress.filter(|_| began.elapsed() > SHOW_AFTER) {
            shown.get_or_insert_with(|| bar(label)).set_position((done * STEPS as f64) as u64);
        }
        Ok(())
    })
}

/// The trace at `path`, with a progress bar for each read.
pub fn input(path: &Path, label: &'static str) -> impl Input + use<> {
    TracePath::new(path).watched(move |trace| show(trace, label))
}

fn bar(label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:40} {percent:>3}%, {eta} left");
    ProgressBar::new(STEPS)
        .with_style(style.expect("the template is valid"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}
