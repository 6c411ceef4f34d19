//! `cuscope ctl`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cupti_export_parquet::Dataset;
use cupti_records::{Kind, Kinds, Name, Needs, Record, Source};
use cuscope::recording::{self, GraphNodes, Order};

use super::output::say;

/// Start, stop, adjust or snapshot the recording of a live job
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  cuscope record -o trace --paused -- python3 serve.py &
  cuscope ctl start trace; sleep 5; cuscope ctl stop trace
  cuscope ctl set --graph-nodes 2% trace
  cuscope report trace")]
pub struct Args {
    /// What to do. It is done when this command returns
    action: Action,

    /// The folder that the job is recorded into
    #[arg(default_value = "cuscope-trace")]
    trace: PathBuf,

    /// First change the share of each CUDA graph's launches whose kernels are traced. The job
    /// must have begun with --graph-nodes, or paused
    #[arg(long, value_name = "SHARE", required_if_eq("action", "set"))]
    graph_nodes: Option<GraphNodes>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    /// Trace from now on
    Start,
    /// Trace nothing from now on
    Stop,
    /// Save all so far, and name the unfinished kernels, which lose their times
    Snapshot,
    /// Only change what the flags say
    Set,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (order, done) = match args.action {
        Action::Start => (Some(Order::Start), "tracing"),
        Action::Stop => (Some(Order::Stop), "paused"),
        Action::Snapshot => (Some(Order::Snapshot), "saved"),
        Action::Set => (None, "told"),
    };
    let told = args.graph_nodes.map(|share| recording::set_graph_nodes(&args.trace, share));
    let told = told.transpose()?.unwrap_or(0);
    let obeyed = order.map_or(Ok(told), |order| recording::order(&args.trace, order))?;
    let asks_for_samples = told > 0 && args.graph_nodes != Some(GraphNodes::ALL);
    // The orders were given either way, so a trace that cannot be read now is no failure of theirs.
    let refusal = asks_for_samples.then(|| why_not_sampled(&args.trace).ok()?).flatten();
    match obeyed {
        _ if refusal.is_some() && order.is_none() => {}
        0 => say("no process of the job is using CUDA yet"),
        1 => say(format_args!("{done} 1 process")),
        processes => say(format_args!("{done} {processes} processes")),
    }
    match refusal {
        Some(reason) => anyhow::bail!("the job cannot trace {reason}"),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// What a live process has said if it must go on tracing every node. It says that before it obeys.
fn why_not_sampled(trace: &Path) -> anyhow::Result<Option<Name>> {
    recording::settle(trace)?;
    let mut dataset = Dataset::open(trace)?;
    dataset.narrow(&Needs::only(Kinds::of(&[Kind::Loss, Kind::ProcessEnd])));
    let mut reasons = HashMap::new();
    while let Some(batch) = dataset.next_batch()? {
        for record in batch.records {
            match record {
                Record::Loss(loss) => {
                    let reason = loss.detail.filter(|it| it.starts_with("whole graphs:"));
                    reasons.extend(reason.map(|reason| (loss.process, reason)));
                }
                Record::ProcessEnd(end) => _ = reasons.remove(&end.process),
                _ => {}
            }
        }
    }
    Ok(reasons.into_values().min())
}
