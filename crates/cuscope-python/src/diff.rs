//! The comparison of two traces.

use anyhow::Context;
use cupti_analysis::Input;
use cupti_analysis::diff::{self, Limits, Outcome, Profile};
use cuscope::render::{self, printable};
use pyo3::prelude::*;

use crate::errors::{self, ReadError, exception};
use crate::job::Job;
use crate::report::text;
use crate::rows::Rows;
use crate::source::{Pairs, Source, filters};

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct Diff(diff::Diff);

#[pyfunction]
pub fn compare(
    base: (PyRef<'_, Source>, Pairs),
    new: (PyRef<'_, Source>, Pairs),
    whole: bool,
    progress: &Bound<'_, PyAny>,
) -> PyResult<Diff> {
    let [base, new] = [base, new].map(|(source, pairs)| (source.trace.clone(), pairs));
    Job::run(progress, ReadError::new_err, move |job| {
        let read = |(trace, pairs)| {
            let (trace, query) = (job.input(trace), filters(&pairs)?.query()?.with_stacks());
            let name = trace.name();
            let profile = Profile::of(&query, trace).with_context(|| format!("in {name}"))?;
            anyhow::Ok(if whole { profile.ignoring_steps() } else { profile })
        };
        Ok(Diff(diff::compare(&read(base)?, &read(new)?)))
    })
}

#[pymethods]
impl Diff {
    fn headlines(&self) -> (String, Option<String>) {
        (self.0.headline(), self.0.step_headline())
    }

    fn rows(&self) -> PyResult<Rows> {
        let rows = Rows::of_view(render::diff::table(&self.0));
        Ok(rows
            .map_err(|error| exception(error, errors::Error::new_err))?
            .with_remarks(&[], &self.0.notes))
    }

    fn text(&self) -> PyResult<String> {
        text(|mut style, out| {
            style.top = Some(render::diff::TABLE_ROWS);
            render::diff::write(&self.0, false, &style, out)
        })
    }

    /// `runs` has the name and the filters of each.
    fn page(
        &self,
        py: Python<'_>,
        runs: [(String, Pairs); 2],
        ranks: Option<(u32, u32)>,
    ) -> PyResult<String> {
        let page = py.detach(|| {
            let [(base, of_base), (new, of_new)] = runs;
            let title = match [filters(&of_base)?, filters(&of_new)?] {
                [both, _] if of_base == of_new => {
                    both.title(&render::diff::title([base, new], ranks))
                }
                [a, b] => render::diff::title([a.title(&base), b.title(&new)], ranks),
            };
            let mut page = Vec::new();
            render::html::write_diff(&self.0, &title, None, &mut page)?;
            anyhow::Ok(String::from_utf8(page)?)
        });
        page.map_err(|error| exception(error, errors::Error::new_err))
    }

    /// The outcome, its reasons and any warnings, for limits that are fractions.
    fn judge(
        &self,
        gpu_time: Option<f64>,
        step_time: Option<f64>,
    ) -> (&str, Vec<String>, Vec<String>) {
        let ruling = self.0.judge(Limits::new(gpu_time, step_time));
        let outcome = match ruling.outcome {
            Outcome::Passed => "passed",
            Outcome::Regressed => "regressed",
            _ => "undecided",
        };
        let reasons = ruling.reasons.iter().map(|reason| printable(&reason.text));
        (outcome, reasons.collect(), ruling.warnings.iter().map(|it| printable(it)).collect())
    }
}
