//! Keeps the binaries that a process's frames are in, and makes sure that they are the ones that ran.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use cupti_records::{Frame, Name};
use foldhash::HashMap;
use object::ReadCache;

use super::binary::{Binary, Call, Elf, build_id};
use super::files::RegularFile;

/// What the kernel adds to the path of a mapped file that was deleted or replaced.
pub(super) const DELETED: &str = " (deleted)";

/// Once the cached binaries exceed this size, all are dropped before another is read.
const MAX_KEPT_BYTES: u64 = 512 << 20;
/// What a binary is taken to cost even if it could not be read.
const BYTES_PER_BINARY: u64 = 4096;

type Shared = Arc<Mutex<Binary>>;
/// A file's path, its inode, and when it last changed.
type Version = (PathBuf, u64, i64);

/// The binaries that any process is using. The ranks of a job run the same ones.
static IN_USE: Mutex<Vec<(Version, Weak<Mutex<Binary>>)>> = Mutex::new(Vec::new());

/// One process's binaries.
#[derive(Default)]
pub(super) struct Binaries {
    /// By path and build id. `None` for one that gives no names.
    kept: HashMap<(Name, Option<Name>), Option<Shared>>,
    bytes: u64,
}

impl Binaries {
    /// The calls at an unnamed frame, outermost first, in a process traced from `start_ns`.
    pub fn calls_at(&mut self, frame: &Frame, start_ns: i64) -> Option<Vec<Call>> {
        // Until a frame is named, its `source` is the build id of its binary.
        let key = (frame.binary.clone()?, frame.source.clone());
        if !self.kept.contains_key(&key) {
            if self.bytes > MAX_KEPT_BYTES {
                *self = Self::default();
            }
            let binary = open(&key.0, key.1.as_deref(), start_ns).and_then(|it| share(&it));
            let bytes = binary.as_ref().and_then(|it| Some(it.lock().ok()?.bytes()));
            self.bytes += BYTES_PER_BINARY + bytes.unwrap_or(0);
            self.kept.insert(key.clone(), binary);
        }
        Some(self.kept.get(&key)?.as_ref()?.lock().ok()?.calls_at(frame.address?))
    }
}

/// The file at `path` if it is the one that ran: it has the same build id, or else has not changed.
fn open(path: &str, expected_id: Option<&str>, start_ns: i64) -> Option<RegularFile> {
    let Some(expected_id) = expected_id else {
        return RegularFile::open_named(path).filter(|file| file.changed_ns() <= start_ns);
    };
    let file = RegularFile::open_named(path.trim_end_matches(DELETED))?;
    let id = build_id(&Elf::parse(&ReadCache::new(&file.file)).ok()?)?;
    (id == expected_id).then_some(file)
}

fn share(file: &RegularFile) -> Option<Shared> {
    let version = (file.path.clone(), file.metadata.ino(), file.changed_ns());
    let find =
        |(known, binary): &(Version, Weak<_>)| binary.upgrade().filter(|_| *known == version);
    if let Some(binary) = IN_USE.lock().ok()?.iter().find_map(find) {
        return Some(binary);
    }
    let binary = Arc::new(Mutex::new(Binary::read(file)?));
    let mut in_use = IN_USE.lock().ok()?;
    in_use.retain(|(_, binary)| binary.strong_count() > 0);
    in_use.push((version, Arc::downgrade(&binary)));
    Some(binary)
}
