//! `--devices`: GPUs as CUDA numbers them where the recorder runs, or by UUID.

use anyhow::{Result, bail};
use cupti_counters::Gpu;
use cupti_safe::UuidPrefix;
use cuscope::recording::Settings;

use crate::cli::output::say;

/// One item of the flag's list.
#[derive(Clone, Debug)]
pub enum DeviceName {
    Ordinal(u32),
    Uuid(UuidPrefix),
}

impl DeviceName {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        (text.parse().ok().map(Self::Ordinal).or(UuidPrefix::parse(text).map(Self::Uuid)))
            .ok_or("give an ordinal such as 0, or the start of a UUID such as GPU-8932f937")
    }

    pub fn add_to(&self, settings: &mut Settings) {
        match self {
            Self::Ordinal(ordinal) => settings.devices.push(*ordinal),
            Self::Uuid(prefix) => settings.device_uuids.push(prefix.clone()),
        }
    }
}

/// Replaces each chosen GPU that this process can see by its full UUID, and returns the ordinals
/// that those GPUs have here. A GPU that is not visible stays as it was given, with a warning,
/// because the command may see more GPUs than we do.
pub fn resolve(settings: &mut Settings) -> Result<Vec<u32>> {
    if settings.devices.is_empty() && settings.device_uuids.is_empty() {
        return Ok(Vec::new());
    }
    let visible = match Gpu::uuids() {
        Ok(visible) => visible,
        Err(error) => {
            say(format_args!(
                "--devices is left to each process, as no GPU is visible here: {error}"
            ));
            return Ok(Vec::new());
        }
    };
    let list = (0..).zip(&visible).map(|(ordinal, uuid)| format!("{ordinal} ({uuid})"));
    let list = Vec::from_iter(list).join(", ");
    let warn = |name: String| say(format_args!("--devices: there is no {name} here, only {list}"));

    let (mut chosen, unknown): (Vec<_>, _) =
        settings.devices.iter().partition(|ordinal| (**ordinal as usize) < visible.len());
    settings.devices = unknown;
    settings.devices.iter().for_each(|ordinal| warn(format!("GPU {ordinal}")));
    for prefix in std::mem::take(&mut settings.device_uuids) {
        let matching = (0..).zip(&visible).filter(|(_, uuid)| prefix.matches(**uuid));
        match Vec::from_iter(matching)[..] {
            [(ordinal, _)] => chosen.push(ordinal),
            [] => {
                warn(prefix.to_string());
                settings.device_uuids.push(prefix);
            }
            _ => bail!("--devices: {prefix} starts more than one UUID of {list}; give more digits"),
        }
    }
    chosen.sort_unstable();
    chosen.dedup();
    settings
        .device_uuids
        .extend(chosen.iter().map(|ordinal: &u32| visible[*ordinal as usize].into()));
    Ok(chosen)
}
