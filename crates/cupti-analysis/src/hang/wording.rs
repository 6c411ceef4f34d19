//! Writes a hang's finding and rows. Ranks that are in the same state are described together.

use cupti_records::{Catalog, Name, ProcessId, Span};
use foldhash::HashSet;
use indexmap::IndexMap;

use super::diagnosis::{Cause, Diagnosis, ended_by_itself, position_during_wait};
use super::positions::Position;
use super::waits::{Blocked, FLUSH_NS, MIN_WAIT_NS, Waiter};
use super::{Hang, HangDetector};
use crate::call_tree::{CallTree, Line, Location, Node};
use crate::ranks::{RankIdentity, list_ranks};
use crate::units::{bytes, counted, duration, ratio, total};
use crate::views::ends::{how_it_ended, is_clean};
use crate::{Finding, FindingKind, HangRow, ShortPaths, short_name};

const ABSENT: &str = "absent";
const DIFFERS: &str = "differs";
const STUCK: &str = "stuck";
const WAITS: &str = "waits";
const ELSEWHERE: &str = "elsewhere";
const ROLES: [&str; 5] = [ABSENT, DIFFERS, STUCK, WAITS, ELSEWHERE];
/// How many groups the finding describes.
const MAX_SENTENCES: usize = 4;

/// What the ranks of one group have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    role: &'static str,
    operation: Option<Name>,
    bytes: Option<u64>,
    root: Option<u32>,
    /// The line of the call, and the line at which the thread spent the wait.
    line: Line,
    now: Line,
    inside: Option<Name>,
    ending: Option<String>,
}

#[derive(Debug, Default)]
struct Group {
    ranks: Vec<RankIdentity>,
    /// The communicator and the sequence number of their calls, if all have the same.
    place: (Option<Name>, Option<u64>),
    longest_ns: Option<i64>,
    is_live: bool,
    /// Whether its ranks kept running for a while as the others waited.
    has_stayed: bool,
    has_exited_well: bool,
}

pub(super) struct HangWriter<'a> {
    pub hangs: &'a HangDetector,
    pub catalog: &'a Catalog,
    pub tree: &'a CallTree,
    pub paths: &'a ShortPaths,
}

