//! One process's records, from its spooled frames to linked batches that always have an end.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use cupti_records::{
    Batch, Ending, Linker, Loss, LossCause, Process, ProcessEnd, ProcessId, Record, now_ns,
};
use cupti_spool::{Bookmark, Next, Spool, SpoolReader};
use cupti_stacks::Namer;
use serde::{Deserialize, Serialize};

use super::{RecordError, health};

/// The recorded command's pid, and its status once it has one.
pub(super) type Command = (u32, OnceLock<ExitStatus>);

/// How far a [`Stream`] has got. It is committed along with the records.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    place: [u64; 3],
    /// The last sign of life.
    pub seen_ns: i64,
    pub ended: bool,
}

/// Every stream's progress, by process id, as it is stored with a commit.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Positions {
    /// The first release stored this map alone, and so fails to read this. Otherwise it would take
    /// the streams that it cannot see for ended, and they would later be collected twice.
    pub streams: BTreeMap<i64, Progress>,
}

impl Positions {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let bare = |_| serde_json::from_slice(json).map(|streams| Self { streams });
        serde_json::from_slice(json).or_else(bare)
    }
}

#[derive(Debug)]
pub(super) struct Stream {
    id: ProcessId,
    pub reader: SpoolReader,
    namer: Namer,
    pub linker: Linker,
    process: Option<Process>,
    progress: Progress,
    /// The latest watermark that has come out of the linker.
    pub watermark_ns: Option<i64>,
    /// Why its last turn or its deletion failed. The other streams go on.
    pub failure: Option<RecordError>,
}

impl Stream {
    /// Goes on from `progress`, before which lay the descriptions and open ranges in `recap`.
    pub fn new(spool: &Spool, id: ProcessId, progress: Progress, recap: Vec<Record>) -> Self {
        let mut stream = Self {
            id,
            reader: spool.reader(id).resume(progress.place.into()),
            namer: Namer::new(),
            linker: Linker::new(),
            process: None,
            progress,
            watermark_ns: None,
            failure: None,
        };
        // The dataset has these already.
        stream.link(Batch::new(recap));
        stream.linker.drain();
        stream
    }

    pub fn progress(&self) -> Progress {
        Progress { place: self.reader.bookmark().into(), ..self.progress }
    }

    /// Goes up with every batch, and is the same when the spool is read again.
    pub fn position(&self) -> (Bookmark, bool) {
        (self.reader.bookmark(), self.progress.ended)
    }

    /// Whether nothing of it has been read, by this collector or an earlier one.
    pub fn is_unread(&self) -> bool {
        self.position() == Default::default()
    }

    /// Whether it holds the GPUs' health. That is no process's, so it has no watermark and no end.
    pub fn is_health(&self) -> bool {
        self.id == health::STREAM
    }

    /// The next linked batch, if there is one yet.
    pub fn read(&mut self, command: Option<&Command>) -> io::Result<Option<Batch>> {
        if self.progress.ended {
            return Ok(None);
        }
        let batch = match self.reader.read()? {
            Next::Batch(batch) => Some(batch),
            Next::Pending => None,
            Next::Ended if self.is_health() => {
                self.progress.ended = true;
                Some(Batch::default())
            }
            Next::Ended => self.missing_end(command),
        };
        Ok(batch.map(|batch| if self.is_health() { batch } else { self.link(batch) }))
    }

    fn link(&mut self, batch: Batch) -> Batch {
        let progress = &mut self.progress;
        progress.seen_ns = progress.seen_ns.max(batch.watermark_ns.unwrap_or(0));
        for record in &batch.records {
            match record {
                Record::Process(process) => {
                    progress.seen_ns = progress.seen_ns.max(process.start_ns);
                    self.process = Some(process.clone());
                }
                Record::ProcessEnd(_) => progress.ended = true,
                _ => {}
            }
        }
        let mut linked = self.linker.link(self.namer.name(batch));
        if progress.ended {
            linked.records.extend(self.linker.finish().records);
        }
        self.watermark_ns = linked.watermark_ns.or(self.watermark_ns);
        linked
    }

    /// The end of a process that died without writing one, or `None` if it is too early to tell.
    fn missing_end(&mut self, command: Option<&Command>) -> Option<Batch> {
        // Not even its first record may have been written, or have stayed whole.
        let seen_ns = Some(self.progress.seen_ns).filter(|it| *it > 0).unwrap_or_else(now_ns);
        let mut end = ProcessEnd::new(self.id, seen_ns, Ending::Unknown);
        let own_pid = self.process.as_ref().map(|process| process.pid);
        if let Some((_, status)) = command.filter(|(pid, _)| Some(i64::from(*pid)) == own_pid) {
            let status = status.get()?;
            end.ending = if status.signal().is_some() { Ending::Signalled } else { Ending::Exited };
            end.code = status.signal().or(status.code());
        }
        let loss = Loss::new(self.id, end.time_ns, LossCause::MissingEnd, 0)
            .with_detail("the process was killed, crashed or replaced before its last flush");
        Some(Batch::new(vec![loss.into(), end.into()]))
    }
}
