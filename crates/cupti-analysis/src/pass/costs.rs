//! Passes GPU work to the operators that launched it, so that their FLOP/s and bandwidth can be
//! computed.

use cupti_records::{Direction, Record};

use super::Pass;
use crate::rates::{Launched, Peaks};

impl Pass {
    /// Must be called after the record has been added to its own view.
    #[inline(never)]
    pub(super) fn observe_cost(&mut self, record: &Record) {
        let (work, launched) = match record {
            Record::Kernel(kernel) => {
                let index = self.kernels.index_of(kernel);
                (&kernel.work, Launched::Kernel(self.kernels.traits(index)))
            }
            Record::Memcpy(copy) if copy.direction == Direction::DeviceToDevice => {
                (&copy.work, Launched::DeviceCopy(copy.bytes))
            }
            Record::Memcpy(copy) => (&copy.work, Launched::OtherCopy),
            Record::Memset(set) => (&set.work, Launched::Set),
            Record::GraphRun(run) => (&run.work, Launched::Graph),
            _ => return,
        };
        let (_, gpu) = self.locate(work);
        let peaks = self.peaks.entry(gpu).or_insert_with(|| {
            self.catalog.device(work.process, work.device).map(Peaks::of).unwrap_or_default()
        });
        self.ranges.observe_cost(work, launched, peaks);
    }
}
