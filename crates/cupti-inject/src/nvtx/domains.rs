//! The things that NVTX hands out handles to: domains and registered strings.
//!
//! A handle is the address of a value that is never freed, so it is as good in a forked child and
//! after `nvtxDomainDestroy`. Asking twice for one name gives one handle, so asking costs no memory.

use std::collections::HashMap;
use std::sync::Mutex;

use cupti_records::Name;

use crate::host::locked;

/// A library's own namespace of ranges and categories.
#[derive(Debug, Default)]
pub(super) struct Domain {
    /// `None` for the default domain.
    pub name: Option<Name>,
    categories: Mutex<HashMap<u32, Name>>,
}

impl Domain {
    pub fn name_category(&self, category: u32, name: Name) {
        locked(&self.categories).insert(category, name);
    }

    /// The category's name, or else its number.
    pub fn category(&self, category: u32) -> Name {
        let name = locked(&self.categories).get(&category).cloned();
        name.unwrap_or_else(|| category.to_string().into())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Domains {
    default: Domain,
    named: Mutex<HashMap<Name, &'static Domain>>,
    strings: Mutex<HashMap<Name, &'static Name>>,
}

impl Domains {
    pub(super) fn or_default(&'static self, domain: Option<&'static Domain>) -> &'static Domain {
        domain.unwrap_or(&self.default)
    }

    pub(super) fn named(&self, name: Name) -> &'static Domain {
        locked(&self.named).entry(name).or_insert_with_key(|name| {
            Box::leak(Box::new(Domain { name: Some(name.clone()), ..Domain::default() }))
        })
    }

    pub(super) fn register(&self, text: Name) -> &'static Name {
        locked(&self.strings)
            .entry(text)
            .or_insert_with_key(|text| Box::leak(Box::new(text.clone())))
    }
}
