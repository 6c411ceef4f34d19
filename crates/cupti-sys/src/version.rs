//! Versions of CUPTI and the driver, as CUDA releases.

use std::fmt;

/// A CUDA release, such as 12.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Version {
    /// The 12 of 12.8.
    pub major: u32,
    /// The 8 of 12.8.
    pub minor: u32,
}

impl Version {
    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The release that a result of `cuptiGetVersion` stands for.
    ///
    /// Before 13.0 the number counted API revisions, and 12.0 and 12.1 kept the 18 of 11.8.
    pub const fn from_cupti_api(api: u32) -> Self {
        match api {
            ..18 => Self::new(11, 0),
            18 | 19 => Self::new(12, 0),
            20..=27 => Self::new(12, api - 18),
            28..130_000 => Self::new(12, 9),
            _ => Self::new(api / 10_000, api / 100 % 100),
        }
    }

    /// The release that a result of `cuDriverGetVersion` stands for.
    pub const fn from_driver_api(api: u32) -> Self {
        Self::new(api / 1000, api % 1000 / 10)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_numbers_become_releases() {
        let releases = [18, 20, 22, 24, 26, 27, 28, 130_001, 130_501]
            .map(|api| Version::from_cupti_api(api).to_string());
        assert_eq!(releases.join(" "), "12.0 12.2 12.4 12.6 12.8 12.9 12.9 13.0 13.5");
        assert_eq!(Version::from_driver_api(12_080), Version::new(12, 8));
    }
}
