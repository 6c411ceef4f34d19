//! The duration histograms and the efficiency plot, as inline SVG.

use std::fmt::{self, Formatter};

use cupti_analysis::efficiency::EfficiencyRow;
use cupti_analysis::units::{counted, duration, percent};
use cupti_analysis::{Histogram, Report, short_name};

use super::text;

const MAX_HISTOGRAMS: usize = 12;
const MAX_POINTS: usize = 40;
/// So many points are numbered and listed beside the plot.
const LISTED_POINTS: usize = 10;

pub(super) fn histograms(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    if report.histograms.is_empty() {
        return Ok(());
    }
    writeln!(
        f,
        "<p class=about>How long the heaviest kernels took, on a log scale. Separate peaks"
    )?;
    writeln!(f, "usually mean different input shapes.</p>\n<div class=histograms>")?;
    report.histograms.iter().take(MAX_HISTOGRAMS).try_for_each(|it| histogram(it, f))?;
    writeln!(f, "</div>")
}

fn histogram(Histogram { name, bins, .. }: &Histogram, f: &mut Formatter<'_>) -> fmt::Result {
    let (Some(first), Some(last)) = (bins.first(), bins.last()) else { return Ok(()) };
    let tallest = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    let launches = |count| counted(count, "launch", "launches");
    let time = |ns: i64| duration(ns as f64);
    writeln!(
        f,
        r#"<figure><figcaption class=symbol title="{}">{}</figcaption>
<svg viewBox="0 0 {} 100" preserveAspectRatio=none role=img aria-label="Launches by duration">"#,
        text(name),
        text(&short_name(name, 60)),
        bins.len()
    )?;
    let width = (bins.len() as f64 / 16.0).min(0.88);
    for (index, bin) in bins.iter().enumerate().filter(|(_, bin)| bin.count > 0) {
        // A rare slow launch is what one looks for, so no bar is too low to see.
        let height = (100.0 * bin.count as f64 / tallest as f64).max(4.0);
        writeln!(
            f,
            r#"<rect x={:.2} width={width:.2} y={:.1} height={height:.1}><title>{} to {}: {}</title></rect>"#,
            index as f64 + (1.0 - width) / 2.0,
            100.0 - height,
            time(bin.from_ns),
            time(bin.to_ns),
            launches(bin.count)
        )?;
    }
    writeln!(
        f,
        "</svg><footer><span>{}</span><span>{}</span><span>{}</span></footer></figure>",
        time(first.from_ns),
        launches(bins.iter().fold(0, |sum, bin| bin.count.saturating_add(sum))),
        time(last.to_ns - 1)
    )
}

/// A kernel's place on the efficiency plot, with each share's uncertainty.
struct Point<'a> {
    row: &'a EfficiencyRow,
    memory: (f64, f64),
    compute: (f64, f64),
}

impl<'a> Point<'a> {
    fn of(row: &'a EfficiencyRow) -> Option<Self> {
        let share = |value: Option<f64>, doubt: Option<f64>| Some((value?, doubt.unwrap_or(0.0)));
        let tensor = share(row.tensor_active_share, row.tensor_active_uncertainty);
        let pipes = tensor.into_iter().chain(share(row.issue_share, row.issue_uncertainty));
        let memory = share(row.dram_peak_share, row.dram_peak_uncertainty)?;
        Some(Self { row, memory, compute: pipes.max_by(|a, b| a.0.total_cmp(&b.0))? })
    }

    fn class(&self) -> &'static str {
        match self.row.verdict {
            Some(verdict) if verdict.starts_with("compute") => "compute",
            Some(verdict) if verdict.starts_with("memory") => "transfer",
            Some(_) => "communication",
            None => "idle",
        }
    }
}

fn x(share: f64) -> f64 {
    60.0 + 480.0 * share.clamp(0.0, 1.0)
}

fn y(share: f64) -> f64 {
    330.0 - 300.0 * share.clamp(0.0, 1.0)
}

pub(super) fn efficiency(rows: &[EfficiencyRow], f: &mut Formatter<'_>) -> fmt::Result {
    let points: Vec<_> = rows.iter().filter_map(Point::of).take(MAX_POINTS).collect();
    let Some(longest_ns) = points.iter().map(|point| point.row.total_ns).max() else {
        return Ok(());
    };
    writeln!(
        f,
        r#"<div class="chart plot"><svg viewBox="0 0 570 380" role=img aria-label="Efficiency">"#
    )?;
    for quarter in 0..=4 {
        let (share, label) = (f64::from(quarter) / 4.0, 25 * quarter);
        let (x, y) = (x(share), y(share));
        writeln!(
            f,
            r#"<path class=grid d="M{x} 30V330M60 {y}H540"/><text x={x} y=350>{label}%</text><text x=38 y={y}>{label}%</text>"#
        )?;
    }
    writeln!(f, "<text x=300 y=371>DRAM traffic, of the card's peak</text>")?;
    writeln!(
        f,
        r#"<text transform="translate(9 180) rotate(-90)">Tensor pipes or issue slots in use</text>"#
    )?;
    for (index, point) in points.iter().enumerate() {
        let Point { row, memory: (memory, across), compute: (compute, up) } = *point;
        let radius = 7.0 + 17.0 * (row.total_ns as f64 / longest_ns.max(1) as f64).sqrt();
        let (cx, cy) = (x(memory), y(compute));
        let number = if index < LISTED_POINTS { (index + 1).to_string() } else { String::new() };
        writeln!(
            f,
            r#"<g class={}><title>{}
{}, DRAM {}, compute {}</title><path d="M{:.1} {cy:.1}H{:.1}M{cx:.1} {:.1}V{:.1}"/>
<circle cx={cx:.1} cy={cy:.1} r={radius:.1} /><text x={cx:.1} y={cy:.1}>{number}</text></g>"#,
            point.class(),
            text(&short_name(&row.name, 90)),
            duration(row.total_ns as f64),
            percent(memory),
            percent(compute),
            x(memory - across),
            x(memory + across),
            y(compute - up),
            y(compute + up),
        )?;
    }
    writeln!(f, "</svg><div><ol>")?;
    for point in points.iter().take(LISTED_POINTS) {
        let (name, verdict) = (short_name(&point.row.name, 48), point.row.verdict.unwrap_or(""));
        let (class, name) = (point.class(), text(&name));
        writeln!(f, "<li class={class}><code>{name}</code> <span>{verdict}</span>")?;
    }
    writeln!(
        f,
        "</ol><p class=about>A larger circle took more time. Whiskers show the uncertainty."
    )?;
    writeln!(f, "A kernel near the origin is limited by neither.</p></div></div>")
}
