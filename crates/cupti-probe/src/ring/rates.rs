//! A speed that is measured several times, and shown with its spread.

use std::time::Duration;

use anyhow::Result;

pub const REPEATS: usize = 3;

/// Items a second, slowest first.
pub struct Rates([f64; REPEATS]);

impl Rates {
    /// Repeats `pass`, which returns how long it took for `items`.
    pub fn measure(items: u64, mut pass: impl FnMut() -> Result<Duration>) -> Result<Self> {
        let mut rates = [0.0; REPEATS];
        for rate in &mut rates {
            *rate = items as f64 / pass()?.as_secs_f64();
        }
        rates.sort_by(f64::total_cmp);
        Ok(Self(rates))
    }

    /// The median and the range in GB/s, for items of `bytes` each.
    pub fn in_gigabytes(&self, bytes: usize) -> String {
        let [least, median, most] =
            [0, REPEATS / 2, REPEATS - 1].map(|at| self.0[at] * bytes as f64 / 1e9);
        format!("{median:.1} GB/s ({least:.1} to {most:.1})")
    }

    /// The median number of messages a second, followed by [`Self::in_gigabytes`].
    pub fn of_messages(&self, length: usize) -> String {
        format!("{:.1}M messages/s, {}", self.0[REPEATS / 2] / 1e6, self.in_gigabytes(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_shown_before_the_range() {
        let mut times = [10, 40, 20].map(Duration::from_millis).into_iter();
        let rates = Rates::measure(1_000_000, || Ok(times.next().unwrap())).unwrap();
        assert_eq!(rates.of_messages(256), "50.0M messages/s, 12.8 GB/s (6.4 to 25.6)");
    }
}
