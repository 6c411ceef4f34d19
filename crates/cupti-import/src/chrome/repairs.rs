//! Repairs or skips the events that are not valid JSON, and counts them.

use cupti_records::LossCause;

use crate::Remark;
use crate::builder::TraceBuilder;
use crate::json::mend::{self, Failure};
use crate::json::{Fault, Scanner, Stream};

#[derive(Default)]
pub struct Repairs {
    mended: Occurrences,
    skipped: Occurrences,
    /// Set if the last piece was invalid: whether it was repaired (or else skipped), and how many
    /// bytes before its end the fault was.
    last: Option<(bool, usize)>,
}

#[derive(Default)]
struct Occurrences {
    count: u64,
    first_line: u64,
}

impl Repairs {
    /// Consumes the event at `start`, which has `fault`. Returns it as valid JSON, or `None` if it
    /// was skipped.
    #[cold]
    pub fn event(
        &mut self,
        scanner: &mut Scanner<'_>,
        start: usize,
        fault: Fault,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let Fault::Invalid(at, _) = fault else { return Err(fault) };
        *scanner = scanner.restarted(start);
        let mended = match mend::event(scanner) {
            Ok(json) => Some(json),
            Err(Failure::Short) => return Err(Fault::Short),
            Err(Failure::Damaged) => return Err(fault),
            Err(Failure::UnterminatedString) => {
                *scanner = scanner.restarted(start);
                mend::skip_event(scanner).map(|()| None)?
            }
        };
        self.last = Some((mended.is_some(), scanner.at.saturating_sub(at)));
        Ok(mended)
    }

    /// Consumes the header's value at `start`, which has `fault`, and returns it as valid JSON.
    #[cold]
    pub fn member(
        &mut self,
        scanner: &mut Scanner<'_>,
        start: usize,
        fault: Fault,
    ) -> Result<Vec<u8>, Fault> {
        let Fault::Invalid(at, _) = fault else { return Err(fault) };
        *scanner = scanner.restarted(start);
        let json = mend::member(scanner)
            .map_err(|it| if it == Failure::Short { Fault::Short } else { fault })?;
        self.last = Some((true, scanner.at.saturating_sub(at)));
        Ok(json)
    }

    /// Counts the repair in the piece that `stream` has just passed, if there was one.
    #[inline]
    pub fn count(&mut self, stream: &mut Stream) {
        if let Some((is_mended, back)) = self.last.take() {
            let occurrences = if is_mended { &mut self.mended } else { &mut self.skipped };
            if occurrences.count == 0 {
                occurrences.first_line = stream.position_before(back).line;
            }
            occurrences.count += 1;
        }
    }

    pub fn finish(&self, builder: &mut TraceBuilder) {
        if let Occurrences { count: count @ 1.., first_line: line } = self.mended {
            builder.remarks.push(Remark::Mended { count, line });
        }
        if let Occurrences { count: count @ 1.., first_line: line } = self.skipped {
            builder.remarks.push(Remark::Unreadable { count, line });
            builder.losses.push((
                LossCause::Undecodable,
                count,
                "events that are not valid JSON".into(),
            ));
        }
    }
}
