//! What a trace lacks: lost records, and work that never finished.

use cupti_records::{Catalog, Kind, Loss, LossCause, Name, ProcessId, Unfinished};

use crate::call_tree::{CallTree, Line, Location};
use crate::groups::{Groups, others, ranked};
use crate::table::row;
use crate::units::{Tally, counted, total};

row! {
    /// Records that one process lost for one cause.
    pub struct LossRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The operating system's process id.
        pid: Option<i64> => Id "pid",
        /// Why they are missing. Work that never finished is `unfinished`.
        cause: &'static str => Text "cause",
        /// How many, if that is known.
        count: Option<u64> => Count "records",
        /// What they were, or what went wrong.
        detail: Option<Name> => Text "detail",
    }
}

row! {
    /// Either work that began and has no usable times, grouped by name, stream, range and line, or
    /// the threads of a killed or running process that were last seen in the same stack.
    pub struct UnfinishedRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The operating system's process id.
        pid: Option<i64> => Id "pid",
        /// The device's ordinal.
        device: Option<u32> => Id "device",
        /// CUPTI's id of the stream.
        stream: Option<u32> => Id "stream",
        /// How many.
        count: u64 => Count "count",
        /// The kind of record that it would have been, or `thread`.
        kind: &'static str => Text "kind",
        /// The path of the range that launched it, from the outermost range.
        range: Option<Name> => Text "range",
        /// Its name, or a thread's innermost function.
        name: Option<Name> => Symbol "name",
        /// When the first was launched, since the Unix epoch.
        launch_ns: Option<i64> => Id,
        /// The id of the first of the threads.
        thread: Option<i64> => Id,
        /// When that thread was last sampled, since the Unix epoch.
        last_seen_ns: Option<i64> => Id,
        /// The file of its innermost function.
        innermost_file: Option<Name> => Path,
        /// The line in that file.
        innermost_line: Option<u32> => Id,
        ..line "The file of the user's line that launched it, or that the thread was at."
    }
}

impl UnfinishedRow {
    /// The [`kind`](Self::kind) of the rows that say where threads were.
    pub const THREAD: &str = "thread";
}

pub(crate) const UNFINISHED: &str = "unfinished";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct UnfinishedKey {
    process: ProcessId,
    kind: Kind,
    device: Option<u32>,
    stream: Option<u32>,
    name: Option<Name>,
    range: Option<Name>,
    line: Line,
}

#[derive(Debug, Default)]
pub(crate) struct Losses {
    lost: Groups<(ProcessId, &'static str, Option<Name>), u64>,
    /// How many, and the first launch.
    unfinished: Groups<UnfinishedKey, (u64, Option<i64>)>,
}

impl Losses {
    pub fn observe_loss(&mut self, loss: &Loss) {
        self.count(loss.process, loss.cause.label(), loss.detail.clone(), loss.count);
    }

    pub fn observe_unfinished(&mut self, work: &Unfinished, range: Option<Name>, line: Line) {
        self.count(work.process, UNFINISHED, Some(work.kind.label().into()), 1);
        let &Unfinished { process, kind, device, stream, .. } = work;
        let key =
            UnfinishedKey { process, kind, device, stream, name: work.name.clone(), range, line };
        let overflow = || UnfinishedKey {
            stream: None,
            name: Some(others()),
            range: None,
            line: Line::default(),
            ..key.clone()
        };
        let (count, first_ns) = self.unfinished.group(&key, overflow);
        *count += 1;
        *first_ns = first_ns.iter().copied().chain(work.origin.launch.map(|it| it.time_ns)).min();
    }

    fn count(&mut self, process: ProcessId, cause: &'static str, detail: Option<Name>, count: u64) {
        self.lost
            .group(&(process, cause, detail), || (process, cause, Some(others())))
            .tally(count);
    }

