//! Interns texts, so that a Perfetto trace holds each only once and refers to it by number.

use std::hash::Hash;

use cupti_records::Name;
use foldhash::HashMap;

use super::proto::{InternedData, InternedText, SourceLocation};
use crate::canvas::Category;
use crate::code::Location;

/// Past this, the numbering starts afresh, so endless distinct names take bounded memory.
const CAPACITY_BYTES: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 96;

/// The current ids of texts, and the new texts that have yet to be written.
pub(super) struct Interning {
    event_names: HashMap<Name, u64>,
    /// Keys are literals, so their address and length tell them apart faster than their text.
    keys: HashMap<(usize, usize), u64>,
    attribute_keys: HashMap<Name, u64>,
    names: HashMap<Name, u64>,
    texts: HashMap<Box<str>, u64>,
    triples: HashMap<(u32, u32, u32), u64>,
    locations: HashMap<(Option<Name>, Option<u32>, Name), u64>,
    /// How many of the categories have been written.
    categories: usize,
    new_texts: NewTexts,
}

struct NewTexts {
    data: Option<Box<InternedData>>,
    last_iid: u64,
    bytes: usize,
}

/// Picks one of the lists of [`InternedData`].
type List = fn(&mut InternedData) -> &mut Vec<InternedText>;

const EVENT_NAMES: List = |data| &mut data.event_names;
const KEYS: List = |data| &mut data.debug_annotation_names;
const VALUES: List = |data| &mut data.debug_annotation_string_values;

/// Perfetto would end the text at a NUL.
fn without_nul(text: &str) -> String {
    text.replace('\0', r"\x00")
}

impl NewTexts {
    #[cold]
    fn add_location(&mut self, location: Location<'_>) -> u64 {
        let file_name = without_nul(location.file.map_or("", Name::as_str));
        let function_name = without_nul(location.function);
        self.last_iid += 1;
        self.bytes += file_name.len() + function_name.len() + BYTES_PER_ENTRY;
        let (iid, line_number) = (self.last_iid, location.line);
        let locations = &mut self.data.get_or_insert_default().source_locations;
        locations.push(SourceLocation { iid, file_name, function_name, line_number });
        iid
    }

    #[cold]
    fn add(&mut self, list: List, text: String) -> u64 {
        let text = without_nul(&text);
        self.last_iid += 1;
        self.bytes += text.len() + BYTES_PER_ENTRY;
        list(self.data.get_or_insert_default()).push(InternedText { iid: self.last_iid, text });
        self.last_iid
    }

    #[inline(always)]
    fn iid<K: Clone + Eq + Hash>(
        &mut self,
        known: &mut HashMap<K, u64>,
        key: &K,
        list: List,
        text: impl FnOnce() -> String,
    ) -> u64 {
        match known.get(key) {
            Some(iid) => *iid,
            None => *known.entry(key.clone()).or_insert(self.add(list, text())),
        }
    }
}

impl Interning {
    pub(super) fn new() -> Self {
        let mut interning = Self {
            event_names: HashMap::default(),
            keys: HashMap::default(),
            attribute_keys: HashMap::default(),
            names: HashMap::default(),
            texts: HashMap::default(),
            triples: HashMap::default(),
            locations: HashMap::default(),
            categories: 0,
            new_texts: NewTexts { data: None, last_iid: 0, bytes: 0 },
        };
        // The categories of samples come last, and are only added to a trace that has samples.
        interning.add_categories(Category::SampledLine as usize);
        interning
    }

    #[cold]
    fn add_categories(&mut self, count: usize) {
        let category = |(iid, label): (u64, &&str)| InternedText { iid, text: (*label).into() };
        let new = (1..).zip(Category::LABELS).take(count).skip(self.categories);
        self.new_texts.data.get_or_insert_default().event_categories.extend(new.map(category));
        self.categories = count;
    }

    pub(super) fn is_full(&self) -> bool {
        self.new_texts.bytes > CAPACITY_BYTES
    }

    pub(super) fn take_news(&mut self) -> Option<Box<InternedData>> {
        self.new_texts.data.take()
    }

    #[inline]
    pub(super) fn category(&mut self, category: Category) -> u64 {
        if category as usize >= self.categories {
            self.add_categories(Category::LABELS.len());
        }
        category as u64 + 1
    }

    pub(super) fn event_name(&mut self, name: &Name) -> u64 {
        self.new_texts.iid(&mut self.event_names, name, EVENT_NAMES, || name.to_string())
    }

    #[inline]
    pub(super) fn key(&mut self, key: &'static str) -> u64 {
        self.new_texts.iid(&mut self.keys, &(key.as_ptr().addr(), key.len()), KEYS, || key.into())
    }

    pub(super) fn attribute_key(&mut self, key: &Name) -> u64 {
        self.new_texts.iid(&mut self.attribute_keys, key, KEYS, || format!("attribute {key}"))
    }

    pub(super) fn name(&mut self, name: &Name) -> u64 {
        self.new_texts.iid(&mut self.names, name, VALUES, || name.to_string())
    }

    pub(super) fn text(&mut self, text: &str) -> u64 {
        match self.texts.get(text) {
            Some(iid) => *iid,
            None => {
                *self.texts.entry(text.into()).or_insert(self.new_texts.add(VALUES, text.into()))
            }
        }
    }

    pub(super) fn location(&mut self, location: Location<'_>) -> u64 {
        let key = (location.file.cloned(), location.line, location.function.clone());
        *self.locations.entry(key).or_insert_with(|| self.new_texts.add_location(location))
    }

    pub(super) fn triple(&mut self, sides: [u32; 3]) -> u64 {
        self.new_texts.iid(&mut self.triples, &sides.into(), VALUES, || format!("{sides:?}"))
    }
}
