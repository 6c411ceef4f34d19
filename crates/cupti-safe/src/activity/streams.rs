//! Which context and device each stream belongs to, for work whose own record does not say.

use foldhash::HashMap;

/// Past this many, the streams or contexts seen so far are forgotten.
const MAX_KNOWN: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct StreamOwners {
    contexts: HashMap<u32, u32>,
    devices: HashMap<u32, u32>,
}

impl StreamOwners {
    pub(super) fn add_stream(&mut self, stream: u32, context: u32) {
        insert(&mut self.contexts, stream, context);
    }

    pub(super) fn add_context(&mut self, context: u32, device: u32) {
        insert(&mut self.devices, context, device);
    }

    pub(super) fn device_and_context(&self, stream: u32) -> Option<(u32, u32)> {
        let context = *self.contexts.get(&stream)?;
        Some((*self.devices.get(&context)?, context))
    }
}

fn insert(map: &mut HashMap<u32, u32>, key: u32, value: u32) {
    if map.len() == MAX_KNOWN {
        map.clear();
    }
    map.insert(key, value);
}