impl HangWriter<'_> {
    pub fn write(&self, diagnosis: &Diagnosis, span_ns: i64) -> Hang {
        let groups = self.groups(diagnosis);
        let culprits =
            groups.iter().filter(|(state, _)| [ABSENT, DIFFERS, STUCK].contains(&state.role));
        let ranks = Vec::from_iter(culprits.clone().flat_map(|(_, group)| &group.ranks));
        let waiting = groups.iter().find(|(state, _)| state.role == WAITS).map(|(state, _)| state);
        let own = culprits.clone().next().map(|(state, _)| state);
        let own_line = own.map(|state| state.line).filter(|line| *line != Line::default());
        let line = match diagnosis.cause {
            Cause::Differs { has_skipped: true, .. } => waiting.map(|state| state.line),
            _ => own_line.or(waiting.map(|state| state.line)),
        };
        let line = line.unwrap_or_default();

        let mut sentences = Vec::from_iter(
            groups.iter().take(MAX_SENTENCES).map(|(state, group)| self.sentence(state, group)),
        );
        let rest =
            total(groups.iter().skip(MAX_SENTENCES).map(|(_, group)| group.ranks.len() as u64));
        sentences
            .extend((rest > 0).then(|| {
                format!("{} elsewhere.", counted(rest, "more rank is", "more ranks are"))
            }));
        if let untraced @ 1.. = diagnosis.blocked.untraced as u64 {
            let ranks = counted(untraced, "rank", "ranks");
            sentences.push(format!("The trace lacks {ranks} of that communicator."));
        }
        let what = match waiting.or(own) {
            Some(state) => operation(state, diagnosis.blocked.sequence),
            None => "a collective".into(),
        };
        let (headline, next_step) =
            headline_and_next_step(diagnosis, &list_ranks(&ranks), &what, culprits.clone().next());

        let waits =
            self.first_waits(diagnosis).into_iter().map(|(_, waiter)| waiter.wait.duration_ns());
        let (at_stake_ns, Location { file, line: number, function }) =
            (total(waits), self.tree.location(line));
        let first = ranks.iter().min();
        let finding = Finding {
            kind: FindingKind::Hang,
            at_stake_ns,
            share: ratio(at_stake_ns, at_stake_ns.saturating_add(span_ns)),
            headline,
            evidence: sentences.join(" "),
            next_step: format!("{next_step} --view hang lists the ranks."),
            file,
            line: number,
            function,
            source: self.tree.source(line),
            rank: first.and_then(|who| who.rank),
            call: None,
            range: None,
            step_ns: None,
            predicted_step_ns: None,
            pid: first.and_then(|who| who.pid),
        };
        Hang { finding, rows: groups.iter().map(|(state, group)| self.row(state, group)).collect() }
    }

    /// Each rank's wait in the diagnosed collective, or else in the first other collective that it
    /// did not finish.
    fn first_waits<'v>(&self, diagnosis: &'v Diagnosis) -> Vec<(&'v Blocked, &'v Waiter)> {
        let second = match &diagnosis.cause {
            Cause::Deadlock(other) => Some(other),
            _ => None,
        };
        let waits =
            |blocked: &'v Blocked| blocked.waiters.iter().map(move |waiter| (blocked, waiter));
        let others =
            diagnosis.others.iter().flat_map(waits).filter(|(_, waiter)| !waiter.has_finished);
        let mut seen = HashSet::default();
        let all = [&diagnosis.blocked].into_iter().chain(second).flat_map(waits).chain(others);
        all.filter(|(_, waiter)| seen.insert(waiter.process)).collect()
    }

    fn groups(&self, diagnosis: &Diagnosis) -> Vec<(State, Group)> {
        let (mut groups, mut seen) = (IndexMap::<State, Group>::new(), HashSet::default());
        let wait = diagnosis.blocked.wait();
        let mut add = |process: ProcessId,
                       mut state: State,
                       place: (_, _),
                       time_ns: Option<i64>| {
            let Some(rank) = self.hangs.ranks.get(&process).filter(|_| seen.insert(process)) else {
                return;
            };
            // For a rank that only waited, how it ended and where it was at that moment are
            // left out. They would split its group for no benefit.
            let has_waited = state.role != WAITS || time_ns >= Some(FLUSH_NS);
            let position =
                position_during_wait(self.hangs, (self.catalog, self.tree), process, wait);
            let position = position.filter(|_| has_waited);
            let node = position.map_or(Node::default(), |position: Position| position.node);
            let innermost =
                || self.tree.frames(node).next().map(|(_, frame)| frame.function.clone());
            state.now = self.tree.line(node);
            state.inside =
                if state.now == Line::default() { innermost() } else { self.tree.inside(node) };
            if state.line == Line::default() {
                state.line = state.now;
            }
            state.ending = rank.end.as_ref().filter(|_| state.role == ABSENT).map(how_it_ended);
            let alive = Span::between(wait.start_ns(), self.hangs.last_seen_ns(rank));
            let group = groups.entry(state).or_default();
            if group.ranks.is_empty() {
                group.place = place;
            } else if group.place != place {
                group.place = (None, group.place.1.filter(|it| Some(*it) == place.1));
            }
            group.ranks.push(RankIdentity::of(self.catalog.process(process), None));
            group.has_exited_well |= rank.end.as_ref().is_some_and(is_clean);
            group.is_live |= rank.end.is_none();
            let was_shutting_down =
                rank.end.as_ref().is_some_and(ended_by_itself) && alive.duration_ns() < MIN_WAIT_NS;
            group.has_stayed |= alive.duration_ns() >= FLUSH_NS
                && position.map_or(!was_shutting_down, |it| it.overlap_ns(wait) >= FLUSH_NS / 2);
            group.longest_ns =
                group.longest_ns.max(time_ns.or(position.map(|it| it.span.duration_ns())));
        };
        let mut differing: HashSet<ProcessId> = HashSet::default();
        match &diagnosis.cause {
            Cause::Absent(ranks) => {
                ranks.iter().for_each(|id| {
                    add(*id, State { role: ABSENT, ..State::default() }, (None, None), None)
                });
            }
            Cause::Stuck(ranks) => {
                for (id, rank) in ranks.iter().filter_map(|id| self.hangs.ranks.get_key_value(id)) {
                    let Some(kernel) = rank.stuck_kernel() else { continue };
                    let (operation, line) =
                        (Some(short_name(&kernel.name, 60).into()), self.tree.line(kernel.node));
                    let time_ns =
                        self.hangs.last_seen_ns(rank) - kernel.time_ns.max(rank.last_work_ns);
                    add(
                        *id,
                        State { role: STUCK, operation, line, ..State::default() },
                        (None, None),
                        Some(time_ns),
                    );
                }
            }
            Cause::Differs { ranks, .. } => differing.extend(ranks),
            Cause::Deadlock(_) | Cause::Unknown => {}
        }
        for (blocked, waiter) in self.first_waits(diagnosis) {
            let is_main = std::ptr::eq(blocked, &diagnosis.blocked)
                || matches!(&diagnosis.cause, Cause::Deadlock(other) if std::ptr::eq(blocked, other));
            let state = State {
                role: match differing.contains(&waiter.process) {
                    true => DIFFERS,
                    false if is_main => WAITS,
                    false => ELSEWHERE,
                },
                operation: Some(waiter.operation.clone()),
                bytes: waiter.bytes,
                root: waiter.root,
                line: self.tree.line(waiter.node),
                ..State::default()
            };
            let place = (blocked.group.clone(), blocked.sequence);
            add(waiter.process, state, place, Some(waiter.wait.duration_ns()));
        }
        for (&id, rank) in &self.hangs.ranks {
            if rank.communicates && self.hangs.last_seen_ns(rank) > wait.start_ns() {
                add(id, State { role: ELSEWHERE, ..State::default() }, (None, None), None);
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.iter_mut().for_each(|(_, group)| group.ranks.sort());
        groups.sort_by_cached_key(|(state, group)| {
            let role = ROLES.iter().position(|role| *role == state.role);
            (role, usize::MAX - group.ranks.len(), group.ranks[0].clone())
        });
        groups
    }

    fn place(&self, line: Line) -> Option<String> {
        self.tree.location(line).brief(self.paths)
    }

    fn sentence(&self, state: &State, group: &Group) -> String {
        let who = list_ranks(&Vec::from_iter(&group.ranks));
        let who = who[..1].to_uppercase() + &who[1..];
        let has = if group.ranks.len() == 1 { "has" } else { "have" };
        let verb = |past: &str| if group.is_live { format!("{has} {past}") } else { past.into() };
        let at = self.place(state.line).map(|place| format!(" at {place}")).unwrap_or_default();
        let inside =
            state.inside.as_ref().map(|name| format!(" inside `{}`", short_name(name, 48)));
        let location = match (at.as_str(), inside) {
            ("", None) => None,
            (_, None) => Some(at.clone()),
            ("", Some(inside)) => Some(inside),
            (_, Some(inside)) => Some(format!("{at},{inside},")),
        };
        let time = duration(group.longest_ns.unwrap_or(0) as f64);
        let ending = state.ending.as_deref();
        if state.operation.is_none() {
            let then = ending.map(|ending| format!(", and then {ending}")).unwrap_or_default();
            return match (location, ending) {
                (Some(location), Some(ending)) if !group.has_stayed => {
                    format!("{who} {ending}{}.", location.trim_end_matches(','))
                }
                (Some(location), _) => {
                    format!("{who} {}{location} for {time}{then}.", verb("stayed"))
                }
                (None, Some(ending)) if !group.has_stayed => format!("{who} {ending}."),
                (None, _) if state.role == ABSENT => {
                    format!("{who} {} it{then}.", verb("never issued"))
                }
                (None, _) => format!("{who} {} in no collective.", verb("waited")),
            };
        }
        let what = operation(state, group.place.1);
        let details =
            state.bytes.map(|size| format!(" of {}", size_text(size))).unwrap_or_default()
                + &state.root.map(|root| format!(" with root {root}")).unwrap_or_default();
        let now = self.place(state.now).filter(|_| state.now != state.line);
        let now = now.map(|place| format!(", with the host at {place}")).unwrap_or_default();
        match state.role {
            STUCK => format!(
                "The GPU of {} {} in `{what}` for {time}, launched{at}.",
                who.to_lowercase(),
                if group.is_live { "has been" } else { "was" }
            ),
            _ if state.role == DIFFERS || group.longest_ns < Some(FLUSH_NS) => {
                format!("{who} issued {what}{details}{at}.")
            }
            _ => format!("{who} {} {time} in {what}{details}{at}{now}.", verb("waited")),
        }
    }

    fn row(&self, state: &State, group: &Group) -> HangRow {
        let Location { file, line, function } = self.tree.location(state.line);
        HangRow {
            role: state.role,
            ranks: list_ranks(&Vec::from_iter(&group.ranks)),
            count: group.ranks.len() as u64,
            rank: group.ranks[0].rank,
            pid: group.ranks[0].pid,
            operation: state.operation.clone(),
            group: group.place.0.clone(),
            sequence: group.place.1,
            bytes: state.bytes,
            waited_ns: group.longest_ns,
            now: self.place(state.now).filter(|_| state.now != state.line),
            inside: state.inside.clone(),
            ending: state.ending.clone(),
            file,
            line,
            function,
            source: self.tree.source(state.line),
        }
    }
}

/// Such as `allreduce #24`.
fn operation(state: &State, sequence: Option<u64>) -> String {
    let name = state.operation.as_deref().unwrap_or("a collective");
    sequence.map_or_else(|| name.into(), |sequence| format!("{name} #{sequence}"))
}

/// Formats a size without rounding, because two different sizes must not look the same.
fn size_text(size: u64) -> String {
    match size.is_multiple_of(1 << 20) && size < 1 << 29 {
        true => bytes(size as f64),
        false => counted(size, "byte", "bytes"),
    }
}

/// The headline and the next step. `ranks` names the ranks that cause the hang, and `first` is
/// their first group.
fn headline_and_next_step(
    diagnosis: &Diagnosis,
    ranks: &str,
    what: &str,
    first: Option<&(State, Group)>,
) -> (String, &'static str) {
    let has_died = first.is_some_and(|(state, group)| state.ending.is_some() && !group.has_stayed);
    let has_continued = diagnosis
        .blocked
        .waiters
        .iter()
        .all(|it| it.has_finished && it.wait.duration_ns() < FLUSH_NS);
    let name = if has_continued { "Mismatch" } else { "Hang" };
    let same_calls =
        "Every rank has to issue the same collectives, of the same sizes, in the same order.";
    match &diagnosis.cause {
        Cause::Differs { .. } if first.is_none() => {
            (format!("{name}: the ranks disagree on {what}"), same_calls)
        }
        Cause::Differs { has_skipped: true, .. } => {
            (format!("{name}: {ranks} skipped {what}"), same_calls)
        }
        Cause::Differs { .. } => (
            format!("{name}: {ranks} issued something else as {what}"),
            "Give that call the others' operation and size. If it belongs later in the program, \
             that rank has skipped an earlier collective.",
        ),
        Cause::Absent(_) if has_died => (
            format!("Hang: {ranks} ended and left the others in {what}"),
            if first.is_some_and(|(_, group)| group.has_exited_well) {
                "That rank issued fewer collectives than the others. Look for one that it skipped, \
                 an early return, or inputs of uneven length."
            } else {
                "Look for the cause in that rank's own output, or after SIGKILL in the system's log."
            },
        ),
        Cause::Absent(_) => (
            format!("Hang: {ranks} never arrived at {what}"),
            "Find what holds that rank up, or why it takes another path than the others.",
        ),
        Cause::Stuck(_) => (
            format!("Hang: the GPU of {ranks} never got to {what}"),
            "Find why that kernel does not end.",
        ),
        Cause::Deadlock(_) => (
            "Hang: ranks wait for each other in different collectives".into(),
            "Make all ranks issue these in one order, or put sends and receives in one group.",
        ),
        Cause::Unknown if diagnosis.blocked.untraced > 0 => (
            format!("Hang: {what} waits, and not for a rank of this trace"),
            "Put the traces of all hosts into one folder, and report on that.",
        ),
        Cause::Unknown => (
            format!("Hang: every rank issued {what}, and none finished it"),
            "A GPU may be stuck in an earlier kernel, which `cuscope ctl snapshot` or --hang-timeout \
             would name. Otherwise suspect the network (NCCL_DEBUG=INFO).",
        ),
    }
}
