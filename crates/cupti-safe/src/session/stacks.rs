//! A session's call stacks: their records, those of graph nodes, and the thread that samples.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cupti_records::{Feed, HostSample, Loss, LossCause, ProcessId, Record, StackId, now_ns};
use cupti_stacks::{Describer, Sampler, StackRef, Stacks, Walker};

use crate::hub::NodeStacks;
use crate::{Error, os};

/// Turns the stacks that were taken into records, on the session's thread.
pub(super) struct StackRecords {
    process: ProcessId,
    pub walker: Option<Arc<Walker>>,
    describer: Describer,
    /// The sampler, and what ends its thread when dropped.
    sampler: Option<(Arc<Mutex<Sampler>>, Sender<()>)>,
    /// Records that must be sent before any others.
    first: Vec<Record>,
}

impl StackRecords {
    /// Starts collecting `stacks`. If that is not possible, the reason is recorded as a loss.
    pub(super) fn start(stacks: Stacks, feed: &Feed) -> Result<Self, Error> {
        let (process, mut first) = (feed.process(), Vec::<Record>::new());
        let mut report = |error: cupti_stacks::Error| {
            let loss = Loss::new(process, now_ns(), LossCause::Unavailable, 0);
            first.push(loss.with_detail(error.to_string()).into());
        };
        let walker = Walker::start(stacks).map_err(&mut report).ok().flatten();
        let mut sampler = walker.as_ref().and_then(|it| Sampler::new(it).map_err(report).ok()?);

        // The linker uses a process's first frames to recognize the program's own code.
        let mut describer = Describer::new(process);
        if let Some(stack) = sampler.as_mut().and_then(Sampler::main_stack) {
            describer.id(stack, &mut first);
        }
        let sampler = sampler.map(|sampler| spawn(sampler, feed.clone())).transpose()?;
        Ok(Self { process, walker: walker.map(Arc::new), describer, sampler, first })
    }

    /// The id of the stack with this number. Adds to `out` the records that describe it, if it is new.
    #[inline]
    pub(super) fn id(&mut self, number: u32, out: &mut Vec<Record>) -> Option<StackId> {
        self.describer.id(StackRef::from_number(number)?, out)
    }

    /// Samples every thread once more. A thread that ends the process waits for the last flush, so
    /// this finds the line at which it does.
    pub(super) fn sample_now(&self) {
        if let Some((sampler, _)) = &self.sampler {
            os::lock(sampler).round();
        }
    }

    /// Adds to `out` the samples that are due, and any losses.
    pub(super) fn take(&mut self, all: bool, out: &mut Vec<Record>) {
        out.append(&mut self.first);
        if self.walker.is_some() {
            out.extend(self.describer.losses().into_iter().map(Record::from));
        }
        let Some((sampler, _)) = &self.sampler else { return };
        let (samples, refused) = os::lock(sampler).take(all);
        for sample in samples {
            if let Some(stack) = self.describer.id(sample.stack, out) {
                let mut record = HostSample::new(self.process, sample.span, sample.thread, stack);
                record.count = sample.count;
                out.push(record.into());
            }
        }
        if refused > 0 {
            let loss = Loss::new(self.process, now_ns(), LossCause::Overflow, refused);
            out.push(loss.with_detail("samples of the host's stacks").into());
        }
    }

    /// Gives each graph node's work the stack that created the node. The records that describe new
    /// stacks are inserted at the front.
    pub(super) fn stamp_nodes(&mut self, records: &mut Vec<Record>) {
        if self.walker.is_none() {
            return;
        }
        let (mut nodes, mut described) = (None, Vec::new());
        for record in records.iter_mut() {
            if let Some(graph) = record.work().and_then(|work| work.graph)
                && let Some(stack) = nodes.get_or_insert_with(NodeStacks::lock).get(graph.node)
                && let Some(origin) = record.origin_mut()
            {
                origin.stack = self.describer.id(stack, &mut described);
            }
        }
        drop(nodes);
        records.splice(..0, described);
    }
}

fn spawn(sampler: Sampler, feed: Feed) -> Result<(Arc<Mutex<Sampler>>, Sender<()>), Error> {
    let (sampler, (running, stopped)) = (Arc::new(Mutex::new(sampler)), mpsc::channel());
    let shared = sampler.clone();
    let sample = move || {
        let mut delay = Duration::ZERO;
        while stopped.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
            Sampler::follow_imports();
            let mut sampler = os::lock(&shared);
            delay = if feed.is_paused() { sampler.skip_round() } else { sampler.round() };
        }
    };
    thread::Builder::new().name("cupti-sampler".into()).spawn(sample).map_err(Error::Thread)?;
    Ok((sampler, running))
}
