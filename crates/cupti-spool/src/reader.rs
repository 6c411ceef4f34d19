//! Follows one writer's frames, while it writes or long after it died.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use cupti_records::{
    Batch, Ending, Interner, Loss, LossCause, Process, ProcessEnd, ProcessId, Record, now_ns,
};

use crate::files::{LIMIT_OFFSET, RESERVE_OFFSET, StreamFiles, if_found, open_to_read};
use crate::frame::{self, HEADER_BYTES, Header};
use crate::version;

/// The segment number in a bookmark after the very last frame has been read. That is the frame
/// which a dead writer leaves in its presence file.
const PAST_THE_END: u64 = u64::MAX;

/// What a [`SpoolReader`] found.
#[derive(Debug)]
pub enum Next {
    /// The next frame's records, after a [`Loss`] if frames before it were damaged.
    Batch(Batch),
    /// Nothing yet. The writer is alive.
    Pending,
    /// The writer is gone, and all that it left has been read.
    Ended,
}

/// A reader's position, from which another reader can resume without yielding a record twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark {
    segment: u64,
    offset: u64,
    /// The serial number of the next record.
    serial: u64,
}

impl From<Bookmark> for [u64; 3] {
    fn from(Bookmark { segment, offset, serial }: Bookmark) -> Self {
        [segment, offset, serial]
    }
}

impl From<[u64; 3]> for Bookmark {
    fn from([segment, offset, serial]: [u64; 3]) -> Self {
        Self { segment, offset, serial }
    }
}

/// Reads the records of one process from a [`Spool`](crate::Spool).
#[derive(Debug)]
pub struct SpoolReader {
    process: ProcessId,
    spool: PathBuf,
    /// Found by the first read.
    files: Option<StreamFiles>,
    place: Bookmark,
    names: Interner,
    buffer: Vec<u8>,
    bytes_read: u64,
    bytes_released: u64,
    /// The writer's limit, or 0 until that is known.
    limit_bytes: u64,
}

impl SpoolReader {
    pub(crate) fn new(spool: PathBuf, process: ProcessId) -> Self {
        Self {
            process,
            spool,
            files: None,
            place: Bookmark::default(),
            names: Interner::new(),
            buffer: Vec::new(),
            bytes_read: 0,
            bytes_released: 0,
            limit_bytes: 0,
        }
    }

    fn files(&mut self) -> io::Result<StreamFiles> {
        let files = match &self.files {
            Some(files) => files,
            None => self.files.insert(StreamFiles::find(&self.spool, self.process)?),
        };
        if !version::is_known(files.version) {
            return Err(version::unknown(files.version));
        }
        if self.limit_bytes == 0 {
            self.limit_bytes = files.number_at(LIMIT_OFFSET)?;
        }
        Ok(files.clone())
    }

    /// Goes on from where an earlier reader of the same process stopped.
    #[must_use]
    pub fn resume(mut self, bookmark: Bookmark) -> Self {
        self.place = bookmark;
        self
    }

    /// The place after the last batch.
    pub fn bookmark(&self) -> Bookmark {
        self.place
    }

    /// How many bytes of frames this reader has been through.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// Whether a quarter of the writer's limit has been read since the last [release](Self::release).
    pub fn should_release(&self) -> bool {
        self.limit_bytes > 0 && self.bytes_read - self.bytes_released > self.limit_bytes / 4
    }

    /// Deletes the segments that have been read, which gives the writer that much room again.
    pub fn release(&mut self) -> io::Result<()> {
        self.bytes_released = self.bytes_read;
        let files = self.files()?;
        let mut read = files.segments()?.into_iter().filter(|number| *number < self.place.segment);
        read.try_for_each(|number| if_found(fs::remove_file(files.segment(number))).map(drop))
    }

    /// Reads one frame. It never waits for the writer.
    ///
    /// A stream of a version that this crate does not know gives an error of the kind
    /// [`Unsupported`](io::ErrorKind::Unsupported), and must be kept.
    pub fn read(&mut self) -> io::Result<Next> {
        let files = self.files()?;
        let Bookmark { segment, offset, serial } = self.place;
        if let Some(mut file) = open_to_read(&files.segment(segment))?
            && let Some(header) = self.header_at(&mut file, offset)?
            && let Some(batch) = self.accept(&mut file, header, segment, offset)?
        {
            return Ok(Next::Batch(batch));
        }

        // Check this before reading again. A segment is sealed if its writer is dead or has begun a
        // later one. It cannot grow any more, so a bad frame in it is damage and not a write in
        // progress.
        let live = files.is_live()?;
        let segments = files.segments()?;
        let mut expected_serial = serial;
        for &number in segments.iter().filter(|number| **number >= segment) {
            let sealed = !live || Some(&number) != segments.last();
            let start = if number == segment { offset } else { 0 };
            let Some(file) = open_to_read(&files.segment(number))? else { continue };
            if let Some(batch) = self.search(file, number, start, sealed, &mut expected_serial)? {
                return Ok(Next::Batch(batch));
            }
        }
        if live { Ok(Next::Pending) } else { self.read_remainder(&files, expected_serial) }
    }

