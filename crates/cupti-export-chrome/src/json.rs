//! Chrome's Trace Event JSON, as torch.profiler writes it, with one event on each line.

use std::io::Write;

use cupti_records::{CallStacks, Catalog, Device, Name, Span, Value};
use foldhash::HashMap;
use serde_json::json;

use crate::args::{Arg, Args, describe};
use crate::canvas::{Canvas, Category, Flow, Group, Slice, Track, TrackKind, TrackLabel};
use crate::code::Code;

const SECOND_NS: i64 = 1_000_000_000;
/// Perfetto drops events before the base, and a live stream may still bring some earlier ones.
const BASE_MARGIN_NS: i64 = 60 * SECOND_NS;
const QUOTED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Json {
    out: Vec<u8>,
    /// Times count from here: viewers read them as doubles, which cannot hold epoch nanoseconds.
    base_ns: i64,
    quoted: HashMap<Name, Box<[u8]>>,
    quoted_bytes: usize,
}

impl Json {
    #[inline(always)]
    fn raw(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    fn number(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    /// JSON has no NaN or infinity, so those become `null`.
    fn float(&mut self, number: f64) {
        serde_json::to_writer(&mut self.out, &number).expect("a Vec takes any bytes");
    }

    fn text(&mut self, text: &str) {
        serde_json::to_writer(&mut self.out, text).expect("a Vec takes any bytes");
    }

    /// Like `text`, but escapes each name only once.
    fn name(&mut self, name: &Name) {
        if let Some(quoted) = self.quoted.get(name) {
            return self.out.extend_from_slice(quoted);
        }
        if self.quoted_bytes > QUOTED_BYTES {
            self.quoted.clear();
            self.quoted_bytes = 0;
        }
        let start = self.out.len();
        self.text(name);
        self.quoted_bytes += 2 * name.len() + 128;
        self.quoted.insert(name.clone(), self.out[start..].into());
    }

    fn microseconds(&mut self, ns: i64) {
        if ns < 0 {
            self.raw("-");
        }
        let (whole, part) = (ns.unsigned_abs() / 1000, ns.unsigned_abs() % 1000);
        self.number(whole);
        let digit = |value: u64| b'0' + (value % 10) as u8;
        self.out.extend_from_slice(&[b'.', digit(part / 100), digit(part / 10), digit(part)]);
    }

    /// Opens an event, up to its name.
    #[inline(always)]
    fn event(&mut self, phase: &str, category: Category, track: Track, time_ns: i64) {
        self.raw(",\n{\"ph\":\"");
        self.raw(phase);
        self.raw("\",\"cat\":\"");
        self.raw(category.label());
        self.raw("\",\"pid\":");
        self.number(track.group.pid);
        self.raw(",\"tid\":");
        self.number(track.tid);
        self.raw(",\"ts\":");
        self.microseconds(time_ns - self.base_ns);
        self.raw(",\"name\":");
    }

    fn complete(&mut self, category: Category, track: Track, name: &Name, span: Span) {
        self.event("X", category, track, span.start_ns());
        self.name(name);
        self.raw(",\"dur\":");
        self.microseconds(span.duration_ns());
    }

    /// Adds `args` to the open event, and closes it.
    #[inline(always)]
    fn close_with(&mut self, args: impl FnOnce(&mut Self)) {
        self.raw(",\"args\":{");
        args(self);
        self.close_object();
        self.raw("}");
    }

    /// Closes an object whose every member ends in a comma.
    fn close_object(&mut self) {
        self.out.pop_if(|last| *last == b',');
        self.raw("}");
    }

    fn metadata(&mut self, name: &str, pid: u32, tid: u32, args: impl FnOnce(&mut Self)) {
        write!(self.out, ",\n{{\"ph\":\"M\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":{tid}")
            .expect("a Vec takes any bytes");
        self.close_with(args);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Int(number) => self.number(*number),
            Value::Float(number) => self.float(*number),
            Value::Bool(flag) => self.raw(if *flag { "true" } else { "false" }),
            Value::Text(text) => self.name(text),
            other => self.text(&other.to_string()),
        }
    }

    fn distributed_info(&mut self, catalog: &Catalog) {
        let mut ranks = catalog.processes().filter_map(|process| process.rank);
        let rank = ranks.next().unwrap_or(0);
        if ranks.any(|other| other != rank) {
            return;
        }
        // HolisticTraceAnalysis finds the rank by searching for this text, with its space.
        self.raw(&format!("\"distributedInfo\":{{\"rank\": {rank},"));
        self.put_some("world_size", catalog.processes().filter_map(|it| it.world_size).max());
        self.close_object();
        self.raw(",\n");
    }
}

fn device_properties(device: &Device) -> serde_json::Value {
    let limits = &device.limits;
    json!({
        "id": device.ordinal,
        "name": device.name.as_str(),
        "totalGlobalMem": limits.memory_bytes,
        "computeMajor": device.compute_capability.0,
        "computeMinor": device.compute_capability.1,
        "maxThreadsPerBlock": limits.threads_per_block,
        "maxThreadsPerMultiprocessor": limits.warps_per_sm.saturating_mul(limits.threads_per_warp),
        "regsPerBlock": limits.registers_per_block,
        "regsPerMultiprocessor": limits.registers_per_sm,
        "warpSize": limits.threads_per_warp,
        "sharedMemPerBlock": limits.shared_bytes_per_block,
        "sharedMemPerMultiprocessor": limits.shared_bytes_per_sm,
        "numSms": limits.multiprocessors,
    })
}

impl Args for Json {
    #[inline(always)]
    fn write(&mut self, key: &'static str, value: Arg<'_>) {
        self.raw("\"");
        self.raw(key);
        self.raw("\":");
        match value {
            Arg::Int(number) => self.number(number),
            Arg::Unsigned(number) => self.number(number),
            Arg::Float(number) => self.float(number),
            Arg::Bool(flag) => self.value(&flag.into()),
            Arg::Name(name) => self.name(name),
            Arg::Text(text) => self.text(text),
            Arg::Triple(sides) => {
                for (before, side) in [b'[', b',', b','].into_iter().zip(sides) {
                    self.out.push(before);
                    self.number(side);
                }
                self.raw("]");
            }
            Arg::Attributes(attributes) => {
                self.raw("{");
                for (key, value) in attributes.iter() {
                    self.name(key);
                    self.raw(":");
                    self.value(value);
                    self.raw(",");
                }
                self.close_object();
            }
        }
        self.raw(",");
    }
}

impl Canvas for Json {
    fn start(&mut self, catalog: &Catalog, first_ns: i64) {
        self.base_ns = (first_ns / SECOND_NS * SECOND_NS - BASE_MARGIN_NS).max(0);
        let mut devices = Vec::from_iter(catalog.devices());
        devices.sort_by_key(|device| (device.ordinal, device.process));
        devices.dedup_by_key(|device| device.ordinal);
        let devices = serde_json::Value::from_iter(devices.into_iter().map(device_properties));

        self.raw("{\"schemaVersion\":1,\"cuscope\":1,\"displayTimeUnit\":\"ms\",\n");
        self.distributed_info(catalog);
        self.raw(&format!("\"deviceProperties\":{devices},\n"));
        self.put("baseTimeNanoseconds", self.base_ns);
        // HolisticTraceAnalysis cannot link a call that is the first event of the file, so a
        // metadata event goes first.
        self.raw("\n\"traceEvents\":[\n");
        self.raw(r#"{"ph":"M","name":"version","pid":0,"tid":0,"args":{"exporter":"cuscope"}}"#);
    }

    fn group(&mut self, group: &Group<'_>) {
        let pid = group.id.pid;
        self.metadata("process_name", pid, 0, |args| {
            args.put("name", group.name);
            args.put("process", group.process_id.to_string().as_str());
            if let Some(process) = group.process {
                args.put("host", &process.host);
                args.put("os pid", process.pid);
                args.put("start ns", process.start_ns);
                args.put_some("rank", process.rank);
                args.put_some("world size", process.world_size);
                args.put_some("program", process.name.as_ref());
                args.put_some("command", process.command.as_ref());
                args.put_some("tracer", process.tracer.as_ref());
            }
            args.put_some("device", group.ordinal);
            if let Some(device) = group.device {
                args.put("device name", &device.name);
                args.put_some("uuid", device.uuid.map(|uuid| uuid.to_string()).as_deref());
            }
        });
        self.metadata("process_sort_index", pid, 0, |args| args.put("sort_index", group.order));
    }

    fn track(&mut self, track: Track, label: &TrackLabel<'_>) {
        let (name, given) = match label.kind {
            TrackKind::Counter(_) => return,
            TrackKind::Overlap(subtrack) => (format!("{} (overlap {subtrack})", label.name), None),
            TrackKind::Thread(given) => (label.name.to_owned(), given),
            TrackKind::Slices => (label.name.to_owned(), None),
        };
        let (pid, tid) = (track.group.pid, track.tid);
        self.metadata("thread_name", pid, tid, |args| {
            args.put("name", name.as_str());
            args.put_some("thread name", given);
        });
        self.metadata("thread_sort_index", pid, tid, |args| args.put("sort_index", label.order));
    }

    fn slice(&mut self, slice: &Slice<'_>, stacks: &CallStacks) {
        let start_ns = slice.span.start_ns();
        if slice.is_instant {
            self.event("i", slice.category, slice.track, start_ns);
            self.name(slice.name);
            self.raw(",\"s\":\"t\"");
        } else {
            self.complete(slice.category, slice.track, slice.name, slice.span);
        }
        self.close_with(|args| {
            describe(slice, args);
            Code::of(slice, stacks).inspect(|code| code.describe(args));
        });
        // Both ends are written here, so that no flow lacks one.
        if let Flow::End { id, track, call, .. } = slice.flow {
            self.event("s", Category::Flow, track, call.start_ns());
            self.raw("\"ac2g\",\"id\":");
            self.number(id);
            self.raw("}");
            self.event("f", Category::Flow, slice.track, start_ns);
            self.raw("\"ac2g\",\"bp\":\"e\",\"id\":");
            self.number(id);
            self.raw("}");
        }
    }

    fn open_projection(&mut self, _: Track, _: &Name, _: i64) {}

    fn close_projection(&mut self, track: Track, name: &Name, span: Span) {
        self.complete(Category::Projection, track, name, span);
        self.close_with(|_| {});
    }

    fn counter(&mut self, track: Track, category: Category, name: &Name, time_ns: i64, value: f64) {
        self.event("C", category, track, time_ns);
        self.name(name);
        self.close_with(|args| args.put("value", value));
    }

    fn finish(&mut self) {
        self.raw("\n]}\n");
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }
}
