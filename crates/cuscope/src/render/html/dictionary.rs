//! The texts, lines, frames and stacks that the parts of a page's data refer to by number.
//!
//! `page/src/data.js` reads what this writes.

use cupti_analysis::ShortPaths;
use cupti_analysis::detail::{SourceLine, is_wrapper};
use cupti_records::{Frame, Name, Owner};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::labels::Labels;

/// The limit on the length of a text. It is that of a demangled name.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// A file and a line of it, or with no file a function.
type LineKey = (Option<Name>, Option<u32>, Option<Name>);

/// What a bar of a flame graph or a level of a stack stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FrameEntry {
    /// `user`, `library`, `wrapper`, `range`, `group` or `work`.
    pub kind: &'static str,
    pub name: usize,
    /// The index of its source line, for a frame of the user's code.
    pub line: Option<usize>,
    /// The index of its file or binary, for a frame of a library.
    pub file: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Dictionary<'a> {
    labels: &'a mut Labels,
    paths: &'a ShortPaths,
    /// Each text, with its short form if it is a kernel's name or a path.
    texts: IndexMap<Name, Option<String>>,
    /// Each source line, with the text indices of its function and of its source text.
    lines: IndexMap<LineKey, [Option<usize>; 2]>,
    frames: IndexSet<FrameEntry>,
    /// A caller's stack, and a frame.
    stacks: IndexSet<(Option<usize>, usize)>,
}

impl<'a> Dictionary<'a> {
    pub fn new(labels: &'a mut Labels, paths: &'a ShortPaths) -> Self {
        let (texts, lines, frames, stacks) = Default::default();
        Self { labels, paths, texts, lines, frames, stacks }
    }

    pub fn text(&mut self, text: &Name) -> usize {
        self.texts
            .get_index_of(text)
            .unwrap_or_else(|| self.texts.insert_full(text.clone(), None).0)
    }

    pub fn optional(&mut self, text: &Option<Name>) -> Option<usize> {
        text.as_ref().map(|text| self.text(text))
    }

    /// A kernel's name, which the page shows by its label.
    pub fn symbol(&mut self, name: &Name) -> usize {
        let index = self.text(name);
        self.texts[index].get_or_insert_with(|| self.labels.of(name).into());
        index
    }

    /// A path, which the page shows by its short form.
    pub fn path(&mut self, path: &Name) -> usize {
        let index = self.text(path);
        self.texts[index].get_or_insert_with(|| self.paths.of(path).into());
        index
    }

    pub fn line(&mut self, line: &SourceLine) -> usize {
        self.place(&line.file, line.line, &line.function, &line.source)
    }

    /// Like [`line`](Self::line), for the cells of a row. Returns `None` if they name no line.
    pub fn line_of_row(
        &mut self,
        (file, line): (&Option<Name>, Option<u32>),
        (function, source): (&Option<Name>, &Option<Name>),
    ) -> Option<usize> {
        (file.is_some() || function.is_some()).then(|| self.place(file, line, function, source))
    }

    fn place(
        &mut self,
        file: &Option<Name>,
        line: Option<u32>,
        function: &Option<Name>,
        source: &Option<Name>,
    ) -> usize {
        file.iter().for_each(|file| _ = self.path(file));
        let new = [self.optional(function), self.optional(source)];
        let entry = self.lines.entry(line_key(file, line, function));
        let index = entry.index();
        let [function, source] = entry.or_insert(new);
        // A comprehension or a lambda shares its line with the function around it.
        let is_inner = |at: &usize| self.texts.get_index(*at).is_some_and(|it| it.0.ends_with('>'));
        *function = function
            .filter(|it| !is_inner(it))
            .or(new[0].filter(|it| !is_inner(it)))
            .or(*function)
            .or(new[0]);
        *source = source.or(new[1]);
        index
    }

    pub fn entry(&mut self, entry: FrameEntry) -> usize {
        self.frames.insert_full(entry).0
    }

    /// A frame that is not a function, such as a range or a kernel.
    pub fn named(&mut self, kind: &'static str, name: &Name) -> usize {
        let name = if kind == "work" { self.symbol(name) } else { self.text(name) };
        self.entry(FrameEntry { kind, name, line: None, file: None })
    }

    /// The index of a frame of code. All lines of a library's function share one frame.
    pub fn frame(&mut self, frame: &Frame) -> usize {
        let kind = kind_of(&frame.function, frame.owner == Owner::User);
        let name = self.text(&frame.function);
        let (line, file) = match frame.owner {
            Owner::User => (Some(self.line_of_frame(frame)), None),
            _ => (None, frame.file.as_ref().or(frame.binary.as_ref()).map(|it| self.path(it))),
        };
        self.entry(FrameEntry { kind, name, line, file })
    }

    pub fn line_of_frame(&mut self, frame: &Frame) -> usize {
        self.place(&frame.file, frame.line, &function_of(frame), &frame.source)
    }

    /// Like [`line_of_frame`](Self::line_of_frame), but adds nothing.
    pub fn known_line(&self, frame: &Frame) -> Option<usize> {
        self.lines.get_index_of(&line_key(&frame.file, frame.line, &function_of(frame)))
    }

    /// `frames` begin with the outermost.
    pub fn stack(&mut self, frames: &[&Frame]) -> Option<usize> {
        frames.iter().fold(None, |caller, frame| {
            let frame = self.frame(frame);
            Some(self.stacks.insert_full((caller, frame)).0)
        })
    }

    /// The number of texts so far, for [`texts_since`](Self::texts_since).
    pub fn mark(&self) -> usize {
        self.texts.len()
    }

    /// The texts that came after `mark`.
    pub fn texts_since(&self, mark: usize) -> impl Iterator<Item = &str> {
        self.texts[mark..].keys().map(|text| within_limit(text))
    }

    pub fn to_json(&self) -> Value {
        let line = |((file, line, _), [function, source]): (&LineKey, &[Option<usize>; 2])| {
            json!([
                file.as_ref().and_then(|it| self.texts.get_index_of(it)),
                line,
                function,
                source
            ])
        };
        let text = |text: &Name| match within_limit(text) {
            kept if kept.len() < text.len() => format!("{kept}…"),
            all => all.into(),
        };
        let frame = |it: &FrameEntry| json!([it.kind, it.name, it.line, it.file]);
        json!({
            "texts": Value::from_iter(self.texts.keys().map(text)),
            "labels": Value::from_iter(self.texts.values().cloned()),
            "lines": Value::from_iter(self.lines.iter().map(line)),
            "frames": Value::from_iter(self.frames.iter().map(frame)),
            "stacks": Value::from_iter(self.stacks.iter().map(|it| json!(it))),
        })
    }
}

/// The kind of a frame of code.
pub(super) fn kind_of(function: &str, is_users: bool) -> &'static str {
    match function {
        _ if is_users => "user",
        Frame::BACKWARD | Frame::GARBAGE_COLLECTION => "group",
        _ if is_wrapper(function) => "wrapper",
        _ => "library",
    }
}

fn line_key(file: &Option<Name>, line: Option<u32>, function: &Option<Name>) -> LineKey {
    (file.clone(), line, function.clone().filter(|_| file.is_none() || line.is_none()))
}

fn function_of(frame: &Frame) -> Option<Name> {
    Some(frame.function.clone()).filter(|name| !name.is_empty())
}

fn within_limit(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
