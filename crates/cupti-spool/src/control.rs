//! The control file, through which `cuscope ctl` starts, stops and flushes the writers of a spool.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::files;
use crate::frame::take;

/// After this long the change is made without the lock. Its holder is then a stopped process, or a
/// forked child that inherited it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// What every writer of a spool is asked to do. Writers read it a few times a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    /// Goes up with every change. A writer acknowledges it once it has applied the change and flushed.
    pub generation: u64,
    /// Whether to trace. `None` leaves that to the settings that the job started with.
    pub tracing: Option<bool>,
    /// Goes up to ask for a snapshot: a flush that also records the work that has not finished.
    pub snapshots: u64,
    /// Of a million launches of a graph, how many have their nodes traced. `None` leaves that to the
    /// settings that the job started with.
    pub graph_nodes_per_million: Option<u32>,
}

impl Control {
    pub(crate) fn load(path: &Path) -> io::Result<Self> {
        files::open_to_read(path)?.map_or(Ok(Self::default()), |file| Self::read(&file))
    }

    /// Stores the next generation, and returns its number.
    pub(crate) fn change(path: &Path, change: impl FnOnce(&mut Self)) -> io::Result<u64> {
        let file = files::open_private(path)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
        let changed = Self::read(&file).and_then(|mut control| {
            change(&mut control);
            control.generation += 1;
            file.write_all_at(&control.to_bytes(), 0).map(|()| control.generation)
        });
        // Closing the file would not release the lock if a child has been forked meanwhile.
        _ = file.unlock();
        changed
    }

    /// Reads until two reads give the same bytes, because a single read may see a half-done write.
    fn read(file: &File) -> io::Result<Self> {
        let mut earlier = None;
        loop {
            let mut bytes = [0; 32];
            let length = file.read_at(&mut bytes, 0)?;
            let control = Self::from_bytes(&bytes[..length]).unwrap_or_default();
            if earlier.replace(control) == Some(control) {
                return Ok(control);
            }
        }
    }

    fn to_bytes(self) -> Vec<u8> {
        let tracing = self.tracing.map_or(0, |on| 1 + u64::from(on));
        let share = self.graph_nodes_per_million.map_or(0, |it| 1 + u64::from(it));
        [self.generation, tracing, self.snapshots, share].map(u64::to_le_bytes).concat()
    }

    fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let mut number = || take(&mut bytes).map(u64::from_le_bytes);
        let (generation, tracing, snapshots) = (number()?, number()?, number()?);
        // The first release wrote no fourth number.
        let share = number().and_then(|it| it.checked_sub(1)?.try_into().ok());
        let tracing = (tracing != 0).then_some(tracing == 2);
        Some(Self { generation, tracing, snapshots, graph_nodes_per_million: share })
    }
}
