//! How fast a dataset is written and read, and how small it is.

use std::path::Path;

use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::specimens::{decode_loop, decode_loop_with_stacks, without_stacks};
use cupti_records::{Batch, Kind, Kinds, Needs, Record, Source, StreamError, pump};
use cuscope_benches::{Figure, Synthetic, measure_sink, measure_source, peak_memory_bytes};

const RECORDS: usize = 10_000_000;

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let decode = folder.path().join("decode");
    let source = Batches(decode_loop(1).take(RECORDS));
    let run = measure_sink(source, ParquetSink::create(&decode)?)?;
    Figure::rate("write, decode loop", run.records, "records", run.cpu).at_least(3e6).print();
    let per_kernel = bytes(&decode)? as f64 / (RECORDS / 2) as f64;
    Figure::new("size, decode loop", per_kernel, "bytes/kernel").at_most(10.0).print();

    Figure::new("size, stacks and host samples", stack_bytes(folder.path())?, "bytes/kernel")
        .at_most(2.0)
        .print();

    let narrow = Needs::only(Kinds::of(&[Kind::Kernel]));
    read("read, kernels' names and times", &decode, &narrow)?.at_least(5e6).print();
    read("read, everything", &decode, &Needs::ALL)?.print();

    for ranks in [1, 8, 256] {
        let training = folder.path().join(ranks.to_string());
        let source = Synthetic::records(RECORDS as u64).ranks(ranks);
        let run = measure_sink(source, ParquetSink::create(&training)?)?;
        let label = |verb| format!("{verb}, training, {ranks} ranks in one writer");
        Figure::rate(label("write"), run.records, "records", run.cpu).print();
        read(&label("read"), &training, &Needs::ALL)?.print();
    }
    Figure::mebibytes("peak memory", peak_memory_bytes()).print();
    Ok(())
}

/// What call stacks add for each of 400,000 kernels.
fn stack_bytes(folder: &Path) -> anyhow::Result<f64> {
    const KERNELS: usize = 400_000;
    let records = || {
        let mut kernels = 0;
        decode_loop_with_stacks(1).take_while(move |record| {
            kernels += usize::from(record.kind() == Kind::Kernel);
            kernels <= KERNELS
        })
    };
    let (with, without) = (folder.join("with stacks"), folder.join("without stacks"));
    pump(Batches(records()), ParquetSink::create(&with)?)?;
    pump(Batches(records().filter_map(without_stacks)), ParquetSink::create(&without)?)?;
    Ok((bytes(&with)? - bytes(&without)?) as f64 / KERNELS as f64)
}

fn read(label: &str, folder: &Path, needs: &Needs) -> anyhow::Result<Figure> {
    let mut dataset = Dataset::open(folder)?;
    dataset.narrow(needs);
    let run = measure_source(dataset)?;
    Ok(Figure::rate(label, run.records, "records", run.cpu))
}

fn bytes(path: &Path) -> std::io::Result<u64> {
    if path.is_dir() {
        path.read_dir()?.map(|entry| bytes(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}

struct Batches<I>(I);

impl<I: Iterator<Item = Record>> Source for Batches<I> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let records = Vec::from_iter(self.0.by_ref().take(4096));
        Ok((!records.is_empty()).then(|| Batch::ordered(records)))
    }
}
