//! A frame: a header, and records that can be read without any other frame.
//!
//! | bytes | little-endian header field |
//! | --- | --- |
//! | 4 | `CSP`, and the format's version counted from the character `0` |
//! | 4 | length of the payload |
//! | 8 | serial number of the first record, so that a gap has a known size |
//! | 4 | number of records |
//! | 8 | watermark, or 0 |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the header so far |

use cupti_records::{Batch, Interner, Record};

use crate::codec::{Decoder, Encoder, Wire};
use crate::version;

const MAGIC: &[u8] = b"CSP";
pub(crate) const HEADER_BYTES: usize = 36;
/// A frame is closed once it has this much.
const FULL_BYTES: usize = 256 << 10;
/// No frame is longer, so a header cannot make a reader allocate more.
pub(crate) const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    version: u32,
    pub payload_bytes: usize,
    pub first: u64,
    pub count: u32,
    watermark_ns: i64,
    checksum: u32,
}

impl Header {
    /// The header that `bytes` start with, if it is whole and undamaged.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (fields, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        let version = version_of(fields).filter(|it| version::is_known(*it))?;
        let mut rest = &fields[MAGIC.len() + 1..];
        let header = Self {
            version,
            payload_bytes: u32::from_le_bytes(take(&mut rest)?) as usize,
            first: u64::from_le_bytes(take(&mut rest)?),
            count: u32::from_le_bytes(take(&mut rest)?),
            watermark_ns: i64::from_le_bytes(take(&mut rest)?),
            checksum: u32::from_le_bytes(take(&mut rest)?),
        };
        let sound = crc32fast::hash(fields) == u32::from_le_bytes(*checksum);
        (sound && header.frame_bytes() <= MAX_BYTES).then_some(header)
    }

    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.payload_bytes
    }

    /// The serial number that follows this frame's last.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    /// The records of the payload that `bytes` start with, if it is whole and undamaged.
    pub fn decode(&self, bytes: &[u8], names: &mut Interner) -> Option<Batch> {
        let payload = bytes.get(..self.payload_bytes)?;
        if crc32fast::hash(payload) != self.checksum {
            return None;
        }
        let mut input = Decoder::new(payload, self.version, names);
        let mut batch = Batch::new(Vec::with_capacity(payload.len().min(self.count as usize)));
        for _ in 0..self.count {
            batch.records.push(Record::get(&mut input)?);
        }
        batch.watermark_ns = (self.watermark_ns != 0).then_some(self.watermark_ns);
        Some(batch)
    }
}

fn version_of(bytes: &[u8]) -> Option<u32> {
    Some(bytes.strip_prefix(MAGIC)?.first()?.wrapping_sub(b'0').into())
}

/// The version of the frame that `bytes` start with, if it is a later one.
///
/// A later header need not have its checksum where ours has, so any higher digit counts as a
/// version without a check. Any other byte there counts as damage. From version 10 on, only the file
/// names can show the version.
pub(crate) fn later_version(bytes: &[u8]) -> Option<u32> {
    version_of(bytes).filter(|it| (version::CURRENT + 1..10).contains(it))
}

/// Splits off the first `N` bytes.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Encodes into `out` one frame with as many of `records` as fill it, and returns how many it took.
/// The frame gets the watermark only if it holds all of `records`.
pub(crate) fn encode(
    out: &mut Encoder,
    first: u64,
    records: &[Record],
    watermark_ns: Option<i64>,
) -> usize {
    out.reset();
    out.bytes.resize(HEADER_BYTES, 0);
    let mut count = 0;
    while count < records.len() && out.bytes.len() < FULL_BYTES {
        records[count].put(out);
        count += 1;
    }
    let (header, payload) = out.bytes.split_at_mut(HEADER_BYTES);
    let fields = [
        MAGIC,
        &[b'0' + version::CURRENT as u8],
        &(payload.len() as u32).to_le_bytes(),
        &first.to_le_bytes(),
        &(count as u32).to_le_bytes(),
        &watermark_ns.filter(|_| count == records.len()).unwrap_or(0).to_le_bytes(),
        &crc32fast::hash(payload).to_le_bytes(),
    ]
    .concat();
    header.copy_from_slice(&[&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat());
    count
}

/// Why a frame of more than [`MAX_BYTES`] is not written.
pub(crate) fn too_large() -> std::io::Error {
    std::io::Error::other("a record is larger than 16 MiB")
}
