//! The count of what reached the collector and what did not.

use std::fmt;

/// How many spans, or how many metric points, were delivered and how many were not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The collector accepted these.
    pub delivered: u64,
    /// These were dropped, refused or still unanswered at the end.
    pub undelivered: u64,
    /// The collector's URL, and its latest failure or warning.
    pub problem: Option<String>,
}

/// How an export went. It displays as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The spans.
    pub spans: Tally,
    /// The data points of the metrics.
    pub points: Tally,
    /// Spans that were left out to keep to the cap on spans per second.
    pub capped: u64,
    /// The collector takes traces and has no metrics service, as is the case with Jaeger and Tempo.
    pub metrics_unsupported: bool,
    /// An offline export gave up before the end of its source.
    pub abandoned: bool,
}

impl Report {
    /// Whether everything was delivered. Metrics do not count if the collector has no metrics
    /// service.
    pub fn is_complete(&self) -> bool {
        self.spans.undelivered == 0 && (self.points.undelivered == 0 || self.metrics_unsupported)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const POINT: &str = "metric point";
        let Self { spans, points, .. } = self;
        write!(f, "OTLP: ")?;
        if self.is_complete() {
            let (spans, points) = (spans.delivered, points.delivered);
            write!(f, "delivered {} and {}", counted(spans, "span"), counted(points, POINT))?;
        } else {
            let part = |tally: &Tally, noun| {
                format!(
                    "{} of {}",
                    tally.undelivered,
                    counted(tally.undelivered + tally.delivered, noun)
                )
            };
            if spans.delivered + spans.undelivered > 0 {
                write!(f, "{} and ", part(spans, "span"))?;
            }
            write!(f, "{} were not delivered", part(points, POINT))?;
        }
        if self.abandoned {
            write!(f, ", and the export stopped there")?;
        }
        if self.capped > 0 {
            write!(f, "; the cap on spans per second left out {} more", self.capped)?;
        }
        if self.metrics_unsupported {
            write!(f, "; the collector takes no metrics")?;
        }
        let of_points = points.problem.as_ref().filter(|_| !self.metrics_unsupported);
        let of_spans = spans.problem.as_ref();
        let only_points_failed = spans.undelivered == 0 && !self.is_complete();
        let problem = if only_points_failed { of_points } else { of_spans.or(of_points) };
        problem.map_or(Ok(()), |problem| write!(f, " ({problem})"))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
