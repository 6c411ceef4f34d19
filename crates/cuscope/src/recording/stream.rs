//! One process's records, from its spooled frames to linked batches that always have an end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use cupti_records::{Batch, Ending, Linker, Loss, LossCause, Process, ProcessEnd, Record};
use cupti_spool::{Bookmark, Next, SpoolReader};
use serde::{Deserialize, Serialize};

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

#[derive(Debug)]
pub(super) struct Stream {
    pub reader: SpoolReader,
    pub linker: Linker,
    process: Option<Process>,
    progress: Progress,
    /// The latest watermark that has come out of the linker.
    pub watermark_ns: Option<i64>,
}

impl Stream {
    /// Goes on from `progress`, before which lay the descriptions and open ranges in `recap`.
    pub fn new(reader: SpoolReader, progress: Progress, recap: Vec<Record>) -> Self {
        let mut stream = Self {
            reader: reader.resume(progress.place.into()),
            linker: Linker::new(),
            process: None,
            progress,
            watermark_ns: None,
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

    /// The next linked batch, if there is one yet.
    pub fn read(&mut self, command: Option<&Command>) -> io::Result<Option<Batch>> {
        if self.progress.ended {
            return Ok(None);
        }
        let batch = match self.reader.read()? {
            Next::Batch(batch) => Some(batch),
            Next::Pending => None,
            Next::Ended => self.missing_end(command),
        };
        Ok(batch.map(|batch| self.link(batch)))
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
        let mut linked = self.linker.link(batch);
        if progress.ended {
            linked.records.extend(self.linker.finish().records);
        }
        self.watermark_ns = linked.watermark_ns.or(self.watermark_ns);
        linked
    }

    /// The end of a process that died without writing one, or `None` if it is too early to tell.
    fn missing_end(&mut self, command: Option<&Command>) -> Option<Batch> {
        let Some(process) = &self.process else {
            self.progress.ended = true;
            return Some(Batch::default());
        };
        let mut end = ProcessEnd::new(process.id, self.progress.seen_ns, Ending::Unknown);
        if let Some((_, status)) = command.filter(|(pid, _)| i64::from(*pid) == process.pid) {
            let status = status.get()?;
            end.ending = if status.signal().is_some() { Ending::Signalled } else { Ending::Exited };
            end.code = status.signal().or(status.code());
        }
        let loss = Loss::new(process.id, end.time_ns, LossCause::MissingEnd, 0)
            .with_detail("the process was killed, crashed or replaced before its last flush");
        Some(Batch::new(vec![loss.into(), end.into()]))
    }
}