    pub fn loss_rows(&self, catalog: &Catalog) -> Vec<LossRow> {
        let rows = self.lost.iter().map(|((process, cause, detail), count)| LossRow {
            rank: catalog.process(*process).and_then(|it| it.rank),
            pid: catalog.process(*process).map(|it| it.pid),
            cause,
            count: Some(*count).filter(|count| *count > 0),
            detail: detail.clone(),
        });
        // Reports use the descriptions of processes and devices, but not those of threads or
        // streams, so only these two are losses.
        let forgotten = [Kind::Process, Kind::Device].into_iter().filter_map(|kind| {
            Some(LossRow {
                rank: None,
                pid: None,
                cause: LossCause::Forgotten.label(),
                count: Some(Some(catalog.forgotten(kind)).filter(|count| *count > 0)?),
                detail: Some(kind.label().into()),
            })
        });
        ranked(rows.chain(forgotten), |row| row.count.unwrap_or(u64::MAX))
    }

    /// In order of launch, so that the first row of a stream is what blocked it.
    pub fn unfinished_rows(&self, catalog: &Catalog, tree: &CallTree) -> Vec<UnfinishedRow> {
        let rows = self.unfinished.iter().map(|(key, &(count, launch_ns))| {
            let Location { file, line, function } = tree.location(key.line);
            UnfinishedRow {
                rank: catalog.process(key.process).and_then(|it| it.rank),
                pid: catalog.process(key.process).map(|it| it.pid),
                device: key.device,
                stream: key.stream,
                count,
                kind: key.kind.label(),
                range: key.range.clone(),
                name: key.name.clone(),
                launch_ns,
                file,
                line,
                function,
                source: tree.source(key.line),
                thread: None,
                last_seen_ns: None,
                innermost_file: None,
                innermost_line: None,
            }
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| row.launch_ns.unwrap_or(i64::MAX));
        rows
    }
}

/// A sentence for each cause among `rows`.
pub(crate) fn in_words(rows: &[LossRow]) -> Vec<String> {
    let causes = LossCause::ALL.iter().copied().map(Some).chain([None]);
    causes.filter_map(|cause| sentence(cause, rows)).collect()
}

fn sentence(cause: Option<LossCause>, rows: &[LossRow]) -> Option<String> {
    const DETAILS_SHOWN: usize = 3;
    let label = cause.map_or(UNFINISHED, LossCause::label);
    let rows: Vec<_> = rows.iter().filter(|row| row.cause == label).collect();
    rows.first()?;
    let count = total(rows.iter().filter_map(|row| row.count));
    let records = if count == 0 { "Records".into() } else { counted(count, "record", "records") };
    let mut text = match cause {
        None => format!("{records} of unfinished work, left out of all times"),
        Some(LossCause::Dropped) => format!("{records} lost: CUPTI or the GPU ran out of room"),
        Some(LossCause::Overflow) if count == 0 => {
            "Some detail was left out to bound memory".into()
        }
        Some(LossCause::Overflow) => format!("{records} lost: the recorder fell behind"),
        Some(LossCause::Undecodable) => format!("{records} lost: damaged or not understood"),
        Some(LossCause::Unwritten) => format!("{records} lost: writing failed"),
        Some(LossCause::Expired) => format!("{records} expired: only the newest were kept"),
        Some(LossCause::Unmodelled) => format!("{records} not imported: cuscope has no such kind"),
        Some(LossCause::MissingEnd) => "The end of the trace is missing".into(),
        Some(LossCause::Unavailable) => "Some recording could not start".into(),
        Some(LossCause::Untraced) => "Some GPU work may be missing".into(),
        Some(LossCause::MissingFile) => format!("{records} lost: files of the dataset are missing"),
        Some(LossCause::Unverified) => "The trace's completeness is unknown".into(),
        Some(LossCause::Forgotten) => {
            format!("{} left out to bound memory", counted(count, "description", "descriptions"))
        }
        Some(other) => format!("{records} lost: {other}"),
    };
    let mut details: Vec<&str> = Vec::new();
    for detail in rows.iter().filter_map(|row| row.detail.as_deref()) {
        if details.len() <= DETAILS_SHOWN && !details.contains(&detail) {
            details.push(if details.len() < DETAILS_SHOWN { detail } else { "…" });
        }
    }
    if !details.is_empty() {
        text += &format!(" ({})", details.join("; "));
    }
    Some(text + ".")
}
