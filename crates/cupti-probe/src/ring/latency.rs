//! Round trips: the host sets a flag that a kernel polls, and the kernel answers, either with a
//! bare flag or through the ring.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cupti_ring::{Consumer, GpuProducer};

use super::kernels::{BenchKernels, grid};
use super::{open, patient};
use crate::check::Check;
use crate::gpu::Gpu;

/// Each exchange is timed in several turns, so that all of them meet the same drift.
const TURNS: usize = 4;
const ROUNDS: u32 = 2500;
/// What the kernel does between an answer and its next poll, in cycles. -1 is a fence.
const PAUSES: [i32; 6] = [-1, 0, 200, 400, 600, 800];
/// Some seconds' worth.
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
    let (producer, consumer) = open(gpu, patient(1 << 14))?;
    let kernels = BenchKernels::load(&gpu.compiler, &gpu.context)?;
    let mut bench = Bench { kernels, producer, consumer, flags };

    let mut trips = Answer::ALL.map(|_| PAUSES.map(|_| Vec::new()));
    for _ in 0..TURNS {
        for (answer, trips) in Answer::ALL.into_iter().zip(&mut trips) {
            for (pause, trips) in PAUSES.into_iter().zip(trips) {
                trips.extend(bench.time(answer, pause)?);
            }
        }
    }
    for (answer, trips) in Answer::ALL.into_iter().zip(&mut trips) {
        let cells = PAUSES.into_iter().zip(trips).map(|(pause, trips)| {
            trips.sort();
            format!("{pause}: {:?}/{:?}", trips[trips.len() / 2], trips[trips.len() * 99 / 100])
        });
        check.note(format!("{answer:?}"), Vec::from_iter(cells).join("  "));
    }
    Ok(())
}

impl Bench<'_> {
    fn time(&mut self, answer: Answer, pause: i32) -> Result<Vec<Duration>> {
        let (ping, pong) = (&self.flags[0], &self.flags[PONG_AT]);
        ping.store(0, Relaxed);
        pong.store(0, Relaxed);
        self.launch(answer, pause)?;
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

    fn launch(&self, answer: Answer, pause: i32) -> Result<(), cupti_nvrtc::Error> {
        let [ping, pong] = [0, PONG_AT].map(|at| self.flags[at].as_ptr() as u64);
        let (kernels, stream, one) = (&self.kernels, self.producer.stream(), grid(1, 1));
        let through_ring = match answer {
            Answer::Flag | Answer::Fenced => {
                let bare =
                    if answer == Answer::Flag { BenchKernels::flag } else { BenchKernels::fenced };
                // SAFETY: the flags are pinned, and outlive the producer, which waits for kernels.
                return unsafe { bare(kernels, stream, one, ping, pong, ROUNDS, pause) };
            }
            Answer::Small => BenchKernels::small,
            Answer::SmallReserved => BenchKernels::small_reserved,
            Answer::Full => BenchKernels::full,
            Answer::FullReserved => BenchKernels::full_reserved,
        };
        // SAFETY: as above.
        unsafe { through_ring(kernels, stream, one, ping, self.producer.ring(), ROUNDS, pause) }
    }
}
