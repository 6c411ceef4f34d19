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
    /// What to do. The job has done it by the time that this command returns
    action: Action,

    /// The folder that the job is recorded into
    #[arg(default_value = "cuscope-trace")]
    trace: PathBuf,

    /// Before the action, change the share of each CUDA graph's launches whose kernels are traced.
    /// The job must have been started with --graph-nodes, or paused
    #[arg(long, value_name = "SHARE", required_if_eq("action", "set"))]
    graph_nodes: Option<GraphNodes>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    /// Start or resume tracing
    Start,
    /// Pause tracing. The job keeps running
    Stop,
    /// Save everything so far, and record which kernels are unfinished. Those kernels get no times,
    /// even if they finish later
    Snapshot,
    /// Apply --graph-nodes, and do nothing else
    Set,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (order, done) = match args.action {
        Action::Start => (Some(Order::Start), "tracing"),
        Action::Stop => (Some(Order::Stop), "paused"),
        Action::Snapshot => (Some(Order::Snapshot), "saved"),
        Action::Set => (None, "updated"),
    };
    let updated = args.graph_nodes.map(|share| recording::set_graph_nodes(&args.trace, share));
    // If the job cannot change its share of graph launches, still do the action, and fail
    // afterwards.
    let (updated, refusal) = match updated.transpose() {
        Err(refusal @ RecordError::CannotSample(_)) if order.is_some() => (None, Some(refusal)),
        updated => (updated?, None),
    };
    match order.map_or(Ok(updated.unwrap_or(0)), |order| recording::order(&args.trace, order))? {
        0 => say("no process of the job is using CUDA yet"),
        1 => say(format_args!("{done} 1 process")),
        processes => say(format_args!("{done} {processes} processes")),
    }
    refusal.map_or(Ok(ExitCode::SUCCESS), |refusal| Err(refusal.into()))
}
