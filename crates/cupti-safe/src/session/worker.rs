//! The session's thread: it flushes CUPTI on a timer, gathers the records, links them and feeds the
//! sinks, so that the program's threads do none of that.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use cupti_records::{
    Batch, Ending, FanOut, Feed, Linker, Loss, LossCause, Process, ProcessEnd, Record, Sink,
    Summary, now_ns,
};

use super::graphs::GraphRecords;
use super::record_queue::RecordQueue;
use super::stacks::StackRecords;
use super::timeline::{Event, Timeline};
use crate::Error;
use crate::activity::{CallNames, Correlations};
use crate::collectives::Collectives;
use crate::hub::{self, Hub};

/// Calls and ranges reach the sinks about this many at a time, so that no batch is large.
const EVENTS_PER_BATCH: usize = 8192;

#[derive(Debug)]
pub(super) enum Command {
    /// A buffer has arrived.
    Deliver,
    Flush {
        forced: bool,
        done: Sender<Result<(), Error>>,
    },
    Finish {
        was_paused: bool,
        done: Sender<Result<Summary, Error>>,
    },
}

/// What triggered a delivery to the sinks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Routine,
    Flush,
    End,
}

pub(super) struct Worker {
    hub: &'static Hub,
    record_queue: Arc<RecordQueue>,
    feed: Feed,
    names: CallNames,
    stacks: StackRecords,
    graphs: GraphRecords,
    #[cfg(feature = "names")]
    namer: cupti_stacks::Namer,
    timeline: Timeline,
    correlations: Correlations,
    collectives: Option<Collectives>,
    linker: Option<Linker>,
    summary: Summary,
    sinks: FanOut,
    reported_device_graphs: bool,
    #[cfg(feature = "capture")]
    capture: Option<crate::capture::Writer>,
}

impl Worker {
    pub(super) fn new(
        hub: &'static Hub,
        record_queue: Arc<RecordQueue>,
        feed: Feed,
        stacks: StackRecords,
        sinks: FanOut,
        link: bool,
    ) -> Self {
        Self {
            hub,
            record_queue,
            graphs: GraphRecords::new(feed.process(), hub.graph_sampler()),
            feed,
            names: CallNames::new(Some(hub.cupti())),
            stacks,
            #[cfg(feature = "names")]
            namer: cupti_stacks::Namer::new(),
            timeline: Timeline::default(),
            correlations: Correlations::default(),
            collectives: None,
            linker: link.then(Linker::new),
            summary: Summary::new(),
            sinks,
            reported_device_graphs: false,
            #[cfg(feature = "capture")]
            capture: None,
        }
    }

    #[cfg(feature = "capture")]
    pub(super) fn capturing(
        mut self,
        path: Option<&std::path::Path>,
        process: &Process,
    ) -> Result<Self, Error> {
        let driver_version = self.hub.driver_version();
        let create = |path| crate::capture::Writer::create(path, process, driver_version);
        self.capture = path.map(create).transpose()?;
        Ok(self)
    }

