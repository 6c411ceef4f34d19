//! The SQLite export of Nsight Systems.
//!
//! A table exists only if it has rows, and the columns vary with Nsight's version. A missing column
//! is read as null.

mod descriptions;
mod devices;
mod diagnostics;
mod gpu;
mod host;
mod row;
mod stacks;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use cupti_records::Name;
use foldhash::HashMap;
use rusqlite::{Connection, OpenFlags, Result};

use self::row::Row;
use crate::builder::TraceBuilder;
use crate::inputs::Content;
use crate::{Error, other_formats};

const ROWS_PER_STEP: u64 = 4096;

type RowHandler = fn(&mut Row<'_>) -> Result<()>;

/// The tables that are read. Those that others refer to come first.
const TABLES: &[(&str, RowHandler)] = &[
    ("TARGET_INFO_SESSION_START_TIME", descriptions::session),
    ("TARGET_INFO_SYSTEM_ENV", descriptions::system),
    ("TARGET_INFO_GPU", devices::gpu),
    ("CUPTI_ACTIVITY_KIND_KERNEL", gpu::kernel),
    ("CUPTI_ACTIVITY_KIND_MEMCPY", gpu::memcpy),
    ("CUPTI_ACTIVITY_KIND_MEMSET", gpu::memset),
    ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", gpu::graph_run),
    ("CUDA_GPU_MEMORY_USAGE_EVENTS", gpu::allocation),
    ("CUDA_UM_CPU_PAGE_FAULT_EVENTS", gpu::host_fault),
    ("CUDA_UM_GPU_PAGE_FAULT_EVENTS", gpu::device_fault),
    ("CUPTI_ACTIVITY_KIND_RUNTIME", host::call),
    ("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", host::synchronization),
    ("CUPTI_ACTIVITY_KIND_OVERHEAD", host::overhead),
    ("NVTX_EVENTS", host::nvtx),
    ("PROFILER_OVERHEAD", host::profiler_overhead),
    ("PROCESSES", descriptions::process),
    ("ThreadNames", descriptions::thread),
    ("TARGET_INFO_CUDA_DEVICE", devices::device),
    ("TARGET_INFO_CUDA_CONTEXT_INFO", descriptions::context),
    ("TARGET_INFO_CUDA_STREAM", descriptions::stream),
    ("DIAGNOSTIC_EVENT", diagnostics::message),
];

/// Name suffixes of tables with GPU work that is not read, such as Vulkan's or kernels launched
/// from kernels.
const OTHER_WORK: &[&str] = &["_WORKLOAD", "KERNEL"];

pub struct Reader {
    path: PathBuf,
    database: Connection,
    tables: VecDeque<Table>,
    known: ExportState,
    rows: u64,
    rows_read: u64,
}

struct Table {
    name: String,
    /// `None` for events that are only counted.
    take: Option<RowHandler>,
    columns: HashMap<String, usize>,
    rows: u64,
    last_row: i64,
}

/// The state that is kept from one row to the next.
#[derive(Default)]
struct ExportState {
    strings: HashMap<i64, Name>,
    session_ns: Option<i64>,
    host: Name,
    devices: devices::Devices,
    diagnostics: diagnostics::Diagnostics,
    nvtx: host::Nvtx,
    stacks: stacks::Stacks,
}

impl Reader {
    pub fn open(path: &Path, content: Content) -> Result<Self, Error> {
        // SQLite can only open a path, so other content is copied to a temporary file. That can be
        // unlinked once it is open.
        let copy = (!content.is_on_disk).then(|| content.save(path, ".sqlite")).transpose()?;
        // SQLite would take a relative path that starts with `file:` for a URI.
        let absolute =
            std::path::absolute(copy.as_deref().unwrap_or(path)).map_err(Error::reading(path))?;
        let database = Connection::open_with_flags(absolute, OpenFlags::SQLITE_OPEN_READ_ONLY);
        let database = database.map_err(unreadable(path))?;
        let names = table_names(&database).map_err(unreadable(path))?;
        let has = |start: &str| names.iter().any(|name| name.starts_with(start));
        if !has("StringIds") {
            return Err(match () {
                _ if has("StringTable") => Error::other_format(path, other_formats::NVPROF),
                _ if has("rocpd_") => Error::other_format(path, other_formats::ROCPROF),
                _ => Error::not_a_trace(path, "it is a database, but no export of Nsight Systems"),
            });
        }
        let known = ExportState {
            stacks: stacks::Stacks::new(&database, &names),
            ..ExportState::default()
        };
        let tables = tables(&database, names).map_err(unreadable(path))?;
        let rows = tables.iter().map(|table| table.rows).sum();
        Ok(Self { path: path.into(), database, tables, known, rows, rows_read: 0 })
    }

    fn read_some(&mut self, builder: &mut TraceBuilder) -> Result<bool> {
        let Some(table) = self.tables.front_mut() else {
            host::close_ranges(&mut self.known.nvtx, builder);
            self.known.devices.finish(builder);
            self.known.diagnostics.finish(builder);
            return Ok(false);
        };
        let mut count = 0;
        if let Some(take) = table.take {
            let mut select = self.database.prepare(&format!(
                "SELECT *, rowid FROM {} WHERE rowid > ? ORDER BY rowid LIMIT {ROWS_PER_STEP}",
                quoted(&table.name)
            ))?;
            let (mut rows, columns) = (select.query([table.last_row])?, &table.columns);
            while let Some(values) = rows.next()? {
                (table.last_row, count) = (values.get(columns.len())?, count + 1);
                let (database, known) = (&self.database, &mut self.known);
                take(&mut Row { values, columns, database, known, builder })?;
            }
            self.rows_read += count;
        } else {
            builder.unmodelled.add(table.name.as_bytes(), table.rows);
            builder.has_unread_gpu_events |=
                table.rows > 0 && OTHER_WORK.iter().any(|it| table.name.ends_with(it));
            self.rows_read += table.rows;
        }
        self.tables.pop_front_if(|_| count < ROWS_PER_STEP);
        Ok(true)
    }
}

impl crate::import::Reader for Reader {
    fn step(&mut self, builder: &mut TraceBuilder) -> Result<bool, Error> {
        self.read_some(builder).map_err(|error| {
            let place = self.tables.front().map(|it| format!("{}, row {}", it.name, it.last_row));
            let cause = io::Error::other(format!("in {}: {error}", place.unwrap_or_default()));
            Error::Read { path: self.path.clone(), cause }
        })
    }

    fn progress(&self) -> Option<f64> {
        Some(self.rows_read as f64 / self.rows.max(1) as f64)
    }
}

fn table_names(database: &Connection) -> Result<Vec<String>> {
    let mut select =
        database.prepare("SELECT name, sql FROM sqlite_master WHERE type = 'table'")?;
    // rusqlite would panic later on the name of a column that is not UTF-8.
    select.query_map([], |row| row.get::<_, String>(1).and(row.get(0)))?.collect()
}

/// The tables to read, and then those to count.
fn tables(database: &Connection, mut names: Vec<String>) -> Result<VecDeque<Table>> {
    let position = |name: &str| TABLES.iter().position(|(known, _)| *known == name);
    names.sort_by_key(|name| position(name).unwrap_or(usize::MAX));

    let mut tables = VecDeque::new();
    for name in names {
        let select = database.prepare(&format!("SELECT * FROM {}", quoted(&name)))?;
        let columns: HashMap<_, _> = select.column_names().map(Into::into).zip(0..).collect();
        let take = position(&name).map(|index| TABLES[index].1);
        let is_timed = ["start", "timestamp"].iter().any(|column| columns.contains_key(*column));
        if take.is_some() || is_timed {
            let count = format!("SELECT count(*) FROM {}", quoted(&name));
            let rows = database.query_row(&count, [], |row| row.get::<_, i64>(0))? as u64;
            tables.push_back(Table { name, take, columns, rows, last_row: i64::MIN });
        }
    }
    Ok(tables)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn unreadable(path: &Path) -> impl Fn(rusqlite::Error) -> Error {
    move |error| Error::Read { path: path.into(), cause: io::Error::other(error) }
}
