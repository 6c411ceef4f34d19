//! Scans the fields of one trace event, in whatever order and spelling the file has them.

use std::borrow::Cow;
use std::hash::BuildHasher;

use cupti_records::{ProcessId, Span, ThreadId};

use crate::json::{Fault, FromJson, Object, Scanner, Value};
use crate::timing;

pub struct Event<'a> {
    pub phase: &'a [u8],
    pub category: &'a [u8],
    pub name: Value<'a>,
    pub pid: Value<'a>,
    pub tid: Value<'a>,
    pub args: Object<'a>,
    start: Option<Value<'a>>,
    duration: Option<Value<'a>>,
}

/// The process that an event belongs to, and its time on the provisional clock.
#[derive(Clone, Copy)]
pub struct EventContext {
    pub process: ProcessId,
    pub span: Span,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn scan(scanner: &mut Scanner<'a>) -> Result<Self, Fault> {
        let (name, pid, tid) = (Value::EMPTY, Value::EMPTY, Value::EMPTY);
        let (phase, category, args, start, duration) = Default::default();
        let mut event = Self { phase, category, name, pid, tid, args, start, duration };
        scanner.object(|key, scanner| {
            if key.raw() == b"args" && scanner.peek()? == b'{' {
                return Object::scan(scanner).map(|args| event.args = args);
            }
            match (key.raw(), scanner.value()?) {
                (_, value) if value.is_null() => {}
                (b"ph", value) => event.phase = value.raw(),
                (b"cat", value) => event.category = value.raw(),
                (b"name", value) => event.name = value,
                (b"pid", value) => event.pid = value,
                (b"tid", value) => event.tid = value,
                (b"ts", value) => event.start = Some(value),
                (b"dur", value) => event.duration = Some(value),
                _ => {}
            }
            Ok(())
        })?;
        Ok(event)
    }

    /// The text of every field except `args`.
    #[inline]
    pub fn parts(&self) -> [&'a [u8]; 7] {
        let [name, pid, tid] = [self.name, self.pid, self.tid].map(Value::written);
        let [start, duration] =
            [self.start, self.duration].map(|it| it.map_or(&[][..], Value::written));
        [self.phase, self.category, name, pid, tid, start, duration]
    }

    /// The inverse of [`parts`](Self::parts). An empty part is a field that the event lacks.
    #[inline]
    pub fn from_parts([phase, category, values @ ..]: [&'a [u8]; 7], args: Object<'a>) -> Self {
        let [name, pid, tid, start, duration] =
            values.map(|it| (!it.is_empty()).then(|| Value::scanned(it)));
        let [name, pid, tid] = [name, pid, tid].map(|it| it.unwrap_or(Value::EMPTY));
        Self { phase, category, name, pid, tid, args, start, duration }
    }

    /// Whether the scan may have stopped early, at a `"}` inside the event's name. PyTorch does not
    /// escape quotes in names.
    #[inline]
    pub fn has_ended_early(&self) -> bool {
        self.start.is_none() && matches!(self.category, b"user_annotation" | b"cpu_op")
    }

    /// Old versions of PyTorch write `Kernel` and `Runtime`.
    #[inline]
    pub fn lowercase_category<'b>(&self, buffer: &'b mut [u8]) -> &'b [u8] {
        let Some(lowercase) = buffer.get_mut(..self.category.len()) else { return b"" };
        lowercase.copy_from_slice(self.category);
        lowercase.make_ascii_lowercase();
        lowercase
    }

    /// Its time, and whether it has an end that is not before its start.
    #[inline]
    pub fn span(&self) -> Result<(Span, bool), String> {
        let nanoseconds = |value: Value<'_>, key| {
            let ns = value.scaled(3).and_then(|ns| i64::try_from(ns).ok());
            let in_range = ns.filter(|ns| timing::provisional(*ns).is_some());
            in_range.ok_or_else(|| value.complaint(key, "a time in microseconds"))
        };
        let start_ns = nanoseconds(self.start.ok_or("the event has no `ts`")?, "ts")?;
        let duration_ns = match self.duration {
            _ if self.phase != b"X" => Some(0),
            duration => duration.map(|duration| nanoseconds(duration, "dur")).transpose()?,
        };
        let start_ns = timing::provisional(start_ns).unwrap_or_default();
        let span = duration_ns.and_then(|duration_ns| Span::with_duration(start_ns, duration_ns));
        Ok((span.unwrap_or(Span::between(start_ns, start_ns)), span.is_some()))
    }

    #[inline]
    pub fn thread(&self) -> Result<ThreadId, String> {
        Ok(ThreadId(self.args.get("thread")?.unwrap_or_else(|| id(self.tid))))
    }

    /// Whether it is one of the profiler's notes of when it began and ended.
    pub fn marks_the_window(&self) -> bool {
        let name = self.name.raw();
        self.category == b"Trace"
            || name.starts_with(b"Iteration Start")
            || name == b"Record Window End"
    }

    /// The name under which it is counted if it becomes no record.
    pub fn kind(&self) -> Cow<'a, [u8]> {
        match (self.phase, self.category) {
            (b"i" | b"I", _) if self.name.raw() == b"[memory]" => {
                b"allocations of host memory".into()
            }
            (b"i" | b"I", _) if self.name.raw() == b"[OutOfMemory]" => {
                b"out-of-memory errors".into()
            }
            (b"", _) => b"without a phase".into(),
            (b"X" | b"i" | b"I" | b"C", category @ [_, ..]) => category.into(),
            (phase, b"") => [b"of phase ", phase].concat().into(),
            (phase, category) => [category, b" of phase ", phase].concat().into(),
        }
    }
}

/// The number in a `pid` or `tid`, which may be text such as `stream 7`, or else a hash of it.
#[inline]
pub fn id(value: Value<'_>) -> i64 {
    i64::from_json(value).unwrap_or_else(|| {
        let text = String::from_utf8_lossy(value.raw());
        let number = text.split([' ', '#']).find_map(|word| word.parse().ok());
        let hash = || (foldhash::quality::FixedState::default().hash_one(&text) >> 33) as i64;
        number.or(text.is_empty().then_some(0)).unwrap_or_else(hash)
    })
}
