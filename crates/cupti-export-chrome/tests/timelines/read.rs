//! Reads both formats back into plain slices, the way a viewer pairs them up.

use std::collections::HashMap;

use cupti_export_chrome::{Format, TimelineSink};
use cupti_records::{Batch, MemorySource, Record, Sink, pump};
use prost::Message;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice {
    pub start_ns: i64,
    pub end_ns: i64,
    pub name: String,
    pub category: String,
    /// The names of its group and track, as in `rank 0: GPU 0/stream 7`.
    pub track: String,
}

pub fn ordered(records: impl IntoIterator<Item = Record>, format: Format) -> Vec<u8> {
    written(format, |sink| pump(MemorySource::new(records), sink.ordered(true)).unwrap())
}

pub fn live(batches: &[Batch], format: Format) -> Vec<u8> {
    written(format, |mut sink| {
        batches.iter().for_each(|batch| sink.write(batch).unwrap());
        sink.finish().unwrap();
    })
}

fn written(format: Format, write: impl FnOnce(TimelineSink)) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(TimelineSink::new(file.reopen().unwrap(), format));
    std::fs::read(file).unwrap()
}

pub fn events(json: &[u8]) -> Vec<Value> {
    serde_json::from_slice::<Value>(json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

pub fn json_slices(json: &[u8]) -> Vec<Slice> {
    let trace: Value = serde_json::from_slice(json).unwrap();
    let base_ns = trace["baseTimeNanoseconds"].as_i64().unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let ns = |value: &Value| (value.as_f64().unwrap_or(0.0) * 1000.0).round() as i64;
    let (mut names, mut slices) = (HashMap::new(), Vec::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let (pid, tid) = (event["pid"].as_u64(), event["tid"].as_u64());
        match (event["ph"].as_str().unwrap(), event["name"].as_str().unwrap()) {
            ("M", "process_name") => _ = names.insert((pid, None), text(&event["args"]["name"])),
            ("M", "thread_name") => _ = names.insert((pid, tid), text(&event["args"]["name"])),
            ("X" | "i", name) => slices.push(Slice {
                start_ns: base_ns + ns(&event["ts"]),
                end_ns: base_ns + ns(&event["ts"]) + ns(&event["dur"]),
                name: name.to_owned(),
                category: text(&event["cat"]),
                track: format!("{}/{}", names[&(pid, None)], names[&(pid, tid)]),
            }),
            _ => {}
        }
    }
    slices.sort();
    slices
}

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($how:tt)+),)+ })+) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($how)+)] $field: $type,)+ }
    )+};
}

messages! {
    Trace { packets: Vec<Packet> = (message, repeated, tag = "1"), }
    Packet {
        time_ns: i64 = (int64, tag = "8"),
        event: Option<Event> = (message, optional, tag = "11"),
        interned: Option<Interned> = (message, optional, tag = "12"),
        flags: u32 = (uint32, tag = "13"),
        track: Option<Track> = (message, optional, tag = "60"),
    }
    Event {
        category: u64 = (uint64, tag = "3"),
        kind: i32 = (int32, tag = "9"),
        name: u64 = (uint64, tag = "10"),
        track: u64 = (uint64, tag = "11"),
        location: Option<u64> = (uint64, optional, tag = "34"),
    }
    Interned {
        categories: Vec<Text> = (message, repeated, tag = "1"),
        names: Vec<Text> = (message, repeated, tag = "2"),
        locations: Vec<Location> = (message, repeated, tag = "4"),
    }
    Location {
        iid: u64 = (uint64, tag = "1"),
        file: String = (string, tag = "2"),
        function: String = (string, tag = "3"),
        line: u32 = (uint32, tag = "4"),
    }
    Text { iid: u64 = (uint64, tag = "1"), text: String = (string, tag = "2"), }
    Track {
        uuid: u64 = (uint64, tag = "1"),
        name: String = (string, tag = "2"),
        parent: u64 = (uint64, tag = "5"),
    }
}

/// The name, file, line and function of each slice that has a source location.
pub fn perfetto_locations(bytes: &[u8]) -> Vec<(String, String, u32, String)> {
    let (mut names, mut locations, mut found) = (HashMap::new(), HashMap::new(), Vec::new());
    for packet in Trace::decode(bytes).unwrap().packets {
        let interned = packet.interned.unwrap_or_default();
        names.extend(interned.names.into_iter().map(|it| (it.iid, it.text)));
        locations.extend(interned.locations.into_iter().map(|it| (it.iid, it)));
        if let Some(Event { name, location: Some(iid), .. }) = packet.event {
            let Location { file, line, function, .. } = &locations[&iid];
            found.push((names[&name].clone(), file.clone(), *line, function.clone()));
        }
    }
    found
}

pub fn perfetto_slices(bytes: &[u8]) -> Vec<Slice> {
    let (mut categories, mut names) = (HashMap::new(), HashMap::new());
    let (mut tracks, mut events) = (HashMap::<u64, String>::new(), Vec::new());
    for packet in Trace::decode(bytes).unwrap().packets {
        if packet.flags & 1 != 0 {
            (categories, names) = Default::default();
        }
        let interned = packet.interned.unwrap_or_default();
        categories.extend(interned.categories.into_iter().map(|it| (it.iid, it.text)));
        names.extend(interned.names.into_iter().map(|it| (it.iid, it.text)));
        if let Some(Track { uuid, name, parent }) = packet.track {
            let path = tracks.get(&parent).map_or(name.clone(), |group| format!("{group}/{name}"));
            tracks.insert(uuid, path);
        }
        if let Some(event) = packet.event {
            let slice = matches!(event.kind, 1 | 3).then(|| Slice {
                start_ns: packet.time_ns,
                end_ns: packet.time_ns,
                name: names[&event.name].replace(r"\x00", "\0"),
                category: categories[&event.category].clone(),
                track: tracks[&event.track].clone(),
            });
            events.push((packet.time_ns, event, slice));
        }
    }
    events.sort_by_key(|(time_ns, ..)| *time_ns);
    let (mut open, mut slices) = (HashMap::<u64, Vec<Slice>>::new(), Vec::new());
    for (end_ns, event, slice) in events {
        let stack = open.entry(event.track).or_default();
        match event.kind {
            1 => stack.extend(slice),
            2 => slices.push(Slice { end_ns, ..stack.pop().unwrap() }),
            _ => slices.extend(slice),
        }
    }
    assert!(open.values().all(Vec::is_empty));
    slices.retain(|slice| slice.category != "ac2g");
    slices.sort();
    slices
}
