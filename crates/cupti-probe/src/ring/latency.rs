//! Round trips: the host sets a flag that a kernel polls, and the kernel answers, either with a
//! bare flag or through the ring. Times are only reported. The check fails only if an answer is
//! wrong or missing.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cupti_ring::{Consumer, GpuProducer};

use super::kernels::{BenchKernels, grid};
use super::{open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

/// Each variant is timed in several interleaved turns, so that drift affects all variants equally.
const TURNS: usize = 4;
const ROUNDS: u32 = 2500;
/// How many cycles the kernel waits between an answer and its next poll. -1 means a fence instead,
/// as in the usual ping-pong benchmark.
const DELAYS: [i32; 12] = [-1, 0, 100, 200, 300, 400, 500, 600, 700, 800, 900, 1000];
/// The limit on polls for one answer, which is reached after some seconds.
const MOST_POLLS: u32 = 1 << 31;
/// The host's flag and the kernel's lie on different pages.
const PONG_AT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Flag,
    Fenced,
    Small,
    SmallReserved,
    Full,
    FullReserved,
}

impl Answer {
    const ALL: [Self; 6] = [
        Self::Flag,
        Self::Fenced,
        Self::Small,
        Self::SmallReserved,
        Self::Full,
        Self::FullReserved,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Flag => "bare flag",
            Self::Fenced => "bare payload, fence and flag",
            Self::Small => "8 bytes by send",
            Self::SmallReserved => "8 bytes in a reserved slot",
            Self::Full => "256 bytes by send",
            Self::FullReserved => "256 bytes in a reserved slot",
        }
    }
}

struct Bench<'a> {
    kernels: BenchKernels,
    producer: GpuProducer,
    consumer: Consumer,
    flags: &'a [AtomicU32],
}

pub fn run(gpu: &Gpu, check: &mut Check) -> Result<()> {
    // SAFETY: each flag is written before it is read.
    let mut pinned = unsafe { gpu.context.alloc_pinned_with_flags::<u32>(2 * PONG_AT, 0) }?;
    // SAFETY: the atomics have the layout of the integers, and are from now on their only use.
    let flags = unsafe { std::slice::from_raw_parts(pinned.as_mut_ptr()?.cast(), pinned.len()) };
    let (producer, consumer) = open(gpu, waiting_config(1 << 14))?;
    let kernels = BenchKernels::load(&gpu.compiler, &gpu.context)?;
    let mut bench = Bench { kernels, producer, consumer, flags };

    let mut trips = Answer::ALL.map(|_| DELAYS.map(|_| Vec::new()));
    for _ in 0..TURNS {
        for (answer, trips) in Answer::ALL.into_iter().zip(&mut trips) {
            for (delay, trips) in DELAYS.into_iter().zip(trips) {
                trips.extend(bench.time(answer, delay)?);
            }
        }
    }
    let summaries = trips.map(|by_delay| by_delay.map(Percentiles::of));
    let customary = |answer: Answer| summaries[answer as usize][0];
    let paced = |answer: Answer| {
        let by_delay = summaries[answer as usize].into_iter();
        by_delay.min_by_key(|trips| trips.p90).expect("there are delays")
    };
    for bare in [Answer::Flag, Answer::Fenced] {
        check.note(format!("{}, then a fence", bare.label()), customary(bare));
        check.note(format!("{}, best paced", bare.label()), paced(bare));
    }
    for (answer, bare) in [
        (Answer::SmallReserved, Answer::Flag),
        (Answer::Small, Answer::Flag),
        (Answer::FullReserved, Answer::Fenced),
        (Answer::Full, Answer::Fenced),
    ] {
        let (what, trips) = (format!("{}, best paced", answer.label()), paced(answer));
        let [ratio, of_paced] =
            [customary(bare), paced(bare)].map(|bare| trips.p50.div_duration_f64(bare.p50));
        check.note(what, format!("{ratio:.2}× ({of_paced:.2}× the paced one), {trips}"));
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Percentiles {
    p50: Duration,
    p90: Duration,
    p99: Duration,
}

impl Percentiles {
    fn of(mut trips: Vec<Duration>) -> Self {
        trips.sort();
        let [p50, p90, p99] = [50, 90, 99].map(|percent| trips[trips.len() * percent / 100]);
        Self { p50, p90, p99 }
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.2?}, p99 {:.2?}", self.p50, self.p99)
    }
}

impl Bench<'_> {
    fn time(&mut self, answer: Answer, delay: i32) -> Result<Vec<Duration>> {
        let (ping, pong) = (&self.flags[0], &self.flags[PONG_AT]);
        ping.store(0, Relaxed);
        pong.store(0, Relaxed);
        self.launch(answer, delay)?;
        let mut trips = Vec::with_capacity(ROUNDS as usize);
        for round in 1..=ROUNDS {
            let start = Instant::now();
            ping.store(round, Relaxed);
            let answered = match answer {
                Answer::Flag | Answer::Fenced => {
                    (0..MOST_POLLS).any(|_| pong.load(Acquire) == round)
                }
                Answer::Small | Answer::SmallReserved => self.receive(round, 1),
                Answer::Full | Answer::FullReserved => self.receive(round, 32),
            };
            trips.push(start.elapsed());
            ensure!(answered, "{answer:?}: round {round} got a wrong answer or none");
        }
        self.producer.synchronize()?;
        Ok(trips)
    }

    /// Waits for one message, and checks every word of it.
    fn receive(&mut self, round: u32, words: usize) -> bool {
        for _ in 0..MOST_POLLS {
            if let Some(message) = self.consumer.poll().iter().next() {
                let found = message.payload.as_chunks().0.iter().copied().map(u64::from_le_bytes);
                return found.eq((u64::from(round)..).take(words));
            }
        }
        false
    }

    fn launch(&self, answer: Answer, delay: i32) -> Result<(), cupti_nvrtc::Error> {
        let [ping, pong] = [0, PONG_AT].map(|at| self.flags[at].as_ptr() as u64);
        let (kernels, stream, one) = (&self.kernels, self.producer.stream(), grid(1, 1));
        let through_ring = match answer {
            Answer::Flag | Answer::Fenced => {
                let bare =
                    if answer == Answer::Flag { BenchKernels::flag } else { BenchKernels::fenced };
                // SAFETY: the flags are pinned, and outlive the producer, which waits for kernels.
                return unsafe { bare(kernels, stream, one, ping, pong, ROUNDS, delay) };
            }
            Answer::Small => BenchKernels::small,
            Answer::SmallReserved => BenchKernels::small_reserved,
            Answer::Full => BenchKernels::full,
            Answer::FullReserved => BenchKernels::full_reserved,
        };
        // SAFETY: as above.
        unsafe { through_ring(kernels, stream, one, ping, self.producer.ring(), ROUNDS, delay) }
    }
}
