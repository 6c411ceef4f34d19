//! Resolves the names that a user gives into metrics that a chip can collect.

use cupti_records::{Name, ProcessId};
use cupti_safe::profiler::{ChipSpec, Schedule};

use crate::presets::PresetMember;
use crate::{Chip, Error, Preset, dram};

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
    /// NVIDIA's name for the metric that it is computed from, if this CUPTI cannot sample it directly.
    pub computed_from: Option<Name>,
}

impl Metric {
    fn new(chip: &Chip, name: &str) -> Result<Self, Error> {
        let known = PresetMember::find(name);
        let hardware_name =
            known.filter(|known| known.short_name.is_some()).map_or(name, |known| known.names[0]);
        let computed_from = dram::source(chip, hardware_name);
        let unit = match computed_from {
            Some(_) => "byte".into(),
            None => chip.describe(hardware_name).map_err(suggest_our_names)?.unit,
        };
        let unit = match unit.as_str() {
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
            computed_from: computed_from.map(Name::from),
        })
    }

    /// What CUPTI is asked for.
    pub(crate) fn collected_name(&self) -> &str {
        self.computed_from.as_ref().unwrap_or(&self.hardware_name)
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
    without_room: Vec<&'static str>,
    chip: ChipSpec,
    passes: u32,
}

impl MetricSet {
    /// Resolves `names`, each a [`Preset`], a short name or NVIDIA's name with its suffix.
    ///
    /// Repeats are left out, and so are the members of a preset that the chip lacks. Any other name
    /// that the chip lacks is an error. DRAM bytes that CUPTI cannot sample are
    /// [computed](crate::ChipMetric::computed_from).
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
            without_room: Vec::new(),
            chip: chip.spec().clone(),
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

    /// The members of the sampled preset that fit one pass, the most wanted first.
    pub(crate) fn for_sampling(chip: &Chip) -> Result<Self, Error> {
        let mut left_out = Vec::new();
        let (mut fitting, mut without_room) = (Vec::new(), Vec::new());
        for name in expand(chip, Preset::SAMPLED.name, &mut left_out) {
            match Self::new(chip, fitting.iter().chain([&name])) {
                Ok(set) if set.passes <= 1 => fitting.push(name),
                Ok(_) | Err(Error::Conflict { .. }) => without_room.push(name),
                // The catalogue lists it, and this GPU's availability image does not.
                Err(Error::Metric { .. }) => left_out.push(name),
                Err(error) => return Err(error),
            }
        }
        if fitting.is_empty() {
            let chip = chip.name();
            return Err(Error::Profiler(format!("{chip} can sample none of the usual metrics")));
        }
        Ok(Self { left_out, without_room, ..Self::new(chip, fitting)? })
    }

    /// Names the wanted metrics that are not in the set, and why, if there are any.
    pub(crate) fn omissions(&self) -> Option<String> {
        let groups = [
            (self.left_out.join(", "), "which this CUPTI does not offer for the chip"),
            (self.without_room.join(", "), "for which the one pass has no room"),
        ];
        let groups = groups.iter().filter(|(names, _)| !names.is_empty());
        let groups = Vec::from_iter(groups.map(|(names, why)| format!("{names}, {why}")));
        (!groups.is_empty()).then(|| groups.join("; and "))
    }

    /// What CUPTI is asked for, in the order of its values. With no computed metric, these are the
    /// metrics themselves.
    pub(crate) fn collected_names(&self) -> Vec<&str> {
        let is_computed = self.metrics.iter().any(|metric| metric.computed_from.is_some());
        let wanted = self.metrics.iter().map(Metric::collected_name);
        let mut names = Vec::new();
        for name in wanted.chain(is_computed.then_some(dram::CYCLES)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    pub(crate) fn schedule(&self) -> Result<Schedule, Error> {
        Schedule::new(&self.chip.open()?, &self.collected_names())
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
        let names = || known.names.iter();
        let computed = || names().find(|name| dram::source(chip, name).is_some());
        match names().find(|name| chip.has(name)).or_else(computed) {
            Some(name) => found.push(*name),
            None if left_out.contains(&shown) => {}
            None => left_out.push(shown),
        }
    }
    found
}

/// The chip suggests only NVIDIA's names. This puts any similar preset or short name before them.
fn suggest_our_names(mut error: Error) -> Error {
    if let Error::Metric { name, near, .. } = &mut error {
        let ours = (Preset::ALL.iter().map(|preset| preset.name))
            .chain(Preset::short_names())
            .filter(|ours| strsim::normalized_levenshtein(name, ours) > 0.7);
        near.splice(0..0, ours.map(String::from));
    }
    error
}
