//! From the names that a user gives to metrics that a chip can collect.

use cupti_records::{Name, ProcessId};
use cupti_safe::profiler::Schedule;

use crate::presets::Known;
use crate::{Chip, Error, Preset, Purpose};

/// A metric that a chip can collect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metric {
    /// A stable short name for the members of the default set, and NVIDIA's name for any other.
    pub name: Name,
    /// NVIDIA's name.
    pub hardware_name: Name,
    /// A title for people.
    pub label: Name,
    /// `%`, `bytes`, `ns`, or NVIDIA's word for the unit.
    pub unit: Name,
}

impl Metric {
    fn new(chip: &Chip, name: &str) -> Result<Self, Error> {
        let known = Known::find(name);
        let hardware_name =
            known.filter(|known| known.short_name.is_some()).map_or(name, |known| known.names[0]);
        let unit = match chip.describe(hardware_name).map_err(suggest_our_names)?.unit.as_str() {
            "percent" => "%".into(),
            "byte" => "bytes".into(),
            "byte/second" => "bytes/s".into(),
            "nanosecond" => "ns".into(),
            other => other.into(),
        };
        Ok(Self {
            name: known.and_then(|known| known.short_name).unwrap_or(name).into(),
            hardware_name: hardware_name.into(),
            label: known.map_or(name, |known| known.label).into(),
            unit,
        })
    }

    /// Its description, which goes into a stream before its first reading.
    pub fn record(&self, process: ProcessId) -> cupti_records::Metric {
        let mut record = cupti_records::Metric::new(process, &self.name);
        record.hardware_name = self.hardware_name.clone();
        record.label = self.label.clone();
        record.unit = self.unit.clone();
        record
    }
}

/// Metrics that a chip can collect together, and the passes that this takes.
#[derive(Clone, Debug)]
pub struct MetricSet {
    metrics: Vec<Metric>,
    left_out: Vec<&'static str>,
    chip: String,
    purpose: Purpose,
    passes: u32,
}

impl MetricSet {
    /// Resolves `names`, each a [`Preset`], a short name or NVIDIA's name with its suffix.
    ///
    /// A member of a preset that the chip lacks is left out, and so are repeats. Any other name that
    /// it lacks is an error.
    pub fn new(chip: &Chip, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let (mut metrics, mut left_out) = (Vec::new(), Vec::new());
        for name in names {
            for name in expand(chip, name.as_ref().trim(), &mut left_out) {
                let metric = Metric::new(chip, name)?;
                if !metrics.contains(&metric) {
                    metrics.push(metric);
                }
            }
        }
        let mut set = Self {
            metrics,
            left_out,
            chip: chip.name().into(),
            purpose: chip.purpose(),
            passes: 0,
        };
        set.passes = set.schedule()?.passes();
        Ok(set)
    }

    /// The metrics, in the order given.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The members of presets that the chip lacks.
    pub fn left_out(&self) -> &[&'static str] {
        &self.left_out
    }

    /// How many times the work must run to yield them all.
    pub fn passes(&self) -> u32 {
        self.passes
    }

    /// The most of the sampled preset that fits one pass.
    pub(crate) fn for_sampling(chip: &Chip) -> Result<Self, Error> {
        let mut names = expand(chip, Preset::SAMPLED.name, &mut Vec::new());
        loop {
            let set = Self::new(chip, &names)?;
            if set.passes <= 1 || names.len() == 1 {
                return Ok(set);
            }
            names.pop();
        }
    }

    pub(crate) fn schedule(&self) -> Result<Schedule, Error> {
        let names: Vec<_> = self.metrics.iter().map(|metric| &metric.hardware_name).collect();
        Schedule::new(&Chip::named(&self.chip, self.purpose)?, &names)
    }
}

/// The members that `chip` has of the preset `name`, or else that one name. The members that it
/// lacks are added to `left_out`.
fn expand<'a>(chip: &Chip, name: &'a str, left_out: &mut Vec<&'static str>) -> Vec<&'a str> {
    let Some(preset) = Preset::ALL.iter().find(|preset| preset.name == name) else {
        return vec![name];
    };
    let mut found = Vec::new();
    for known in preset.members {
        let shown = known.short_name.unwrap_or(known.names[0]);
        match known.names.iter().find(|name| chip.has(name)) {
            Some(name) => found.push(*name),
            None if left_out.contains(&shown) => {}
            None => left_out.push(shown),
        }
    }
    found
}

/// The chip suggests only NVIDIA's names, so a preset or a short name that is near goes before them.
fn suggest_our_names(mut error: Error) -> Error {
    if let Error::Metric { name, near, .. } = &mut error {
        let ours = (Preset::ALL.iter().map(|preset| preset.name))
            .chain(Preset::short_names())
            .filter(|ours| strsim::normalized_levenshtein(name, ours) > 0.7);
        near.splice(0..0, ours.map(String::from));
    }
    error
}
