//! NVTX's domains, with the names of their categories and their schemas.
//!
//! A handle is the address of a value that is never freed, so it stays valid in a forked child and
//! after `nvtxDomainDestroy`. Creating a domain twice gives the same handle, and takes no more
//! memory.

use std::collections::HashMap;
use std::sync::Mutex;

use cupti_records::Name;

use super::recent::RecentNames;
use super::schemas::Schemas;
use crate::panics::locked;

/// Domains past this limit are merged into one, called [`OTHERS`].
const MAX_DOMAINS: usize = 1024;
const OTHERS: &str = "(other domains)";
const CATEGORY_BYTES: usize = 1 << 20;

/// A library's own namespace of ranges and categories.
#[derive(Debug, Default)]
pub(crate) struct Domain {
    /// `None` for the default domain.
    pub name: Option<Name>,
    pub schemas: Schemas,
    categories: Mutex<RecentNames<CATEGORY_BYTES>>,
}

impl Domain {
    pub fn name_category(&self, category: u32, name: Name) {
        locked(&self.categories).insert(category.into(), name);
    }

    /// The category's name, or else its number.
    pub fn category(&self, category: u32) -> Name {
        let name = locked(&self.categories).get(category.into());
        name.unwrap_or_else(|| category.to_string().into())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Domains {
    default: Domain,
    named: Mutex<HashMap<Name, &'static Domain>>,
}

impl Domains {
    pub(crate) fn or_default(&'static self, domain: Option<&'static Domain>) -> &'static Domain {
        domain.unwrap_or(&self.default)
    }

    pub(crate) fn named(&self, name: Name) -> &'static Domain {
        let mut named = locked(&self.named);
        let has_room = named.len() < MAX_DOMAINS || named.contains_key(&name);
        named.entry(if has_room { name } else { OTHERS.into() }).or_insert_with_key(|name| {
            Box::leak(Box::new(Domain { name: Some(name.clone()), ..Domain::default() }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_past_the_limit_are_merged_and_earlier_ones_keep_their_names() {
        let domains = Domains::default();
        let name_of =
            |number: usize| domains.named(number.to_string().into()).name.clone().unwrap();
        (0..3 * MAX_DOMAINS).for_each(|number| _ = name_of(number));
        assert_eq!([name_of(5), name_of(MAX_DOMAINS)], ["5", OTHERS]);
        assert_eq!(locked(&domains.named).len(), MAX_DOMAINS + 1);
    }
}
