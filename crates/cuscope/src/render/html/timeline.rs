//! The data and the frame of the overview timeline, which `timeline.js` draws.

use std::fmt::{self, Formatter};

use cupti_analysis::{OverviewLane, Report};
use serde_json::{Value, json};

use super::text;

const MAX_LANES: usize = 256;
const MAX_STEPS: usize = 2000;
const LABEL_CHARS: usize = 80;

pub(super) fn write(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    let overview = &report.overview;
    if overview.lanes.is_empty() {
        return Ok(());
    }
    let lane = |lane: &OverviewLane| {
        let percents = |times: &[i64]| {
            let percent = |ns: &i64| (100.0 * *ns as f64 / overview.bucket_ns as f64).ceil() as u8;
            times.iter().map(percent).collect::<Value>()
        };
        json!({
            "label": lane.label.chars().take(LABEL_CHARS).collect::<String>(),
            "series": ([&lane.compute_ns, &lane.communication_ns, &lane.transfer_ns].map(|it| percents(it))),
        })
    };
    let first_process = report.steps.chunk_by(|a, b| a.process_id == b.process_id).next();
    let steps = first_process.unwrap_or_default().iter().take(MAX_STEPS);
    let data = json!({
        "startNs": overview.start_ns - report.origin_ns,
        "bucketNs": overview.bucket_ns,
        "lanes": overview.lanes.iter().take(MAX_LANES).map(lane).collect::<Value>(),
        "steps": steps
            .map(|it| json!([it.step, it.offset_ns, it.duration_ns]))
            .collect::<Value>(),
    });
    // In a script element only `<` can end the text, and JSON can spell it otherwise.
    let data = data.to_string().replace('<', r"\u003c");
    let which = match overview.lanes.len() {
        all if all > MAX_LANES => format!("the first {MAX_LANES} of {all} GPUs were"),
        _ => "each GPU was".to_owned(),
    };
    writeln!(
        f,
        r#"<p class=about>How busy {}. Drag across it to zoom; the wheel zooms with Ctrl and pans with Shift.</p>
<div class=chart>
<div class=tools>
<span class=compute>compute</span><span class=communication>communication</span><span class=transfer>copies and sets</span>
<output></output>
<button data-zoom=0.5 aria-label="Zoom in">+</button><button data-zoom=2 aria-label="Zoom out">−</button><button data-zoom=Infinity>All</button>
</div>
<canvas tabindex=0 role=img aria-label="GPU activity over time"></canvas>
<p class=readout></p>
<script type=application/json>{data}</script>
</div>"#,
        text(&which)
    )
}
