//! Everything that goes into one compilation.

use std::borrow::Cow;

type Text = Cow<'static, str>;

/// A CUDA C++ translation unit, with its headers, its options and the kernels wanted from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Source {
    pub(crate) name: Text,
    pub(crate) text: Text,
    pub(crate) headers: Vec<(Text, Text)>,
    pub(crate) options: Vec<Text>,
    pub(crate) kernels: Vec<Text>,
}

impl Source {
    /// The code `text`, which messages and line information call `name`.
    pub fn new(name: impl Into<Text>, text: impl Into<Text>) -> Self {
        let (name, text) = (name.into(), text.into());
        Self { name, text, headers: Vec::new(), options: Vec::new(), kernels: Vec::new() }
    }

    /// Makes `#include "name"` find `text`, with no file on disk.
    pub fn header(mut self, name: impl Into<Text>, text: impl Into<Text>) -> Self {
        self.headers.push((name.into(), text.into()));
        self
    }

    /// Adds one of NVRTC's options, such as `-lineinfo` or `-DTILE=32`.
    pub fn option(mut self, option: impl Into<Text>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Asks for a kernel by its C++ name. A name such as `reduce<float>` instantiates the template.
    pub fn kernel(mut self, name: impl Into<Text>) -> Self {
        self.kernels.push(name.into());
        self
    }
}