    pub(super) fn run(
        mut self,
        process: Process,
        interval: Duration,
        commands: &Receiver<Command>,
    ) {
        self.collectives = Some(Collectives::new(process.clone()));
        let mut first = vec![process.into()];
        self.stacks.take(false, &mut first);
        self.link_and_write(Batch::new(first));
        let mut due = Instant::now() + interval;
        loop {
            match commands.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Command::Flush { forced, done }) => _ = done.send(self.flush(forced)),
                Ok(Command::Finish { was_paused, done }) => {
                    if !was_paused {
                        self.stacks.sample_now();
                    }
                    let _ = done.send(self.finish());
                    return;
                }
                Ok(Command::Deliver) | Err(RecvTimeoutError::Timeout) => {
                    if Instant::now() >= due {
                        // CUPTI's own timer delivers only full buffers. If this fails, so will the
                        // last flush, which reports it.
                        let _ = self.hub.flush(false);
                        due = Instant::now() + interval;
                    }
                    self.deliver(Trigger::Routine);
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn flush(&mut self, forced: bool) -> Result<(), Error> {
        let flushed = self.hub.flush(forced);
        self.deliver(Trigger::Flush);
        if let Some(batch) = self.linker.as_mut().map(Linker::drain) {
            self.write(&batch);
        }
        self.sinks.flush()?;
        Ok(flushed?)
    }

    fn finish(mut self) -> Result<Summary, Error> {
        self.hub.end_tracing();
        self.deliver(Trigger::End);
        if self.linker.is_some() {
            let end = ProcessEnd::new(self.feed.process(), now_ns(), Ending::Stopped);
            self.link_and_write(Batch::new(vec![end.into()]));
        }
        if let Some(batch) = self.linker.as_mut().map(Linker::finish) {
            self.write(&batch);
        }
        // The next session may start as soon as this one has answered.
        self.stacks.walker = None;
        self.sinks.finish()?;
        #[cfg(feature = "capture")]
        self.capture.map(crate::capture::Writer::finish).transpose()?;
        Ok(self.summary)
    }

    /// Sends everything that is queued to the sinks. GPU work is taken from its queue before the
    /// calls are, and is sent after them. That way the linker already has the call for each piece
    /// of work.
    fn deliver(&mut self, trigger: Trigger) {
        self.record_queue.read_clock();
        if hub::has_device_graphs() && !std::mem::replace(&mut self.reported_device_graphs, true) {
            // CUPTI leaves their runs out by default, and does not count them as dropped.
            let loss = Loss::new(self.feed.process(), now_ns(), LossCause::Untraced, 0);
            let detail = "graphs launched from the GPU, as this program can, are not traced";
            self.link_and_write(Batch::new(vec![loss.with_detail(detail).into()]));
        }
        let waiting = self.record_queue.take();
        let nccl_events = hub::nccl::take();
        let ranges = self.feed.drain();
        let mut timeline = std::mem::take(&mut self.timeline);
        #[cfg(feature = "capture")]
        let captured = timeline.calls.len();
        let refused_calls = hub::drain_calls(|call| timeline.calls.push(call));
        let (process, watermark_ns) = (self.feed.process(), ranges.watermark_ns);
        let draining_ns =
            watermark_ns.filter(|_| trigger != Trigger::End).map_or(0..0, |it| it..now_ns() + 1);
        #[cfg(feature = "capture")]
        if let Some(capture) = &mut self.capture {
            capture.write(waiting.raw.unwrap_or_default(), &timeline.calls[captured..], &ranges);
        }

        let mut records = waiting.essential;
        for (count, what) in [(waiting.overflow, "GPU activities"), (refused_calls, "calls")] {
            let loss = Loss::new(process, now_ns(), LossCause::Overflow, count);
            records.extend((count > 0).then(|| Record::from(loss.with_detail(what))));
        }

        self.graphs.take_sampler_events(&mut records);
        self.stacks.take(trigger != Trigger::Routine, &mut records);

        let derive = self.record_queue.selection.derives_synchronizations();
        timeline.fed.extend(ranges.records);
        timeline.drain_in_order(draining_ns, |event| {
            if records.len() >= EVENTS_PER_BATCH {
                let room = Vec::with_capacity(records.len());
                self.link_and_write(Batch::new(std::mem::replace(&mut records, room)));
            }
            match event {
                Event::Fed(record) => records.push(record),
                Event::Call(call) => {
                    let stack = self.stacks.id(call.stack, &mut records);
                    let first = records.len();
                    self.names.convert(process, call, stack, derive, &mut records);
                    records[first..].iter_mut().for_each(|record| self.correlations.widen(record));
                }
            }
        });
        self.timeline = timeline;
        if let Some(collectives) = &mut self.collectives {
            let first = records.len();
            let mut describe = |stack, out: &mut _| self.stacks.id(stack, out);
            collectives.process_events(
                nccl_events,
                trigger == Trigger::End,
                &mut describe,
                &mut records,
            );
            records[first..].iter_mut().for_each(|record| self.correlations.widen(record));
        }

        self.link_and_write_records(records, watermark_ns);
        for mut records in waiting.chunks {
            self.graphs.join_markers(&mut records);
            self.collectives.iter_mut().for_each(|it| it.stamp_kernels(&mut records));
            records.iter_mut().for_each(|record| self.correlations.widen(record));
            self.stacks.stamp_nodes(&mut records);
            self.graphs.weigh(&mut records);
            self.link_and_write_records(records, watermark_ns);
        }
        let samples = self.graphs.release(trigger != Trigger::Routine);
        if !samples.is_empty() {
            self.link_and_write_records(samples, watermark_ns);
        }
    }

    fn link_and_write_records(&mut self, records: Vec<Record>, watermark_ns: Option<i64>) {
        let mut batch = Batch::new(records);
        batch.watermark_ns = watermark_ns;
        self.link_and_write(batch);
    }

    fn link_and_write(&mut self, batch: Batch) {
        let batch = match &mut self.linker {
            #[cfg(feature = "names")]
            Some(linker) => linker.link(self.namer.name(batch)),
            #[cfg(not(feature = "names"))]
            Some(linker) => linker.link(batch),
            None => batch,
        };
        self.write(&batch);
    }

    fn write(&mut self, batch: &Batch) {
        batch.records.iter().for_each(|record| self.summary.observe(record));
        // A fan-out keeps its sinks' failures for `finish`.
        let _ = self.sinks.write(batch);
    }
}
