//! The thread that reads one GPU. Each GPU has its own, so that one that blocks stops no other.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use cupti_records::{DeviceUuid, GpuError, HealthSample, Record, Span, now_ns};

use crate::card::{Card, Lost, Reading};
use crate::library;
use crate::shared::{Shared, State, User};

/// Errors are looked for this often, however long the interval.
const ERROR_INTERVAL: Duration = Duration::from_millis(200);
/// A failing GPU can report errors without end, so each poll takes at most this many.
const MAX_ERRORS_PER_POLL: usize = 64;
/// If a reading is this much later than its interval, it is not taken to cover the time since the
/// previous reading.
const MAX_LATENESS: Duration = Duration::from_secs(1);

/// Reads the GPU until it has no user, or the sampler is finished.
pub(crate) fn run(shared: &Shared, uuid: DeviceUuid) {
    let card = library::load().ok().and_then(|nvml| Card::open(nvml, uuid));
    let Some(card) = card else {
        shared.state().users.remove(&uuid);
        return shared.changed.notify_all();
    };
    let (mut reader, mut due) = (Reader::new(card, shared.interval), Instant::now());
    loop {
        let (users, is_finished) = wait(shared, uuid, due);
        let ended = Vec::from_iter(users.iter().filter(|user| user.has_ended));
        shared.send(reader.errors(&users));
        let is_due = Instant::now() >= due;
        if is_due || is_finished || !ended.is_empty() {
            if shared.wants_samples() {
                shared.send(reader.sample(&users));
            } else {
                reader.previous = None;
            }
        }
        if is_due {
            // A fixed pace keeps the same number of the energy counter's steps in each span.
            let (next, now) = (due + shared.interval, Instant::now());
            due = if next > now { next } else { now + shared.interval };
        }

        let mut state = shared.state();
        let left = state.users.entry(uuid).or_default();
        left.retain(|user| !ended.contains(&user));
        if is_finished || left.is_empty() {
            state.users.remove(&uuid);
            // Dropping the reader calls NVML. `finish` must wait for that call, but the lock must
            // not be held during it.
            state.closing += 1;
            drop(state);
            drop(reader);
            shared.state().closing -= 1;
            return shared.changed.notify_all();
        }
    }
}

/// Waits until there is something to do. Gives the GPU's users, and whether the sampler is finished.
fn wait(shared: &Shared, uuid: DeviceUuid, due: Instant) -> (Vec<User>, bool) {
    let rest = due.saturating_duration_since(Instant::now()).min(ERROR_INTERVAL);
    let keeps_waiting = |state: &mut State| {
        !state.is_finished && !state.users.get(&uuid).into_iter().flatten().any(|it| it.has_ended)
    };
    let waited = shared.changed.wait_timeout_while(shared.state(), rest, keeps_waiting);
    let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
    (state.users.get(&uuid).cloned().unwrap_or_default(), state.is_finished)
}

/// The time and the energy counter of a reading.
#[derive(Clone, Copy)]
struct Previous {
    time_ns: i64,
    total_millijoules: Option<u64>,
}

struct Reader {
    card: Card,
    longest_span: Duration,
    previous: Option<Previous>,
    is_lost: bool,
}

impl Reader {
    fn new(card: Card, interval: Duration) -> Self {
        Self { card, longest_span: interval + MAX_LATENESS, previous: None, is_lost: false }
    }

    /// The pending Xid errors. One bad kernel reports the same Xid many times, so repeats are
    /// merged.
    fn errors(&self, users: &[User]) -> Vec<Record> {
        let mut xids = Vec::new();
        for xid in std::iter::from_fn(|| self.card.next_xid()).take(MAX_ERRORS_PER_POLL) {
            if !xids.contains(&xid) {
                xids.push(xid);
            }
        }
        xids.into_iter().flat_map(|xid| self.error(users, Some(xid))).collect()
    }

    fn error(&self, users: &[User], xid: Option<u32>) -> Vec<Record> {
        let (time_ns, uuid) = (now_ns(), self.card.uuid);
        let error = |user: &User| GpuError::new(user.process, time_ns, user.ordinal, uuid, xid);
        users.iter().map(error).map(Record::from).collect()
    }

    fn sample(&mut self, users: &[User]) -> Vec<Record> {
        let (began, previous) = (Instant::now(), self.previous.take());
        let reading = self.card.read();
        let was_lost = std::mem::replace(&mut self.is_lost, reading.is_err());
        let reading = match reading {
            Err(Lost) if !was_lost => return self.error(users, None),
            // If an NVML call blocked, the time of the values that were read before it is unknown.
            Ok(reading) if began.elapsed() < MAX_LATENESS => reading,
            _ => return Vec::new(),
        };
        let now = Previous { time_ns: now_ns(), total_millijoules: reading.total_millijoules };
        self.previous = Some(now);
        let sample = complete(reading, previous, now.time_ns, self.longest_span);
        let copy = |user: &User| {
            let mut own = sample.clone();
            (own.process, own.device) = (user.process, user.ordinal);
            own.into()
        };
        users.iter().map(copy).collect()
    }
}

/// Gives a reading that was taken at `time_ns` its span and the energy used in it.
fn complete(
    Reading { mut sample, total_millijoules }: Reading,
    previous: Option<Previous>,
    time_ns: i64,
    longest_span: Duration,
) -> HealthSample {
    let lengths = 1..=longest_span.as_nanos() as i64;
    let previous = previous.filter(|it| lengths.contains(&(time_ns - it.time_ns)));
    sample.span = Span::between(previous.map_or(time_ns, |it| it.time_ns), time_ns);
    let totals = total_millijoules.zip(previous.and_then(|it| it.total_millijoules));
    let millijoules = totals.and_then(|(now, before)| now.checked_sub(before));
    sample.joules = millijoules.map(|it| it as f64 / 1e3);
    sample
}

#[cfg(test)]
mod tests {
    use cupti_records::ProcessId;

    use super::*;

    /// The length and the joules of a reading that follows one at 1,000 ns and 5 J.
    fn after(time_ns: i64, total_millijoules: Option<u64>) -> (i64, Option<f64>) {
        let sample = HealthSample::new(ProcessId(0), Span::between(0, 0), 0, DeviceUuid([0; 16]));
        let previous = Some(Previous { time_ns: 1000, total_millijoules: Some(5000) });
        let reading = Reading { sample, total_millijoules };
        let sample = complete(reading, previous, time_ns, Duration::from_nanos(500));
        assert_eq!(sample.span.end_ns(), time_ns);
        (sample.span.duration_ns(), sample.joules)
    }

    #[test]
    fn a_span_has_the_energy_between_its_ends() {
        assert_eq!(after(1200, Some(7500)), (200, Some(2.5)));
    }

    #[test]
    fn a_counter_that_is_missing_or_was_reset_gives_no_energy() {
        assert_eq!([after(1200, None), after(1200, Some(10))], [(200, None); 2]);
    }

    #[test]
    fn a_late_reading_or_a_clock_that_was_set_back_begins_anew() {
        assert_eq!([after(1501, Some(7500)), after(900, Some(7500))], [(0, None); 2]);
    }
}
