//! The default report of a trace.

use cupti_analysis::{FindingsStatus, View};
use cuscope::render::{self, Style, printable};
use pyo3::prelude::*;

use crate::errors::{self, exception};
use crate::rows::Rows;

/// The width of the text that Python prints.
const WIDTH: usize = 110;

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct Report(pub cupti_analysis::Report);

/// What `write` writes, for a terminal or a notebook.
pub fn text(write: impl FnOnce(Style, &mut Vec<u8>) -> std::io::Result<()>) -> PyResult<String> {
    let (mut style, mut out) = (Style::default(), Vec::new());
    style.width = WIDTH;
    write(style, &mut out)?;
    Ok(String::from_utf8_lossy(&out).trim_end().into())
}

pub fn has_findings(report: &cupti_analysis::Report) -> bool {
    report.findings_status != FindingsStatus::Hidden
}

#[pymethods]
impl Report {
    fn headline(&self) -> String {
        printable(&self.0.headline())
    }

    fn findings(&self) -> PyResult<Rows> {
        let rows = Rows::of_view(self.0.table(View::Findings));
        let rows = rows.map_err(|error| exception(error, errors::Error::new_err))?;
        Ok(rows.with_remarks(&self.0.warnings(), &self.0.all_notes()))
    }

    fn are_findings_hidden(&self) -> bool {
        !has_findings(&self.0)
    }

    fn findings_text(&self) -> PyResult<String> {
        text(|style, out| match has_findings(&self.0) {
            true => render::findings(&self.0, &style, out),
            false => render::caveats(&self.0, &style, out),
        })
    }

    fn text(&self) -> PyResult<String> {
        let text = text(|style, out| render::report(&self.0, has_findings(&self.0), &style, out))?;
        let report =
            text.rsplit_once("\nFor more, see").map_or(text.as_str(), |(report, _)| report);
        Ok(format!("{report}\nFor more, see cuscope.VIEWS, .view(NAME) or .to_html()."))
    }
}
