//! What a program registers with NVTX and later refers to by a handle or an id: domains, category
//! names, strings and payload schemas.
//!
//! This module only stores them. The functions that NVTX calls are in `nvtx`.

mod domains;
mod recent;
mod schemas;
mod strings;

pub(crate) use self::domains::{Domain, Domains};
pub(crate) use self::schemas::{Entry, FieldValue};
pub(crate) use self::strings::Strings;
