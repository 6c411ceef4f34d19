//! Matches the communication kernels of a job's ranks, and finds which ranks keep the others
//! waiting.
//!
//! [`Pairing`] decides which kernels belong to one collective. Each completed collective becomes a
//! row of the `collectives` view, and [`Lateness`] records which ranks waited in it, and for whom.

mod communicators;
mod keys;
mod lateness;
mod load;
mod members;
pub(crate) mod nccl;
mod pairing;

use cupti_records::{Catalog, Kernel, Record, Span};

pub(crate) use self::communicators::Communicators;
pub(crate) use self::keys::{Key, Keys};
use self::lateness::Lateness;
pub(crate) use self::lateness::{LateRank, Wait};
pub(crate) use self::load::{Excess, KernelLoad};
use self::members::Members;
pub(crate) use self::members::{RankIdentity, list_ranks};
use self::pairing::{Paired, Pairing};
use crate::call_tree::Node;
use crate::groups::Groups;
use crate::units::{count, counted};
use crate::views::collectives::CollectiveRows;
use crate::{CollectiveRow, StragglerRow};

/// The report gets a note if more than one in this many communication kernels has no partner.
const NOTABLE_UNPAIRED: u64 = 20;

/// One rank's kernel in a collective.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    /// Its index among the [`Members`].
    member: usize,
    pub gpu: usize,
    pub span: Span,
    /// The stack that launched it.
    pub node: Node,
}

#[derive(Debug, Default)]
pub(crate) struct Collectives {
    members: Members,
    keys: Keys,
    pairing: Pairing,
    lateness: Lateness,
    rows: CollectiveRows,
    /// How many collectives of each kind of kernel and group there have been.
    counts: Groups<(usize, Option<usize>), u64>,
    kernels: u64,
    unpaired: u64,
    /// The number of collectives in which the ranks' times could be compared.
    compared: u64,
    /// The number that ended on one machine before they began on another.
    disjoint: u64,
    /// The number in which ranks ran different operations, or did not overlap although they are on
    /// one machine.
    mismatched: u64,
}

impl Collectives {
    /// Takes a process, a communicator or a collective call.
    pub fn observe(&mut self, record: &Record) {
        self.members.describe(record);
        self.keys.observe(record);
    }

    /// Takes a communication kernel, with its GPU and its stack.
    pub fn observe_kernel(&mut self, kernel: &Kernel, gpu: usize, node: Node, catalog: &Catalog) {
        let (work, part) = (&kernel.work, self.keys.of(kernel));
        let member = self.members.index_of(catalog, work.process, work.device, gpu);
        self.kernels += 1;
        let arrival = Arrival { member, gpu, span: work.span, node };
        self.pairing.arrive(arrival, part, &self.keys, &self.members);
        self.record_closed();
    }

    /// Closes the collectives that some rank never joined.
    pub fn finish(&mut self) {
        self.pairing.close_until(i64::MAX, &self.members);
        self.record_closed();
    }

    fn record_closed(&mut self) {
        for paired in std::mem::take(&mut self.pairing.closed) {
            let late = self.is_comparable(&paired).then(|| {
                self.compared += 1;
                self.lateness.record(&paired, &self.members)
            });
            let series = self.counts.group(&(paired.function, paired.series), || (0, None));
            let index = std::mem::replace(series, *series + 1);
            let late = late.map(|(member, late_ns)| (&self.members[member].who, late_ns));
            self.rows.add(paired.row(index, late));
        }
    }

    fn is_comparable(&mut self, paired: &Paired) -> bool {
        if paired.arrivals.len() < 2 {
            // If the kernel has a key, pairing did not fail: the partners' kernels are really
            // missing, as happens behind a hung kernel.
            self.unpaired += u64::from(!paired.is_paired_by_key());
            return false;
        }
        let is_impossible = paired.pattern == nccl::Pattern::AllWait && !paired.overlaps();
        if is_impossible && !self.members.are_on_one_host(&paired.arrivals) {
            self.disjoint += 1;
        } else if is_impossible || paired.is_mixed {
            self.mismatched += 1;
        }
        !is_impossible && !paired.is_mixed
    }

    /// The waits that have been found since they were last taken.
    pub fn take_waits(&mut self) -> Vec<Wait> {
        std::mem::take(&mut self.lateness.waits)
    }

    /// Whether any collective's ranks could be compared.
    pub fn has_pairs(&self) -> bool {
        self.compared > 0
    }

    /// Whether the trace may lack some waits, because it lacks ranks or has many unpaired kernels.
    pub fn may_miss_waits(&self) -> bool {
        self.members.are_too_few() || self.has_many_unpaired()
    }

    fn has_many_unpaired(&self) -> bool {
        self.members.len() > 1 && self.unpaired * NOTABLE_UNPAIRED > self.kernels
    }

    pub fn take_rows(&mut self, origin_ns: i64) -> Vec<CollectiveRow> {
        self.rows.take(origin_ns)
    }

    pub fn straggler_rows(&self) -> Vec<StragglerRow> {
        self.lateness.rows(&self.members)
    }

    /// How late each rank was from `from_ns` on.
    pub fn late_ranks(&self, from_ns: i64) -> Vec<LateRank> {
        self.lateness.since(from_ns, &self.members)
    }

    /// Notes on how reliable the pairing is. `lists` says whether the report shows the
    /// `collectives` view.
    pub fn notes(&self, lists: bool) -> Vec<String> {
        let mut notes = Vec::new();
        let of = |part| {
            let all = self.compared + self.disjoint + self.mismatched;
            format!(
                "{} of {}",
                count(part),
                counted(all, "matched collective", "matched collectives")
            )
        };
        if self.disjoint > 0 {
            notes.push(format!(
                "{} end on one host before they begin on another: the hosts' clocks may differ. \
                 Nobody counts as late in those.",
                of(self.disjoint)
            ));
        }
        if self.mismatched > 0 {
            notes.push(format!(
                "In {}, the ranks ran different operations, or not at the same time. Nobody counts \
                 as late in those.",
                of(self.mismatched)
            ));
        }
        if self.has_many_unpaired() {
            notes.push(format!(
                "{} of {} could not be paired: the trace does not show one partner for them.",
                count(self.unpaired.min(self.kernels)),
                counted(self.kernels, "communication kernel", "communication kernels"),
            ));
        }
        if self.has_pairs() && self.members.lack_ranks() {
            let note = "Some processes have no rank, and are named by pid. --view stragglers numbers \
                        them in order of host and pid.";
            notes.push(note.into());
        }
        if self.rows.is_cut_short && lists {
            notes
                .push("There are too many collectives to list: these had the latest ranks.".into());
        }
        notes
    }
}
