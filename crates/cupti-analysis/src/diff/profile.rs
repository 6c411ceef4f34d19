//! One run, reduced to the time of each kernel, range and line, both in total and per kind of step.

use cupti_records::{Name, Process, Source, StreamError};

use super::Subject;
use super::endings::{Failure, failures};
use super::first_pass::FirstPass;
use super::line_times::Lines;
use super::reader::Reader;
use super::sampled::Graphs;
use super::series::{ByItem, Sum, Totals};
use super::stack_times::Leaves;
use super::steps::Steps;
use crate::pass::Options;
use crate::views::losses;
use crate::{Input, LossRow, Query, QueryError, StepRow, View};

pub(super) type Key = (Subject, Name);

/// A process that ran GPU work.
#[derive(Debug)]
pub(super) struct Worker {
    pub process: Process,
    pub steps: Steps,
}

/// One run, ready to be [compared](super::compare). Its size is bounded, however long the run.
#[derive(Debug)]
pub struct Profile {
    /// What each [`Item::Named`](super::series::Item::Named) is, and whether it communicates.
    pub(super) names: Vec<(Key, bool)>,
    /// The time of each item in the whole run.
    pub(super) whole: ByItem<Sum>,
    pub(super) workers: Vec<Worker>,
    /// The lines, if the trace has stacks.
    pub(super) lines: Option<Lines>,
    /// The work by stack, if that was asked for.
    pub(super) leaves: Option<Leaves>,
    pub(super) gpus: Vec<Name>,
    /// How many GPUs communicate.
    pub(super) ranks: usize,
    /// Whether ranks share a card. Every one of their collectives then includes waiting.
    pub(super) shares_cards: bool,
    pub(super) has_operators: bool,
    pub(super) graphs: Graphs,
    pub(super) failures: Vec<Failure>,
    pub(super) warnings: Vec<String>,
    pub(super) losses: Vec<LossRow>,
    pub(super) ignores_steps: bool,
    pub(super) ignores_idle_time: bool,
}

impl Profile {
    /// Reads the part of `trace` that `query` selects, with the steps that the query would report.
    /// If both runs are read [with stacks](Query::with_stacks), their comparison has
    /// [`Diff::stacks`](super::Diff::stacks).
    pub fn of(query: &Query, mut trace: impl Input) -> Result<Self, QueryError> {
        let part = query.part(&mut trace)?;
        let options = Options { keeps_stacks: query.keeps_stacks, ..query.options(&[View::Steps]) };
        let profile = Self::read_with(options, part.steps(), || part.open(&mut trace))?;
        Ok(Self { ignores_idle_time: query.leaves_holes(), ..profile })
    }

    /// Reads the linked source that `open` gives, twice: once for its steps, then for its times.
    pub fn read<S: Source, E: From<StreamError>>(
        open: impl FnMut() -> Result<S, E>,
    ) -> Result<Self, E> {
        Self::read_with(Options::new(&[View::Steps]), None, open)
    }

    /// If `steps` are given, they replace the source's own. A selected part may be too short to
    /// show its loop.
    fn read_with<S: Source, E: From<StreamError>>(
        options: Options,
        steps: Option<&[StepRow]>,
        mut open: impl FnMut() -> Result<S, E>,
    ) -> Result<Self, E> {
        let first_pass_options = Options { keeps_stacks: false, ..options.clone() };
        let (mut first_pass, report) = FirstPass::read(open()?, first_pass_options)?;
        let mut gpus = Vec::from_iter(report.utilization.iter().filter_map(|row| row.gpu.clone()));
        gpus.sort();
        gpus.dedup();
        let steps = steps.unwrap_or(&report.steps);
        let times = Reader::new(&mut first_pass, steps, &options).read(open()?)?;
        Ok(Self {
            failures: failures(&first_pass, &times.workers),
            graphs: times.graphs,
            names: times.names,
            whole: times.whole,
            workers: times.workers,
            lines: times.lines,
            leaves: times.leaves,
            gpus,
            ranks: first_pass.collectives.ranks(),
            shares_cards: first_pass.collectives.shares_cards,
            has_operators: first_pass.has_operators,
            warnings: losses::in_words(&report.losses),
            losses: report.losses,
            ignores_steps: false,
            ignores_idle_time: false,
        })
    }

    /// Makes a comparison use the totals of the whole run, even if it has steps.
    #[must_use]
    pub fn ignoring_steps(self) -> Self {
        Self { ignores_steps: true, ..self }
    }

    /// Leaves out the idle time of lines. Use this if a selection has removed work from between
    /// other work, since that would look like idle time.
    #[must_use]
    pub fn ignoring_idle_time(self) -> Self {
        Self { ignores_idle_time: true, ..self }
    }

    /// Whether anything ran on a GPU.
    pub fn has_gpu_work(&self) -> bool {
        !self.workers.is_empty()
    }

    pub(super) fn totals(&self) -> Totals {
        self.workers.iter().map(|worker| &worker.steps.totals).sum()
    }

    /// The name of the tracer that recorded it, without the version.
    pub(super) fn tracer(&self) -> Option<&str> {
        let tracer = self.workers.iter().find_map(|it| it.process.tracer.as_deref())?;
        tracer.split(|it: char| it.is_ascii_digit()).next().map(str::trim)
    }
}

impl Worker {
    /// Such as `rank 3` or `python (pid 812)`.
    pub fn title(&self) -> String {
        title(&self.process)
    }
}

pub(crate) fn title(process: &Process) -> String {
    match (process.rank, &process.name) {
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(name)) => format!("{name} (pid {})", process.pid),
        (None, None) => format!("pid {}", process.pid),
    }
}
