//! Chrome's trace format as torch.profiler, JAX and cuscope write it.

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
use self::splitter::Handed;
use crate::harvest::Harvest;
use crate::json::Position;
use crate::{Error, Remark};

pub struct Reader {
    path: PathBuf,
    handed: Receiver<Handed>,
    spent: Sender<Pieces>,
    events: Events,
}

impl Reader {
    pub fn new(path: &Path, text: Box<dyn Read + Send>, harvest: &Harvest) -> Result<Self, Error> {
        let (handed, spent) = splitter::spawn(path, text).map_err(Error::reading(path))?;
        Ok(Self { path: path.into(), handed, spent, events: Events::new(harvest) })
    }
}

impl crate::import::Reader for Reader {
    fn step(&mut self, harvest: &mut Harvest) -> Result<bool, Error> {
        let Self { path, events, .. } = self;
        let (pieces, ending) =
            self.handed.recv().map_err(io::Error::other).map_err(Error::reading(path))?;
        let taken = pieces.try_for_each(|piece| match piece {
            Piece::Member(key, value) => events.descriptions.header(key.raw(), value, harvest),
            Piece::Event(event) => events.take(event, harvest),
        });
        if let Some(format) = events.others.format {
            return Err(Error::other_format(path, format));
        }
        if let Err((reason, Position { line, byte })) = taken {
            return Err(Error::Malformed { path: path.clone(), line, byte, reason });
        }
        // The splitter may have ended.
        _ = self.spent.send(pieces);
        let Some(ending) = ending.transpose()? else { return Ok(true) };
        harvest.remarks.extend(ending.is_cut_off.then_some(Remark::CutOff));
        ending.repairs.finish(harvest);
        events.finish(harvest);
        Ok(false)
    }
}
