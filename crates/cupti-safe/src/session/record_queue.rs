//! Decodes CUPTI's buffers, and queues the records for the session's thread.

use std::mem;
use std::sync::Mutex;
use std::sync::mpsc::Sender;

use cupti_records::{Kind, Loss, LossCause, ProcessId, Record, now_ns};
use cupti_sys::Cupti;

use super::worker::Command;
use crate::activity::{ClockReading, Decoder, Delivery, Selection};
use crate::hub::{Consumer, Hub};
use crate::os;

/// Decodes in CUPTI's completion callback, because only there are a record's strings sure to exist.
#[derive(Debug)]
pub(super) struct RecordQueue {
    process: ProcessId,
    pub selection: Selection,
    cupti: &'static Cupti,
    max_waiting: usize,
    decoder: Mutex<Decoder>,
    waiting: Mutex<Waiting>,
    worker: Sender<Command>,
}

/// What has arrived since the session's thread last looked.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    /// Descriptions and losses. There are few of these, and they are kept even when the queue is
    /// full.
    pub essential: Vec<Record>,
    pub chunks: Vec<Vec<Record>>,
    pub overflow: u64,
    count: usize,
    has_woken_worker: bool,
    #[cfg(feature = "capture")]
    pub raw: Option<Vec<crate::capture::Line>>,
}

impl RecordQueue {
    pub(super) fn new(
        hub: &Hub,
        process: ProcessId,
        selection: Selection,
        max_waiting: usize,
        worker: Sender<Command>,
    ) -> Self {
        let cupti = hub.cupti();
        let decoder = Decoder::new(process, cupti.version(), hub.driver_version()).into();
        let waiting = Mutex::default();
        Self { process, selection, cupti, max_waiting, decoder, waiting, worker }
    }

    pub(super) fn take(&self) -> Waiting {
        let mut waiting = os::lock(&self.waiting);
        let taken = mem::take(&mut *waiting);
        #[cfg(feature = "capture")]
        if taken.raw.is_some() {
            waiting.raw = Some(Vec::new());
        }
        taken
    }

    /// Measures CUPTI's clock against the wall clock, for the work that runs about now.
    pub(super) fn read_clock(&self) {
        let Some(reading) = ClockReading::take(self.cupti) else { return };
        let mut decoder = os::lock(&self.decoder);
        if decoder.clock.add(reading) {
            #[cfg(feature = "capture")]
            if let Some(raw) = &mut os::lock(&self.waiting).raw {
                raw.push(crate::capture::Line::Clock(reading));
            }
        }
    }

    fn note(&self, cause: LossCause, reason: &str) {
        let loss = Loss::new(self.process, now_ns(), cause, 0).with_detail(reason);
        os::lock(&self.waiting).essential.push(loss.into());
    }

    #[cfg(feature = "capture")]
    pub(super) fn keep_raw(&self) {
        os::lock(&self.waiting).raw = Some(Vec::new());
    }
}

impl Consumer for RecordQueue {
    fn consume(&self, delivery: Delivery<'_>) {
        self.read_clock();
        let (time_ns, mut decoder) = (now_ns(), os::lock(&self.decoder));
        #[cfg(feature = "capture")]
        if let Some(raw) = &mut os::lock(&self.waiting).raw {
            raw.extend(crate::capture::Line::of_buffer(delivery.raw(), time_ns));
        }
        let mut records = delivery.decode(&mut decoder, time_ns);
        drop(decoder);
        let is_essential = |record: &Record| record.span().is_none() || record.kind() == Kind::Loss;
        let set_aside =
            records.extract_if(.., |record| is_essential(record) || !self.selection.keeps(record));
        let essential: Vec<_> = set_aside.filter(|record| self.selection.keeps(record)).collect();

        let mut waiting = os::lock(&self.waiting);
        waiting.essential.extend(essential);
        let room = self.max_waiting.saturating_sub(waiting.count);
        if records.len() > room {
            waiting.overflow += (records.len() - room) as u64;
            records.truncate(room);
            records.shrink_to_fit();
        }
        waiting.count += records.len();
        waiting.chunks.extend(Some(records).filter(|records| !records.is_empty()));
        if !mem::replace(&mut waiting.has_woken_worker, true) {
            // The thread is gone only when the session is over.
            let _ = self.worker.send(Command::Deliver);
        }
    }

    fn fail(&self, reason: &str) {
        self.note(LossCause::MissingEnd, reason);
    }

    fn unavailable(&self, reason: &str) {
        self.note(LossCause::Unavailable, reason);
    }
}
