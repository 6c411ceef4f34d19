//! The tables that describe the session and its processes.

use cupti_records::{Context, ProcessId, Record, Stream, Thread};
use rusqlite::Result;

use super::row::Row;

pub fn session(row: &mut Row<'_>) -> Result<()> {
    row.known.session_ns = row.get("utcEpochNs")?;
    row.builder.base_ns = row.known.session_ns;
    Ok(())
}

pub fn system(row: &mut Row<'_>) -> Result<()> {
    if row.text("name")?.is_some_and(|name| name == "Hostname") {
        row.known.host = row.text("value")?.unwrap_or_default();
    }
    Ok(())
}

pub fn process(row: &mut Row<'_>) -> Result<()> {
    let name = row.text("name")?;
    row.traced_process()?.into_iter().for_each(|process| process.name = name.clone());
    Ok(())
}

pub fn thread(row: &mut Row<'_>) -> Result<()> {
    describe(row, |row, process| {
        let id = row.thread()?;
        Ok(row.text("nameId")?.map(|name| Thread::new(process, id, name).into()))
    })
}

pub fn context(row: &mut Row<'_>) -> Result<()> {
    describe(row, |row, process| {
        let mut it = Context::new(process, row.or_zero("contextId")?, row.or_zero("deviceId")?);
        it.null_stream = row.id("nullStreamId")?;
        Ok(Some(it.into()))
    })
}

pub fn stream(row: &mut Row<'_>) -> Result<()> {
    /// `CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING`.
    const NON_BLOCKING: i64 = 2;
    describe(row, |row, process| {
        let mut it = Stream::new(process, row.or_zero("streamId")?, row.or_zero("contextId")?);
        it.priority = row.unsigned("priority")? as i32;
        it.non_blocking = row.get("flag")? == Some(NON_BLOCKING);
        Ok(Some(it.into()))
    })
}

/// Adds what `make` makes of a row that belongs to a traced process.
fn describe(
    row: &mut Row<'_>,
    make: impl FnOnce(&mut Row<'_>, ProcessId) -> Result<Option<Record>>,
) -> Result<()> {
    if let Some(process) = row.traced_process()?.map(|process| process.id) {
        let record = make(row, process)?;
        row.builder.descriptions.extend(record);
    }
    Ok(())
}
