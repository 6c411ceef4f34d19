//! Reads on past an event that is not valid JSON, and counts those.

use cupti_records::LossCause;

use crate::Remark;
use crate::harvest::Harvest;
use crate::json::mend::{self, Failure};
use crate::json::{Fault, Scanner, Stream};

#[derive(Default)]
pub struct Repairs {
    mended: Places,
    skipped: Places,
    /// Whether the last piece was mended or skipped, and how far before its end its fault was.
    last: Option<(bool, usize)>,
}

#[derive(Default)]
struct Places {
    count: u64,
    first_line: u64,
}

impl Repairs {
    /// Takes the event at `start`, which has `fault`. Gives it as JSON, or nothing if it is skipped.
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
            Err(Failure::Endless) => {
                *scanner = scanner.restarted(start);
                mend::skip_event(scanner).map(|()| None)?
            }
        };
        self.last = Some((mended.is_some(), scanner.at.saturating_sub(at)));
        Ok(mended)
    }

    /// Takes the value at `start` in the header, which has `fault`, and gives it as JSON.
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
            let places = if is_mended { &mut self.mended } else { &mut self.skipped };
            if places.count == 0 {
                places.first_line = stream.position_before(back).line;
            }
            places.count += 1;
        }
    }

    pub fn finish(&self, harvest: &mut Harvest) {
        if let Places { count: count @ 1.., first_line: line } = self.mended {
            harvest.remarks.push(Remark::Mended { count, line });
        }
        if let Places { count: count @ 1.., first_line: line } = self.skipped {
            harvest.remarks.push(Remark::Unreadable { count, line });
            harvest.losses.push((
                LossCause::Undecodable,
                count,
                "events that are not valid JSON".into(),
            ));
        }
    }
}
