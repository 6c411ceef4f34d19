//! `cuscope ctl`.

use std::path::PathBuf;
use std::process::ExitCode;

use cuscope::recording::{self, GraphNodes, Order, RecordError};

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
    // A job that cannot sample is still given the order.
    let (told, refusal) = match told.transpose() {
        Err(refusal @ RecordError::CannotSample(_)) if order.is_some() => (None, Some(refusal)),
        told => (told?, None),
    };
    match order.map_or(Ok(told.unwrap_or(0)), |order| recording::order(&args.trace, order))? {
        0 => say("no process of the job is using CUDA yet"),
        1 => say(format_args!("{done} 1 process")),
        processes => say(format_args!("{done} {processes} processes")),
    }
    refusal.map_or(Ok(ExitCode::SUCCESS), |refusal| Err(refusal.into()))
}
