//! Fits a page's data into the room that is left: JSON, gzipped, in base 64.
//!
//! The data has parts, each with a limit on its rows, frames or events. If it is too large, the
//! largest parts are made again with lower limits. Each part tells its reader what it then lacks.

use std::collections::HashMap;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use cupti_analysis::ShortPaths;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::dictionary::Dictionary;
use super::labels::Labels;

/// Data counts as compressed by at most this ratio, because the browser has to parse all of it
/// uncompressed.
const MAX_RATIO: usize = 8;
/// The part that is cut last, and how many times larger than any other it may be.
const FAVOURED: (&str, usize) = ("kernels", 4);

/// One attempt at building the data within the current limits.
pub(super) struct Parts<'a> {
    pub dictionary: Dictionary<'a>,
    limits: &'a HashMap<String, usize>,
    made: Vec<Part>,
}

struct Part {
    id: String,
    limit: usize,
    json: Vec<u8>,
    /// The dictionary texts that this part was the first to use.
    texts: Vec<u8>,
}

impl Parts<'_> {
    /// Adds a part. `make` is called with the part's current limit, which begins at `most`.
    pub fn add(
        &mut self,
        id: &str,
        most: usize,
        make: impl FnOnce(&mut Dictionary, usize) -> Value,
    ) {
        let (limit, mark) = (self.limits.get(id).copied().unwrap_or(most), self.dictionary.mark());
        let json = make(&mut self.dictionary, limit).to_string().into_bytes();
        let texts = self.dictionary.texts_since(mark).flat_map(str::bytes).collect();
        self.made.push(Part { id: id.into(), limit, json, texts });
    }

    fn to_json(&self) -> io::Result<Vec<u8>> {
        let mut json = format!(r#"{{"dictionary":{}"#, self.dictionary.to_json()).into_bytes();
        for part in &self.made {
            write!(json, r#","{}":"#, part.id)?;
            json.extend(&part.json);
        }
        json.push(b'}');
        Ok(json)
    }
}

/// Encodes the parts that `add` adds in at most `room` bytes. The result is larger only if no part
/// can shrink any more.
pub(super) fn pack(
    room: usize,
    (labels, paths): (&mut Labels, &ShortPaths),
    add: impl Fn(&mut Parts),
) -> io::Result<String> {
    let (room, mut limits) = (room / 4 * 3, HashMap::new());
    loop {
        let dictionary = Dictionary::new(labels, paths);
        let mut parts = Parts { dictionary, limits: &limits, made: Vec::new() };
        add(&mut parts);
        let json = parts.to_json()?;
        let mut made = parts.made;
        made.retain(|part| part.limit > 0);
        let mut size = json.len() / MAX_RATIO;
        if size <= room || made.is_empty() {
            let packed = gzip(&[&json], Compression::default())?;
            if packed.len() <= room || made.is_empty() {
                return Ok(BASE64_STANDARD.encode(packed));
            }
            size = packed.len();
        }
        let weights = made.iter().map(weight).collect::<io::Result<Vec<_>>>()?;
        let heaviest = weights.iter().copied().max().unwrap_or(0);
        let kept = (room as f64 / size as f64).clamp(0.1, 0.8);
        for (part, _) in made.into_iter().zip(weights).filter(|(_, it)| 2 * it >= heaviest) {
            limits.insert(part.id, (part.limit as f64 * kept) as usize);
        }
    }
}

fn weight(part: &Part) -> io::Result<usize> {
    let packed = gzip(&[&part.json, &part.texts], Compression::fast())?;
    let size = packed.len().max((part.json.len() + part.texts.len()) / MAX_RATIO);
    Ok(if part.id == FAVOURED.0 { size / FAVOURED.1 } else { size })
}

fn gzip(pieces: &[&[u8]], level: Compression) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
    encoder.finish()
}
