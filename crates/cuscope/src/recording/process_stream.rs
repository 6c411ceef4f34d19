//! Turns one process's frames in the spool into linked batches, and adds the process's end if it died
//! without writing one.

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
pub(super) type CommandStatus = (u32, OnceLock<ExitStatus>);

/// The reader's place in the spool, and whether the process's end has been read.
pub(super) type Position = (Bookmark, bool);

/// How far a [`ProcessStream`] has been read. It is committed with the records, as JSON with these keys.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    place: [u64; 3],
    /// The latest time at which the process is known to have been alive.
    pub seen_ns: i64,
    pub ended: bool,
}

#[derive(Debug)]
pub(super) struct ProcessStream {
    id: ProcessId,
    pub reader: SpoolReader,
    namer: Namer,
    pub linker: Linker,
    process: Option<Process>,
    progress: Progress,
    /// The latest watermark that has come out of the linker.
    pub watermark_ns: Option<i64>,
    /// Why the last attempt to read or delete it failed. The other streams are still collected.
    pub failure: Option<RecordError>,
}

impl ProcessStream {
    /// A stream that is read from its start.
    pub fn new(spool: &Spool, id: ProcessId) -> Self {
        Self {
            id,
            reader: spool.reader(id),
            namer: Namer::new(),
            linker: Linker::new(),
            process: None,
            progress: Progress::default(),
            watermark_ns: None,
            failure: None,
        }
    }

    /// A stream that continues from a commit. See [`Linker::resume`] for `linker_state`.
    pub fn resume(
        spool: &Spool,
        id: ProcessId,
        progress: Progress,
        linker_state: Vec<Record>,
    ) -> Self {
        let reader = spool.reader(id).resume(progress.place.into());
        let mut stream = Self { reader, progress, ..Self::new(spool, id) };
        let state = Batch::new(linker_state);
        stream.observe(&state);
        stream.linker = Linker::resume(stream.namer.name(state).records);
        stream
    }

    pub fn progress(&self) -> Progress {
        Progress { place: self.reader.bookmark().into(), ..self.progress }
    }

    /// Increases with every batch. Reading the spool again gives the same positions.
    pub fn position(&self) -> Position {
        (self.reader.bookmark(), self.progress.ended)
    }

    /// Whether nothing of it has been read, by this collector or an earlier one.
    pub fn is_unread(&self) -> bool {
        self.position() == Default::default()
    }

    /// Whether this is the stream of GPU health samples, which has no process, watermark or end record.
    pub fn is_health(&self) -> bool {
        self.id == health::STREAM
    }

    /// The next linked batch, if there is one yet.
    pub fn read(&mut self, command: Option<&CommandStatus>) -> io::Result<Option<Batch>> {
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

    /// Notes what `batch` says about the process itself.
    fn observe(&mut self, batch: &Batch) {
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
    }

    fn link(&mut self, batch: Batch) -> Batch {
        self.observe(&batch);
        let mut linked = self.linker.link(self.namer.name(batch));
        if self.progress.ended {
            linked.records.extend(self.linker.finish().records);
        }
        self.watermark_ns = linked.watermark_ns.or(self.watermark_ns);
        linked
    }

    /// The end of a process that died without writing one, or `None` if it is too early to tell.
    fn missing_end(&mut self, command: Option<&CommandStatus>) -> Option<Batch> {
        // No time is known if not even the process's first record could be read.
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
