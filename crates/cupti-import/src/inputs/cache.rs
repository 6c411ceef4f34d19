//! Caches the inputs that are slow or impossible to read twice.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use super::{Input, STANDARD_INPUT, content, folder};
use crate::scratch::Scratch;
use crate::{Error, Note};

/// Lets several [imports](crate::Import::open_cached) of one trace share standard input, unpacked
/// archives and Nsight's exports. These lie in unnamed temporary files until the last clone is dropped.
#[derive(Clone, Debug, Default)]
pub struct FileCache(Arc<Mutex<HashMap<Key, Unpacked>>>);

/// An input's path and, since an archive may have one name twice, where its bytes are stored.
type Key = (PathBuf, Option<u64>);

/// The files that an input was unpacked or converted to.
#[derive(Clone, Debug, Default)]
pub(super) struct Unpacked {
    pub inputs: Vec<Input>,
    pub notes: Vec<Note>,
}

impl FileCache {
    /// Whether `path` is an archive or a folder of several files, and so may hold the traces of
    /// several machines. It is false for a pipe, which cannot be inspected without consuming it.
    pub fn holds_files(&self, path: &Path) -> bool {
        let input = match path {
            _ if path.as_os_str() == STANDARD_INPUT => self.standard_input().ok(),
            _ if path.is_file() => Some(Input::file(path.into(), 0, None)),
            _ if path.is_dir() => match folder::list(path).as_deref() {
                Ok([only]) => Some(only.clone()),
                _ => return true,
            },
            _ => None,
        };
        input.is_some_and(|it| it.open(&Arc::default()).is_ok_and(|it| it.format.is_archive()))
    }

    pub(super) fn standard_input(&self) -> Result<Input, Error> {
        let dash = Input::file(STANDARD_INPUT.into(), 0, None);
        let mut unpacked = self.get_or_make(&dash, || {
            let input = Input::file("standard input".into(), 0, None);
            if io::stdin().is_terminal() {
                return Err(Error::not_a_trace(&input.path, "it is a terminal"));
            }
            let copy = |file: &mut _| content::copy(&input.path, io::stdin().lock(), file);
            let inputs = vec![input.replaced_by(Scratch::default().append(copy)?)];
            Ok(Unpacked { inputs, notes: Vec::new() })
        })?;
        Ok(unpacked.inputs.remove(0))
    }

    pub(super) fn get_or_make(
        &self,
        input: &Input,
        make: impl FnOnce() -> Result<Unpacked, Error>,
    ) -> Result<Unpacked, Error> {
        let key = (input.path.clone(), input.stored.as_ref().map(|it| it.start));
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(unpacked) = known.get(&key) {
            return Ok(unpacked.clone());
        }
        make().inspect(|unpacked| _ = known.insert(key, unpacked.clone()))
    }
}
