//! The text of the lines that frames point at.
//!
//! The text must be what the process ran. So a file is cached at its first use, which makes later
//! edits harmless. A file that was edited between the start of the process and its first use gives
//! no text.

use std::collections::VecDeque;
use std::io::Read;

use cupti_records::{Frame, Language, Name, Owner};
use encoding_rs::Encoding;
use foldhash::HashMap;

use super::files::{RegularFile, name_of};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_KEPT_BYTES: usize = 32 << 20;
/// What a file takes besides its path and its text.
const BYTES_PER_FILE: usize = 128;
const MAX_CHARACTERS: usize = 200;

/// One process's source files.
#[derive(Default)]
pub(super) struct Sources {
    /// `None` for a file that gives no text.
    files: HashMap<Name, Option<Text>>,
    /// Each file's path and size, oldest first.
    order: VecDeque<(Name, usize)>,
    bytes: usize,
}

struct Text {
    bytes: Vec<u8>,
    /// Where each line begins.
    starts: Vec<u32>,
    /// `None` for UTF-8.
    encoding: Option<&'static Encoding>,
    modified_ns: i64,
}

impl Sources {
    /// The text of a frame's line, in a process that began at `start_ns`. A compiled frame's file must
    /// also be no newer than its binary, which is from `built_ns`.
    pub fn line(&mut self, frame: &Frame, start_ns: i64, built_ns: Option<i64>) -> Option<Name> {
        let (path, line) = (frame.file.as_ref()?, frame.line?);
        if !self.files.contains_key(path) {
            // A binary that was built while the process ran is still known by its build id.
            let limit_ns = start_ns.max(built_ns.unwrap_or(0));
            let file = RegularFile::open_named(path)
                .filter(|file| file.changed_ns() <= limit_ns || is_generated(frame, path));
            self.keep(path, file.and_then(|file| Text::read(&file, frame.language)));
        }
        let text = self.files.get(path)?.as_ref()?;
        built_ns.is_none_or(|built_ns| text.modified_ns <= built_ns).then(|| text.line(line))?
    }

    /// The line of a frame's file that has the [expected text](crate::expected_text): the frame's own
    /// line, or else the only such line.
    pub fn find(&mut self, frame: &Frame, start_ns: i64, expected: &Name) -> Option<u32> {
        let is_expected = |line: Name| crate::expected_text::of(&line) == *expected;
        if self.line(frame, start_ns, None).is_some_and(is_expected) {
            return frame.line;
        }
        let text = self.files.get(frame.file.as_ref()?)?.as_ref()?;
        let mut found =
            (1..=text.starts.len() as u32).filter(|it| text.line(*it).is_some_and(is_expected));
        found.next().filter(|_| found.next().is_none())
    }

    fn keep(&mut self, path: &Name, text: Option<Text>) {
        let own = text.as_ref().map_or(0, |it| it.bytes.len() + size_of_val(it.starts.as_slice()));
        let bytes = BYTES_PER_FILE + path.len() + own;
        self.bytes += bytes;
        while self.bytes > MAX_KEPT_BYTES
            && let Some((oldest, bytes)) = self.order.pop_front()
        {
            self.files.remove(&oldest);
            self.bytes -= bytes;
        }
        self.order.push_back((path.clone(), bytes));
        self.files.insert(path.clone(), text);
    }
}

/// Shortens an already trimmed source line to the 200 characters that a frame stores. Returns
/// `None` for an empty line.
pub fn source_text(line: &str) -> Option<Name> {
    match line.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => Some(format!("{}…", &line[..end]).into()),
        None => (!line.is_empty()).then(|| line.into()),
    }
}

/// Whether the program wrote the file as it ran. One that is named by a hash is never edited.
fn is_generated(frame: &Frame, path: &str) -> bool {
    let stem = name_of(path).split('.').next().unwrap_or_default();
    let is_hash = stem.len() >= 32
        && stem.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
        && stem.bytes().any(|it| it.is_ascii_digit());
    frame.language == Language::Python && (frame.owner == Owner::Generated || is_hash)
}

impl Text {
    fn read(file: &RegularFile, language: Language) -> Option<Self> {
        let length = Some(file.metadata.len()).filter(|it| *it <= MAX_FILE_BYTES)?;
        let mut bytes = Vec::with_capacity(length as usize);
        (&file.file).take(length).read_to_end(&mut bytes).ok()?;
        file.is_unchanged().then(|| Self::new(bytes, language, file.modified_ns()))
    }

    fn new(mut bytes: Vec<u8>, language: Language, modified_ns: i64) -> Self {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        // To Python and to compilers, a lone CR ends a line and a form feed does not.
        let ends = memchr::memchr2_iter(b'\n', b'\r', &bytes)
            .filter(|at| !bytes[*at..].starts_with(b"\r\n"));
        let starts = [0].into_iter().chain(ends.map(|at| at as u32 + 1)).collect();
        let mut text = Self { bytes, starts, encoding: None, modified_ns };
        if language == Language::Python {
            text.encoding = text.declared_encoding().filter(|it| *it != encoding_rs::UTF_8);
        }
        text
    }

    fn raw_line(&self, number: u32) -> Option<&[u8]> {
        let index = number.checked_sub(1)? as usize;
        let end = self.starts.get(index + 1).map_or(self.bytes.len(), |it| *it as usize);
        Some(self.bytes[*self.starts.get(index)? as usize..end].trim_ascii())
    }

    fn line(&self, number: u32) -> Option<Name> {
        let bytes = self.raw_line(number)?;
        // No character takes more than four bytes.
        let bytes = &bytes[..bytes.len().min(4 * (MAX_CHARACTERS + 1))];
        let text = match self.encoding {
            Some(encoding) => Name::new(encoding.decode_without_bom_handling(bytes).0),
            None => Name::from_bytes(bytes),
        };
        source_text(&text)
    }

    /// What a comment such as `# -*- coding: latin-1 -*-` on one of the first two lines declares.
    fn declared_encoding(&self) -> Option<&'static Encoding> {
        let lines = (1..=2).map_while(|number| self.raw_line(number));
        let mut comments = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
        comments.find_map(|comment| {
            let comment = String::from_utf8_lossy(comment).to_lowercase().replace('_', "-");
            let value =
                comment.split("coding").skip(1).find_map(|it| it.strip_prefix([':', '=']))?;
            let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
            encoding_named(value.trim_start().split(|letter| !is_in_name(letter)).next()?)
        })
    }
}

/// Looks up an encoding. `encoding_rs` knows only the web's names, so Python's others are mapped
/// first.
fn encoding_named(name: &str) -> Option<&'static Encoding> {
    let name = match name {
        "cp932" => "shift-jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "latin" => "latin1",
        _ if name.starts_with("latin-1-") || name.starts_with("iso-8859-1-") => "latin1",
        _ => name,
    };
    let labels = [name.into(), name.replace('-', "")];
    labels.iter().find_map(|label: &String| Encoding::for_label_no_replacement(label.as_bytes()))
}
