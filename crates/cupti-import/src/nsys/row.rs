//! One row of a table, with its columns by name.

use cupti_records::{Name, Process, ProcessId, Record, Span, ThreadId};
use foldhash::HashMap;
use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, Error, OptionalExtension, Result};

use super::ExportState;
use crate::builder::TraceBuilder;
use crate::timing;

const MAX_STRINGS: usize = 1 << 16;
/// In Nsight's global ids, the lowest 24 bits are the thread id and the next 24 are the pid.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

pub struct Row<'a> {
    pub(super) values: &'a rusqlite::Row<'a>,
    pub(super) columns: &'a HashMap<String, usize>,
    pub(super) database: &'a Connection,
    pub(super) known: &'a mut ExportState,
    pub builder: &'a mut TraceBuilder,
}

impl Row<'_> {
    pub fn get<T: FromSql>(&self, column: &str) -> Result<Option<T>> {
        self.columns.get(column).map_or(Ok(None), |index| self.values.get(*index))
    }

    pub fn or_zero<T: FromSql + Default>(&self, column: &str) -> Result<T> {
        self.get(column).map(Option::unwrap_or_default)
    }

    /// An unsigned number, which SQLite stores in a signed one's bits.
    pub fn unsigned(&self, column: &str) -> Result<u64> {
        self.or_zero::<i64>(column).map(|bits| bits as u64)
    }

    /// One of CUPTI's ids, which are all ones where there is none.
    pub fn id(&self, column: &str) -> Result<Option<u32>> {
        Ok(self.get::<i64>(column)?.map(|id| id as u32).filter(|id| *id != u32::MAX))
    }

    /// The text in a column. A number is looked up in `StringIds`.
    pub fn text(&mut self, column: &str) -> Result<Option<Name>> {
        let Some(index) = self.columns.get(column) else { return Ok(None) };
        match self.values.get_ref(*index)? {
            ValueRef::Integer(id) => self.string(id),
            ValueRef::Text(text) => Ok(Some(self.builder.names.intern(text))),
            _ => Ok(None),
        }
    }

    /// The text with this id in `StringIds`.
    pub fn string(&mut self, id: i64) -> Result<Option<Name>> {
        if let Some(name) = self.known.strings.get(&id) {
            return Ok(Some(name.clone()));
        }
        if self.known.strings.len() >= MAX_STRINGS {
            self.known.strings.clear();
        }
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Name::from_bytes(row.get_ref(0)?.as_bytes().unwrap_or_default()))
        };
        let name = self.database.query_row("SELECT value FROM StringIds WHERE id = ?", [id], read);
        Ok(name.optional()?.inspect(|name| _ = self.known.strings.insert(id, name.clone())))
    }

    pub fn global_id(&self) -> Result<i64> {
        Ok(self.get("globalPid")?.or(self.get("globalTid")?).unwrap_or(0))
    }

    pub fn thread(&self) -> Result<ThreadId> {
        self.global_id().map(|id| ThreadId(id & ID_MASK))
    }

    /// The row's process, which from now on is part of the trace.
    pub fn process(&mut self) -> Result<ProcessId> {
        let key = self.global_id()? >> ID_BITS;
        let id = self.builder.process_id(key);
        self.builder.processes.entry(id).or_insert_with(|| {
            let start_ns = self.known.session_ns.unwrap_or(0);
            let mut process = Process::new(id, &self.known.host, key & ID_MASK, start_ns);
            process.tracer = Some("Nsight Systems".into());
            process
        });
        Ok(id)
    }

    /// The row's process, if that has events. An export lists every process of the machine.
    pub fn traced_process(&mut self) -> Result<Option<&mut Process>> {
        let id = self.builder.process_id(self.global_id()? >> ID_BITS);
        let pid = self.get::<i64>("processId")?.or(self.get("pid")?);
        let has_global_id = self.global_id()? != 0;
        let mut processes = self.builder.processes.values_mut();
        Ok(processes.find(|it| if has_global_id { it.id == id } else { Some(it.pid) == pid }))
    }

    /// From `start` to `end`, on the provisional clock. It is empty if there is no proper end.
    pub fn span(&self) -> Result<Span> {
        let time = |column: &str, ns| {
            timing::provisional(ns)
                .ok_or_else(|| Error::IntegralValueOutOfRange(self.columns[column], ns))
        };
        let start = self.get("start")?.ok_or_else(|| Error::InvalidColumnName("start".into()))?;
        let start_ns = time("start", start)?;
        let end_ns = self.get("end")?.map(|end| time("end", end)).transpose()?;
        Ok(Span::between(start_ns, end_ns.unwrap_or(start_ns)))
    }

    /// Adds `record`, or an `Unfinished` record in its place if the row's times are zero or
    /// reversed.
    pub fn push(&mut self, record: impl Into<Record>) -> Result<()> {
        let (start, end) = (self.or_zero::<i64>("start")?, self.get::<i64>("end")?);
        let finished = end.is_some_and(|end| end >= start && end != 0);
        let (record, start_ns) = (record.into(), self.span()?.start_ns());
        // CUPTI reports 0 for a timestamp that it could not take, and no real work starts exactly
        // when the session does.
        if start == 0 && record.work().is_some() {
            self.builder.push_timeless(record);
        } else {
            self.builder.push_if_ended(record, start_ns, finished);
        }
        Ok(())
    }
}
