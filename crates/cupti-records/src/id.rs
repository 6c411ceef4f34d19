//! Identifiers that stay unique across the machines and containers of a job.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroI64;

/// Identifies a traced process. A pid cannot, because pids repeat across containers and machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub i64);

impl ProcessId {
    /// A fresh id of 62 random bits.
    pub fn random() -> Self {
        // A forked child inherits the hasher's keys, so the pid and the time go in as well.
        Self::from_bits(RandomState::new().hash_one((std::process::id(), crate::now_ns())))
    }

    /// The id made from a hash, for a source that must give the same id each time it is read.
    pub const fn from_bits(bits: u64) -> Self {
        Self((bits >> 2) as i64)
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies a range across all the processes of a trace, so that a join needs only this one
/// column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RangeId(pub i64);

impl RangeId {
    /// The id of a process's `serial`th range. Counting up from the process's random id keeps
    /// processes apart, and consecutive ids still compress to almost nothing.
    pub const fn new(process: ProcessId, serial: u64) -> Self {
        Self(process.0.wrapping_add(serial as i64))
    }
}

impl fmt::Display for RangeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Declares an id type that is built like [`RangeId`], from a process id and a serial number. It is
/// never 0, so an `Option` of it takes no extra room.
macro_rules! serial_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub NonZeroI64);

        impl $name {
            /// The id with this serial number in `process`. Serial numbers count from 1.
            #[inline]
            pub const fn new(process: ProcessId, serial: u64) -> Self {
                match NonZeroI64::new(process.0.wrapping_add(serial as i64)) {
                    Some(id) => Self(id),
                    None => Self(NonZeroI64::MIN),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

serial_id! {
    /// Identifies a [`Frame`](crate::Frame) in a whole trace.
    FrameId
}

serial_id! {
    /// Identifies a [`Stack`](crate::Stack) in a whole trace.
    StackId
}

/// A host thread, as the operating system numbers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub i64);

impl ThreadId {
    /// The calling thread, by the number that `top` and debuggers show.
    #[cfg(target_os = "linux")]
    pub fn current() -> Self {
        Self(rustix::thread::gettid().as_raw_nonzero().get().into())
    }

    /// The calling thread, by a number that is unique in this process.
    #[cfg(not(target_os = "linux"))]
    pub fn current() -> Self {
        Self(crate::queue::thread_serial() as i64)
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A GPU's UUID. Ordinals depend on `CUDA_VISIBLE_DEVICES`; this does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceUuid(pub [u8; 16]);

impl DeviceUuid {
    /// Reads the form that `Display` writes, with or without its `GPU-` prefix and dashes.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("GPU-").unwrap_or(text).replace('-', "");
        Some(Self(parse_hex(&digits, 32)?.to_be_bytes()))
    }
}

/// Writes it as `nvidia-smi` does.
impl fmt::Display for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(
            f,
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }
}

/// Reads exactly `digits` hexadecimal digits, with no sign.
pub(crate) fn parse_hex(text: &str, digits: usize) -> Option<u128> {
    let well_formed = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|_| well_formed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_reads_back() {
        let text = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f";
        let uuid = DeviceUuid(std::array::from_fn(|index| index as u8));
        assert_eq!(uuid.to_string(), text);
        assert_eq!(DeviceUuid::parse(text), Some(uuid));
        assert_eq!(DeviceUuid::parse("GPU-0001"), None);
    }

    #[test]
    fn process_ids_differ_and_fit_a_signed_column() {
        let (a, b) = (ProcessId::random(), ProcessId::random());
        assert_ne!(a, b);
        assert!(ProcessId::from_bits(u64::MAX).0 > 0);
    }
}