    /// Finds the next valid frame of a segment. Damaged frames on the way raise `expected_serial`, from
    /// which the number of lost records follows.
    fn search(
        &mut self,
        mut file: File,
        segment: u64,
        mut offset: u64,
        sealed: bool,
        expected_serial: &mut u64,
    ) -> io::Result<Option<Batch>> {
        const WINDOW_BYTES: usize = 64 << 10;
        if offset == 0 {
            self.check_version(&mut file, offset)?;
        }
        loop {
            self.fill(&mut file, offset, if sealed { WINDOW_BYTES } else { HEADER_BYTES })?;
            let mut starts = self.buffer.windows(HEADER_BYTES).zip(offset..);
            match starts.find_map(|(bytes, at)| Some((Header::parse(bytes)?, at))) {
                Some((header, at)) => {
                    let batch = self.accept(&mut file, header, segment, at)?;
                    if batch.is_some() || !sealed {
                        return Ok(batch);
                    }
                    *expected_serial = header.end().max(*expected_serial);
                    offset = at + HEADER_BYTES as u64;
                }
                None if self.buffer.len() < WINDOW_BYTES => return Ok(None),
                None => offset += (WINDOW_BYTES - HEADER_BYTES) as u64,
            }
        }
    }

    /// Fails on a frame of a later format, which would otherwise be skipped as damage.
    fn check_version(&mut self, file: &mut File, offset: u64) -> io::Result<()> {
        self.fill(file, offset, HEADER_BYTES)?;
        frame::later_version(&self.buffer).map_or(Ok(()), |it| Err(version::unknown(it)))
    }

    /// After a dead writer's segments: the frame that it left in its presence file, or else a loss that
    /// counts the records of its truncated last frame.
    fn read_remainder(&mut self, files: &StreamFiles, expected_serial: u64) -> io::Result<Next> {
        if self.place.segment == PAST_THE_END {
            return Ok(Next::Ended);
        }
        if let Some(mut file) = open_to_read(&files.presence())? {
            self.check_version(&mut file, RESERVE_OFFSET)?;
            if let Some(header) = self.header_at(&mut file, RESERVE_OFFSET)?
                && let Some(batch) = self.accept(&mut file, header, PAST_THE_END, RESERVE_OFFSET)?
            {
                return Ok(Next::Batch(batch));
            }
        }
        if self.place.serial == 0
            && let Some((pid, program)) = files.label()?
        {
            self.place.segment = PAST_THE_END;
            return Ok(Next::Batch(unwritten_process(self.process, pid, &program)));
        }
        let gap = self.skip_to(expected_serial);
        Ok(gap.map_or(Next::Ended, |loss| Next::Batch(Batch::new(vec![loss]))))
    }

    fn header_at(&mut self, file: &mut File, offset: u64) -> io::Result<Option<Header>> {
        self.fill(file, offset, HEADER_BYTES)?;
        Ok(Header::parse(&self.buffer))
    }

    /// Moves past the frame at `offset` and returns its records, if it is valid and not yet read.
    fn accept(
        &mut self,
        file: &mut File,
        header: Header,
        segment: u64,
        offset: u64,
    ) -> io::Result<Option<Batch>> {
        if header.first < self.place.serial {
            return Ok(None);
        }
        self.fill(file, offset + HEADER_BYTES as u64, header.payload_bytes)?;
        let Some(mut batch) = header.decode(&self.buffer, &mut self.names) else { return Ok(None) };
        batch.records.splice(..0, self.skip_to(header.first));
        let length = header.frame_bytes() as u64;
        self.place = Bookmark { segment, offset: offset + length, serial: header.end() };
        self.bytes_read += length;
        Ok(Some(batch))
    }

    /// Skips the unread records before `serial`, and returns a loss that counts them.
    fn skip_to(&mut self, serial: u64) -> Option<Record> {
        let missing = serial - std::mem::replace(&mut self.place.serial, serial);
        (missing > 0).then(|| {
            let loss = Loss::new(self.process, now_ns(), LossCause::Undecodable, missing);
            loss.with_detail("a frame of the spool was cut or damaged").into()
        })
    }

    fn fill(&mut self, file: &mut File, offset: u64, bytes: usize) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.reserve(bytes);
        file.seek(SeekFrom::Start(offset))?;
        file.take(bytes as u64).read_to_end(&mut self.buffer).map(drop)
    }
}

/// The whole stream of a process that could write nothing but its name.
fn unwritten_process(id: ProcessId, pid: i64, program: &str) -> Batch {
    let mut process = Process::new(id, "", pid, now_ns());
    process.name = Some(program.into());
    let loss = Loss::new(id, process.start_ns, LossCause::Unwritten, 0)
        .with_detail(format!("process {pid} ({program}) was not traced: it had no room to write, on the disk or under `ulimit -f`"));
    let end = ProcessEnd::new(id, process.start_ns, Ending::Unknown);
    Batch::new(vec![process.into(), loss.into(), end.into()])
}
