//! How fast records cross the spool, and how much disk they take on the way.

use cupti_records::specimens::decode_loop;
use cupti_records::{Batch, ProcessId, Sink};
use cupti_spool::{Next, Spool};
use cuscope_benches::{Figure, measure};

const BATCH_RECORDS: usize = 8192;
const BATCHES: usize = 1000;

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (spool, process) = (Spool::at(folder.path()), ProcessId::random());
    let batch = Batch::new(decode_loop(1).take(BATCH_RECORDS).collect());
    let records = (BATCHES * BATCH_RECORDS) as u64;

    let mut writer = spool.writer(process, u64::MAX)?;
    let (written, cpu) = measure(|| (0..BATCHES).try_for_each(|_| writer.write(&batch)));
    written?;
    Figure::rate("write, decode loop", records, "records", cpu).print();

    let (mut reader, mut read) = (spool.reader(process), 0);
    let (outcome, cpu) = measure(|| {
        while let Next::Batch(batch) = reader.read()? {
            read += batch.records.len() as u64;
        }
        anyhow::Ok(())
    });
    outcome?;
    anyhow::ensure!(read == records, "{read} of {records} records came back");
    Figure::rate("read", records, "records", cpu).print();
    Figure::new("size", reader.bytes_read() as f64 / records as f64, "bytes/record").print();
    Ok(())
}
