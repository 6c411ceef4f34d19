//! The duration histograms and the efficiency plot, as inline SVG.

use std::fmt::{self, Formatter};

use cupti_analysis::Histogram;
use cupti_analysis::efficiency::EfficiencyRow;
use cupti_analysis::units::{counted, duration, percent};

use super::labels::Labels;
use super::words::text;

const MAX_HISTOGRAMS: usize = 12;
const MAX_POINTS: usize = 40;
/// So many points are numbered and listed beside the plot.
const LISTED_POINTS: usize = 10;

pub(super) fn histograms(histograms: &[Histogram], labels: &mut Labels) -> String {
    let figures = String::from_iter(histograms.iter().take(MAX_HISTOGRAMS).map(|it| {
        let label = labels.of(&it.name);
        fmt::from_fn(|f| histogram(it, label, f)).to_string()
    }));
    format!(
        "<p class=about>How long the heaviest kernels took, on a log scale. Separate peaks usually \
         mean different input shapes.</p>\n<div class=histograms>\n{figures}</div>\n"
    )
}

fn histogram(
    Histogram { name, bins, .. }: &Histogram,
    label: &str,
    f: &mut Formatter<'_>,
) -> fmt::Result {
    let (Some(first), Some(last)) = (bins.first(), bins.last()) else { return Ok(()) };
    let tallest = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    let launches = |count| counted(count, "launch", "launches");
    let time = |ns: i64| duration(ns as f64);
    writeln!(
        f,
        r#"<figure><figcaption class=symbol title="{}">{}</figcaption>
<svg viewBox="0 0 {} 100" preserveAspectRatio=none role=img aria-label="Launches by duration">"#,
        text(name),
        text(label),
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
    label: String,
    memory: (f64, f64),
    compute: (f64, f64),
}

impl<'a> Point<'a> {
    fn of(row: &'a EfficiencyRow, labels: &mut Labels) -> Option<Self> {
        let share = |value: Option<f64>, doubt: Option<f64>| Some((value?, doubt.unwrap_or(0.0)));
        let tensor = share(row.tensor_active_share, row.tensor_active_uncertainty);
        let pipes = tensor.into_iter().chain(share(row.issue_share, row.issue_uncertainty));
        let memory = share(row.dram_peak_share, row.dram_peak_uncertainty)?;
        let compute = pipes.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Self { row, label: text(labels.of(&row.name)), memory, compute })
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

pub(super) fn efficiency(rows: &[EfficiencyRow], labels: &mut Labels) -> String {
    let points =
        Vec::from_iter(rows.iter().filter_map(|row| Point::of(row, labels)).take(MAX_POINTS));
    fmt::from_fn(|f| plot(&points, f)).to_string()
}

fn plot(points: &[Point], f: &mut Formatter<'_>) -> fmt::Result {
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
    for point in points {
        let Point { row, ref label, memory: (memory, across), compute: (compute, up) } = *point;
        let radius = 7.0 + 17.0 * (row.total_ns as f64 / longest_ns.max(1) as f64).sqrt();
        let (cx, cy) = (x(memory), y(compute));
        writeln!(
            f,
            r#"<g class={}><title>{}
{}, DRAM {}, compute {}</title><path d="M{:.1} {cy:.1}H{:.1}M{cx:.1} {:.1}V{:.1}"/>
<circle cx={cx:.1} cy={cy:.1} r={radius:.1} /></g>"#,
            point.class(),
            label,
            duration(row.total_ns as f64),
            percent(memory),
            percent(compute),
            x(memory - across),
            x(memory + across),
            y(compute - up),
            y(compute + up),
        )?;
    }
    for (point, number) in points.iter().zip(1..=LISTED_POINTS) {
        let (x, y) = (x(point.memory.0), y(point.compute.0));
        writeln!(f, "<text class=number x={x:.1} y={y:.1}>{number}</text>")?;
    }
    writeln!(f, "</svg><div><ol>")?;
    for point in points.iter().take(LISTED_POINTS) {
        let (class, name, verdict) = (point.class(), &point.label, point.row.verdict.unwrap_or(""));
        writeln!(f, "<li class={class}><code>{name}</code> <span>{verdict}</span>")?;
    }
    writeln!(
        f,
        "</ol><p class=about>A larger circle took more time. Whiskers show the uncertainty."
    )?;
    writeln!(f, "A kernel near the origin is limited by neither.</p></div></div>")
}
