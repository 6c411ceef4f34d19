//! Reads Chrome's trace format as torch.profiler, JAX and cuscope write it.
//!
//! Two threads share the work. `splitter` scans the JSON into batches of `pieces`, and the caller's
//! thread turns those into records in `events`.

mod descriptions;
mod event;
mod events;
mod gpu;
mod host;
mod notices;
mod others;
mod pieces;
mod repairs;
mod splitter;
mod xla;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};

use self::events::Events;
use self::pieces::{Piece, Pieces};
use self::splitter::ScannedBatch;
use crate::builder::TraceBuilder;
use crate::json::Position;
use crate::{Error, Remark};

pub struct Reader {
    path: PathBuf,
    scanned_batches: Receiver<ScannedBatch>,
    recycled: Sender<Pieces>,
    events: Events,
}

impl Reader {
    pub fn new(
        path: &Path,
        text: Box<dyn Read + Send>,
        builder: &TraceBuilder,
    ) -> Result<Self, Error> {
        let (scanned_batches, recycled) =
            splitter::spawn(path, text).map_err(Error::reading(path))?;
        Ok(Self { path: path.into(), scanned_batches, recycled, events: Events::new(builder) })
    }
}

impl crate::import::Reader for Reader {
    fn step(&mut self, builder: &mut TraceBuilder) -> Result<bool, Error> {
        let Self { path, events, .. } = self;
        let (pieces, ending) =
            self.scanned_batches.recv().map_err(io::Error::other).map_err(Error::reading(path))?;
        let taken = pieces.try_for_each(|piece| match piece {
            Piece::Member(key, value) => events.descriptions.header(key.raw(), value, builder),
            Piece::Event(event) => events.take(event, builder),
        });
        if let Some(format) = events.others.format {
            return Err(Error::other_format(path, format));
        }
        if let Err((reason, Position { line, byte })) = taken {
            return Err(Error::Malformed { path: path.clone(), line, byte, reason });
        }
        // Return the buffer for reuse. The send fails harmlessly if the splitter has ended.
        _ = self.recycled.send(pieces);
        let Some(ending) = ending.transpose()? else { return Ok(true) };
        builder.remarks.extend(ending.is_cut_off.then_some(Remark::CutOff));
        ending.repairs.finish(builder);
        events.finish(builder);
        Ok(false)
    }
}
