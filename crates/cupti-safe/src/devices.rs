//! Choosing GPUs by UUID, which names the same GPU in every process, as well as by ordinal.

use std::fmt;
use std::sync::{Arc, Mutex};

use cupti_records::{DeviceUuid, Record};

use crate::os::lock;

/// A GPU's UUID as `nvidia-smi -L` prints it, or the start of one, such as `GPU-8932f937`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UuidPrefix {
    /// From 1 to 32 hexadecimal digits, in lower case.
    digits: String,
}

impl UuidPrefix {
    /// Reads `GPU-` or `MIG-`, and then hexadecimal digits and dashes.
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("GPU-").or(text.strip_prefix("MIG-"))?;
        let digits = rest.replace('-', "").to_ascii_lowercase();
        let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        (is_hex && (1..=32).contains(&digits.len())).then_some(Self { digits })
    }

    /// Whether `uuid` starts with it.
    pub fn matches(&self, uuid: DeviceUuid) -> bool {
        Self::from(uuid).digits.starts_with(&self.digits)
    }
}

impl From<DeviceUuid> for UuidPrefix {
    fn from(uuid: DeviceUuid) -> Self {
        Self { digits: format!("{:032x}", u128::from_be_bytes(uuid.0)) }
    }
}

impl fmt::Display for UuidPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GPU")?;
        self.digits.char_indices().try_for_each(|(at, digit)| {
            write!(f, "{}{digit}", if [0, 8, 12, 16, 20].contains(&at) { "-" } else { "" })
        })
    }
}

/// The devices whose records a session keeps: those with one of the ordinals or one of the UUIDs.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceFilter {
    pub ordinals: Vec<u32>,
    pub uuids: Vec<UuidPrefix>,
    /// The ordinals that CUPTI has described with some other UUID. The driver cannot be asked, since
    /// a session may start inside `cuInit`.
    others: Arc<Mutex<Vec<u32>>>,
}

impl DeviceFilter {
    /// If the record describes a device, remembers whether its UUID is one of those chosen.
    pub fn learn(&self, record: &Record) {
        let Record::Device(device) = record else { return };
        let is_named = |uuid| self.uuids.iter().any(|prefix| prefix.matches(uuid));
        let mut others = lock(&self.others);
        if device.uuid.is_some_and(|uuid| !is_named(uuid)) && !others.contains(&device.ordinal) {
            others.push(device.ordinal);
        }
    }

    /// A device whose UUID is not yet known counts as chosen, so that no chosen work is lost.
    pub fn contains(&self, ordinal: u32) -> bool {
        self.ordinals.contains(&ordinal)
            || !self.uuids.is_empty() && !lock(&self.others).contains(&ordinal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_read_whole_or_in_part_and_written_as_nvidia_smi_does() {
        let text = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6";
        let uuid = DeviceUuid::parse(text).unwrap();
        assert_eq!(UuidPrefix::from(uuid).to_string(), text);
        let matches = |text| UuidPrefix::parse(text).map(|prefix| prefix.matches(uuid));
        assert_eq!(
            [text, "GPU-8932F937-d", "MIG-89", "GPU-88"].map(matches),
            [true, true, true, false].map(Some)
        );
        assert_eq!(["GPU-", "8932", "GPU-xyz", &format!("{text}0")].map(matches), [None; 4]);
    }
}
