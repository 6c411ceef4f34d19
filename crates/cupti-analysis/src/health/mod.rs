//! What the records of GPU health show: each card's totals, its errors, and the energy of steps.

mod card;
mod energy;
mod errors;

use cupti_records::{Catalog, DeviceUuid, HealthSample, ProcessId, Span};
use foldhash::HashMap;
use indexmap::IndexMap;

use self::card::Card;
pub use self::card::HealthRow;
pub use self::errors::GpuErrorRow;
pub(crate) use self::errors::{Errors, in_words};
use crate::StepRow;
use crate::groups::MAX_GROUPS;
use crate::views::utilization::Gpus;

pub(crate) const NO_SAMPLES: &str = "The trace has no readings of GPU health. cuscope record takes \
    them if NVML is there; cuscope doctor says whether it is.";
pub(crate) const WHOLE_CARD: &str = "Joules are the whole card's, whoever used it, interpolated \
    between readings. A step between two readings gets their mean power times its duration.";

/// A process, and the ordinal of a GPU in it.
type User = (ProcessId, u32);

#[derive(Debug, Default)]
pub(crate) struct Health {
    cards: IndexMap<DeviceUuid, Card>,
    /// The index of each user's card.
    users: HashMap<User, usize>,
    pub errors: Errors,
}

impl Health {
    pub fn has_samples(&self) -> bool {
        !self.cards.is_empty()
    }

    /// Samples come in order of start.
    pub fn observe(&mut self, sample: &HealthSample) {
        let (user, cards) = ((sample.process, sample.device), self.cards.len());
        if cards >= MAX_GROUPS && !self.cards.contains_key(&sample.uuid) {
            return;
        }
        let entry = self.cards.entry(sample.uuid);
        if self.users.len() < MAX_GROUPS {
            self.users.insert(user, entry.index());
        }
        entry.or_insert_with(|| Card::new(user)).observe(sample, cards);
    }

    /// A row for each card, under the lowest rank that has work on it.
    pub fn rows(&self, catalog: &Catalog, gpus: &Gpus) -> Vec<HealthRow> {
        let rank = |user: User| catalog.process(user.0).and_then(|it| it.rank);
        let order = |user: User| (gpus.find(user.0, user.1).is_none(), rank(user), user);
        let mut shown = Vec::from_iter(self.cards.values().map(|card| card.first_user));
        for (&user, &card) in &self.users {
            shown[card] = std::cmp::min_by_key(shown[card], user, |it| order(*it));
        }
        let row = |((uuid, card), user): ((&DeviceUuid, &Card), User)| {
            card.row(*uuid, user, catalog, &self.errors)
        };
        let mut rows = Vec::from_iter(self.cards.iter().zip(shown).map(row));
        // A GPU may have failed before its first reading, or while recording was paused.
        let unread = self.errors.cards().into_iter().filter(|it| !self.cards.contains_key(&it.0));
        rows.extend(unread.map(|(uuid, user)| row(((&uuid, &Card::new(user)), user))));
        rows.sort_by(|a, b| (a.rank, &a.host, a.device).cmp(&(b.rank, &b.host, b.device)));
        rows
    }

    /// Fills in the energy of each step, summed over the GPUs that its process uses.
    pub fn add_joules(&self, steps: &mut [Vec<StepRow>], gpus: &Gpus) {
        if !self.has_samples() {
            return;
        }
        let mut cards = HashMap::<ProcessId, Vec<Option<usize>>>::default();
        for user in gpus.users() {
            cards.entry(user.0).or_default().push(self.users.get(&user).copied());
        }
        for own in steps {
            let process = own.first().map(|row| ProcessId(row.process_id));
            let Some(cards) = process.and_then(|it| cards.get_mut(&it)) else { continue };
            cards.sort_unstable();
            cards.dedup();
            let mut previous_end_ns = 0;
            for row in own {
                let span = time_of(row, previous_end_ns);
                let joules = |card: &Option<usize>| self.cards[(*card)?].energy.joules_in(span);
                row.joules = row.joules.or_else(|| cards.iter().map(joules).sum());
                previous_end_ns = span.end_ns();
            }
        }
    }
}

/// The interval whose energy counts for a step. A host that runs ahead closes the step's range
/// before the GPU begins its work. So a marked step lasts until its work ends, and begins no
/// earlier than the end of the previous step.
fn time_of(row: &StepRow, previous_end_ns: i64) -> Span {
    let end_ns = row.start_ns.saturating_add(row.duration_ns);
    match row.gpu_start_ns.filter(|_| !row.inferred) {
        Some(gpu_ns) => Span::between(
            row.start_ns.max(previous_end_ns.min(gpu_ns)),
            end_ns.max(gpu_ns.saturating_add(row.gpu_span_ns)),
        ),
        None => Span::between(row.start_ns, end_ns),
    }
}
