//! The share of a graph's launches whose nodes are traced.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// The share of each graph's launches whose nodes are traced. The other launches are each one
/// [`GraphRun`](cupti_records::GraphRun). It is written as a percentage, such as `2%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphNodes {
    per_million: u32,
}

impl GraphNodes {
    /// Every node of every launch.
    pub const ALL: Self = Self { per_million: 1_000_000 };
    /// No node: every launch is traced whole.
    pub const NONE: Self = Self { per_million: 0 };
    /// The prefix of a [`Loss`](cupti_records::Loss)'s detail when a process cannot trace graphs
    /// whole and traces every node instead. The reason follows the prefix.
    pub const REFUSED: &str = "whole graphs: ";

    /// `None` unless `percent` is 0, or from 0.0001 to 100.
    pub fn percent(percent: f64) -> Option<Self> {
        (percent == 0.0 || (0.0001..=100.0).contains(&percent))
            .then(|| Self { per_million: (percent * 1e4).round() as u32 })
    }

    /// `None` above a million.
    pub fn from_per_million(per_million: u32) -> Option<Self> {
        Some(Self { per_million }).filter(|share| *share <= Self::ALL)
    }

    /// Of a million launches, how many have their nodes traced.
    pub fn per_million(self) -> u32 {
        self.per_million
    }

    /// From 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.per_million) / 1e6
    }
}

impl fmt::Display for GraphNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.per_million) / 1e4)
    }
}

/// Reads what `Display` writes. A bare number is refused, since 0.5 could mean 50% or 0.5%.
impl FromStr for GraphNodes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let percent = text.trim().strip_suffix('%').and_then(|it| it.trim().parse().ok());
        percent.and_then(Self::percent).ok_or(Error::InvalidSetting {
            setting: "the share",
            allowed: "a percentage with its sign, such as 2%: either 0%, or from 0.0001% to 100%",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_a_percentage_with_its_sign() {
        for text in ["2%", "0%", "100%", "0.5%", "0.0001%", "33.33%"] {
            assert_eq!(text.parse::<GraphNodes>().unwrap().to_string(), text);
        }
        assert_eq!(" 2 %".parse::<GraphNodes>().unwrap().fraction(), 0.02);
        for text in ["2", "0.02", "", "%", "101%", "-1%", "nan%", "inf%", "0.00001%", "2%%"] {
            assert!(text.parse::<GraphNodes>().is_err(), "{text}");
        }
    }
}
