//! Puts the fields of a record into its table's columns.

use cupti_records::{Attributes, Process, ProcessId, Record};
use foldhash::HashMap;

use crate::schema::{AttributesJson, Cell, Put, Visitor, walk};

/// Appends records to `columns`, which are at least as many as their table has.
pub struct RowWriter<'a, C> {
    columns: &'a mut [C],
    next: usize,
    processes: &'a HashMap<ProcessId, Process>,
    /// The process of the row before.
    process: Option<&'a Process>,
    attributes: AttributesJson,
}

impl<'a, C: Put> RowWriter<'a, C> {
    pub fn new(columns: &'a mut [C], processes: &'a HashMap<ProcessId, Process>) -> Self {
        Self { columns, next: 0, processes, process: None, attributes: AttributesJson::default() }
    }

    #[inline(always)]
    pub fn append(&mut self, record: &mut Record) {
        self.next = 0;
        walk(record, self);
    }

    #[inline(always)]
    fn column(&mut self) -> &mut C {
        self.next += 1;
        &mut self.columns[self.next - 1]
    }
}

impl<C: Put> Visitor for RowWriter<'_, C> {
    #[inline(always)]
    fn field<T: Cell>(&mut self, _: &'static str, value: &mut T) {
        value.put(self.column());
    }

    #[inline(always)]
    fn derived<T: Cell>(&mut self, _: &'static str, value: impl FnOnce() -> T) {
        value().put(self.column());
    }

    #[inline(always)]
    fn identity(&mut self, id: ProcessId) {
        let process = self.process.filter(|it| it.id == id).or_else(|| self.processes.get(&id));
        self.process = process;
        match process {
            Some(process) => self.column().text(&process.host),
            None => self.column().null(),
        }
        process.and_then(|it| it.rank).put(self.column());
        process.map(|it| it.pid).put(self.column());
    }

    #[inline(always)]
    fn attributes(&mut self, attributes: &mut Attributes) {
        self.attributes.show(attributes).put(&mut self.columns[self.next]);
        self.next += 1;
    }
}
