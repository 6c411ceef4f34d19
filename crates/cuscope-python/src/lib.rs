//! `cuscope._native`, on which the Python package in `python/` is built. Only that package calls it.
#![cfg(feature = "module")]
#![forbid(unsafe_code)]

mod arrow;
mod diff;
mod errors;
mod job;
mod ranges;
mod recording;
mod report;
mod rows;
mod source;

use pyo3::prelude::*;

/// The compiled part of cuscope. It is private.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::diff::{Diff, compare};
    #[pymodule_export]
    use crate::ranges::{OpenRange, forget_recording, open_range};
    #[pymodule_export]
    use crate::recording::{Recording, copy_part, now_ns, outer_trace, wait_for_gpus};
    #[pymodule_export]
    use crate::report::Report;
    #[pymodule_export]
    use crate::rows::Rows;
    #[pymodule_export]
    use crate::source::{Source, check_filters};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::ranges::find_injected();
        let views = cupti_analysis::View::ALL.iter().map(|view| (view.name(), view.description()));
        module.add("VIEWS", Vec::from_iter(views))?;
        module.add("TABLES", Vec::from_iter(cuscope::tables::TableReader::names()))?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
