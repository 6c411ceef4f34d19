//! Quantities as people read them: three significant digits and a unit.

/// A length of time, given in nanoseconds.
///
/// ```
/// assert_eq!(cupti_analysis::units::duration(76_210_000.0), "76.2 ms");
/// ```
pub fn duration(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A size, in binary multiples.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// A bandwidth, in the decimal multiples that data sheets use.
pub fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

/// A rate of floating-point operations.
pub fn flops(per_second: f64) -> String {
    scaled(per_second, 1000.0, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"])
}

/// A fraction, as a percentage with one decimal.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// A number with its thousands marked. A small one keeps three digits of any fraction.
pub fn number(value: f64) -> String {
    if value.abs() < 0.01 && value != 0.0 {
        return format!("{value:.2e}");
    }
    if value.abs() < 99.95 && value.fract() != 0.0 {
        return format!("{value:.*}", if value.abs() < 9.995 { 2 } else { 1 });
    }
    let digits = format!("{:.0}", value.abs());
    let mut text = String::from(if value < 0.0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A count with its thousands marked.
pub fn count(count: u64) -> String {
    number(count as f64)
}

/// A count with its noun, such as `1 copy` or `1,200 copies`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", self::count(count), if count == 1 { one } else { many })
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value.abs() {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// `part` divided by `whole`, or 0 if `whole` is 0.
pub(crate) fn ratio(part: i64, whole: i64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Bytes per second, or `None` if it took no measurable time.
pub(crate) fn rate(bytes: u64, duration_ns: i64) -> Option<f64> {
    (duration_ns > 0).then(|| bytes as f64 * 1e9 / duration_ns as f64)
}

/// Saturating addition in place. A damaged trace can hold durations of centuries, which must not
/// overflow.
pub(crate) trait Tally: Sized {
    fn tally(&mut self, amount: Self);
}

impl Tally for i64 {
    #[inline]
    fn tally(&mut self, amount: Self) {
        *self = self.saturating_add(amount);
    }
}

impl Tally for u64 {
    #[inline]
    fn tally(&mut self, amount: Self) {
        *self = self.saturating_add(amount);
    }
}

/// The saturating sum of `amounts`.
pub(crate) fn total<T: Tally + Default>(amounts: impl IntoIterator<Item = T>) -> T {
    let mut sum = T::default();
    amounts.into_iter().for_each(|amount| sum.tally(amount));
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let shown = [0.0, 999.0, 999.6, 9_996.0, 999_600.0, -1_500.0, 7.2e12].map(duration);
        assert_eq!(
            shown,
            ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "1.00 ms", "-1.50 µs", "7200 s"]
        );
        assert_eq!(bytes(1_048_576.0), "1.00 MiB");
        assert_eq!(bandwidth(54.7e9), "54.7 GB/s");
    }

    #[test]
    fn numbers_have_thousands_separators_and_small_ones_keep_their_fraction() {
        let shown = [0.0, 12.0, 0.256, 1234567.0, -1000.0, 0.00012].map(number);
        assert_eq!(shown, ["0", "12", "0.26", "1,234,567", "-1,000", "1.20e-4"]);
    }
}
