//! Packs spans or metrics into export requests of bounded size.
//!
//! Both kinds of request nest alike: resources, then scopes, then items. Each item is encoded as it
//! comes, and the envelope is put around the bytes.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use prost::Message;

use crate::delivery::EncodedRequest;
use crate::protobuf::{put_message, put_nested};
use crate::resource::{Owner, Resources};

/// An item and a resource are each under 1 MiB too, so no request reaches gRPC's limit of 4 MiB.
const FULL_BYTES: usize = 1 << 20;

// Each level has its description in field 1, and what it holds in field 2. A request has only groups.
const GROUP: u8 = 1;
const DESCRIPTION: u8 = 1;
const CONTENT: u8 = 2;

#[derive(Default)]
pub struct Packer {
    groups: BTreeMap<Owner, EncodedRequest>,
    bytes: usize,
}

impl Packer {
    /// Adds a span, or a metric of `count` points, with `more` fields that are encoded already.
    pub fn push(&mut self, owner: Owner, item: &impl Message, more: &[u8], count: u64) {
        let group = self.groups.entry(owner).or_default();
        let before = group.body.len();
        put_message(&mut group.body, CONTENT, item, more);
        group.count += count;
        self.bytes += group.body.len() - before;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Empties it into requests.
    pub fn pack(&mut self, resources: &Resources) -> Vec<EncodedRequest> {
        let scope = InstrumentationScope {
            name: env!("CARGO_PKG_NAME").into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..InstrumentationScope::default()
        };
        let mut encoded_scope = Vec::new();
        put_message(&mut encoded_scope, DESCRIPTION, &scope, &[]);

        let mut requests: Vec<EncodedRequest> = Vec::new();
        for (owner, items) in std::mem::take(self).groups {
            let mut head = Vec::new();
            put_message(&mut head, DESCRIPTION, &resources.describe(owner), &[]);
            put_nested(&mut head, CONTENT, encoded_scope.len() + items.body.len());
            head.extend_from_slice(&encoded_scope);

            let length = head.len() + items.body.len();
            let request = match requests.last_mut() {
                Some(last) if last.body.len() + length <= 2 * FULL_BYTES => last,
                _ => requests.push_mut(EncodedRequest::default()),
            };
            put_nested(&mut request.body, GROUP, length);
            request.body.extend_from_slice(&head);
            request.body.extend_from_slice(&items.body);
            request.count += items.count;
        }
        // The queue's limit counts lengths, so spare capacity would be memory that it does not
        // account for.
        requests.iter_mut().for_each(|request| request.body.shrink_to_fit());
        requests
    }
}
