//! Widens CUPTI's 32-bit correlation ids, which wrap within hours in a busy job.

use cupti_records::Record;

/// Gives each id the 64-bit value nearest to the highest so far, so that a call and its work agree
/// even if the counter wrapped between their deliveries.
#[derive(Debug, Default)]
pub(crate) struct Correlations {
    highest: u64,
}

impl Correlations {
    #[inline]
    pub(crate) fn widen(&mut self, record: &mut Record) {
        let correlation = match record {
            Record::ApiCall(call) => Some(&mut call.correlation),
            _ => record.origin_mut().map(|origin| &mut origin.correlation),
        };
        if let Some(correlation) = correlation.filter(|id| **id != 0) {
            *correlation = self.nearest(*correlation as u32);
        }
    }

    fn nearest(&mut self, id: u32) -> u64 {
        let step = id.wrapping_sub(self.highest as u32) as i32;
        let wide = self.highest.checked_add_signed(step.into()).unwrap_or(id.into());
        self.highest = self.highest.max(wide);
        wide
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_rising_across_a_wrap_and_late_ones_keep_their_value() {
        let mut ids = Correlations::default();
        let wide = [u32::MAX - 1, 2, u32::MAX, 3].map(|id| ids.nearest(id));
        assert_eq!(wide, [0xffff_fffe, 0x1_0000_0002, 0xffff_ffff, 0x1_0000_0003]);
    }
}
