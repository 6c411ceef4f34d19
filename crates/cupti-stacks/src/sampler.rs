//! Samples the stacks of all Python threads, from another thread of the same process.
//!
//! The caller runs a *round* every few milliseconds, which reads each thread's stack once.
//! Consecutive rounds that find a thread in the same stack are merged into one [`Sample`].

use std::time::{Duration, Instant};

use cupti_records::{Span, ThreadId, now_ns};
use foldhash::HashMap;

use crate::cache::Key;
use crate::memory::Guarded;
use crate::python::{Collections, Interpreter, RawFrame};
use crate::torch::autograd;
use crate::tree::{Place, Purpose, StackRef, Tree};
use crate::{Error, Stacks, Walker, jax};

/// The mean time between rounds, unless rounds are so slow that `REST_FACTOR` lengthens it.
const PERIOD: Duration = Duration::from_millis(5);
/// A round is followed by a rest this many times as long, so sampling takes at most 2% of a core.
const REST_FACTOR: u32 = 50;
const LONGEST_PERIOD: Duration = Duration::from_millis(500);
/// A thread that stays in one stack gets a new sample this often.
const LONGEST_SAMPLE_NS: i64 = 1_000_000_000;
/// The most samples that wait to be taken.
const MAX_WAITING: usize = 1 << 18;
const MAX_KNOWN: usize = 1 << 16;
/// How many bytes of a code object are needed to identify it.
const CODE_BYTES: usize = 112;

/// Consecutive rounds of sampling that found a thread in the same stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The thread.
    pub thread: ThreadId,
    /// From the round before the first of those rounds, to the last of them.
    pub span: Span,
    /// The thread's stack.
    pub stack: StackRef,
    /// How many rounds.
    pub count: u32,
}

/// Samples the stack of every Python thread each time that [`round`](Self::round) is called.
#[derive(Debug)]
pub struct Sampler {
    python: &'static Interpreter,
    threads: HashMap<ThreadId, ThreadSamples>,
    /// The stack for each hash of raw frames that has been seen.
    known: HashMap<Key, Option<StackRef>>,
    collections: Collections,
    done: Vec<Sample>,
    dropped: u64,
    last_round_ns: Option<i64>,
    /// The running mean of a round's duration.
    cost: Duration,
}

/// One reading of a thread's stack.
#[derive(Debug)]
struct Reading {
    frames: Vec<RawFrame>,
    stack: StackRef,
    /// The memory that held the frames, which is likely to be needed again.
    blocks: Vec<usize>,
}

#[derive(Debug)]
struct ThreadSamples {
    reading: Reading,
    /// The sample that is being extended. Its count is 0 just after [`Sampler::take`] has returned
    /// it.
    sample: Sample,
    /// Whether a sample of this thread in this stack has already been taken.
    is_repeat: bool,
}

impl Sampler {
    /// Creates a sampler. Returns `None` unless `walker` captures Python stacks.
    pub fn new(walker: &Walker) -> Result<Option<Self>, Error> {
        match Interpreter::get().filter(|_| walker.stacks() == Stacks::Python) {
            Some(python) if !python.can_guard => Err(Error::Forbidden),
            python => Ok(python.map(|python| Self {
                python,
                threads: HashMap::default(),
                known: HashMap::default(),
                collections: Collections::default(),
                done: Vec::new(),
                dropped: 0,
                last_round_ns: None,
                cost: Duration::ZERO,
            })),
        }
    }

    /// The stack of the oldest Python thread, which shows how the program was started.
    pub fn main_stack(&mut self) -> Option<StackRef> {
        let mut memory = Guarded::new();
        let main = *self.python.threads(&mut memory).first()?;
        self.read(&mut memory, main, None).map(|reading| reading.stack)
    }

    /// Hooks PyTorch's autograd, if PyTorch was imported after the [`Walker`] started.
    ///
    /// Call it between rounds. It may wait for the dynamic loader, so hold no lock meanwhile.
    pub fn follow_imports() {
        autograd::attach_if_expected();
    }

    /// Samples each thread once, and says how long to wait until the next round.
    pub fn round(&mut self) -> Duration {
        if !crate::walker::is_taking_python() {
            return self.skip_round();
        }
        let (started, mut memory) = (Instant::now(), Guarded::new());
        let mut previous = std::mem::take(&mut self.threads);
        let round_ns = now_ns();
        let span = Span::between(
            self.last_round_ns.replace(round_ns).unwrap_or(round_ns).min(round_ns),
            round_ns,
        );
        let states = self.python.threads(&mut memory);
        self.collections.begin(self.python, &mut memory, &states);
        for state in states {
            let Some(thread) = self.python.thread_id(&mut memory, state) else { continue };
            let before = previous.get(&thread).map(|samples| &samples.reading);
            let Some(reading) = self.read(&mut memory, state, before) else { continue };
            let (mut stack, is_repeat) = (reading.stack, false);
            let has_moved = before.is_none_or(|before| before.frames != reading.frames);
            if self.collections.blocks_thread(self.python, &mut memory, state, has_moved) {
                let place = [Place::garbage_collection()];
                stack = Tree::lock().add(Some(stack), place, Purpose::Sample).unwrap_or(stack);
            }
            let sample = Sample { thread, span, stack, count: 1 };
            let mut samples = ThreadSamples { reading, sample, is_repeat };
            match previous.remove(&thread) {
                Some(ThreadSamples { sample, is_repeat, .. })
                    if sample.stack == stack && sample.span.end_ns() == span.start_ns() =>
                {
                    samples.sample.span = Span::between(sample.span.start_ns(), span.end_ns());
                    (samples.sample.count, samples.is_repeat) = (sample.count + 1, is_repeat);
                }
                earlier => self.finish(earlier),
            }
            self.threads.insert(thread, samples);
        }
        self.finish(previous.into_values());
        jax::observe(self.threads.values().map(|samples| samples.reading.stack));

        // Cap this round's cost, so that one slow round does not delay the following ones for long.
        self.cost =
            (7 * self.cost + started.elapsed().min(4 * self.cost + PERIOD / REST_FACTOR)) / 8;
        let period = (self.cost * REST_FACTOR).clamp(PERIOD, LONGEST_PERIOD);
        // Vary the period, so that sampling cannot synchronize with the program's loop.
        period.mul_f64(0.5 + (Key::new().with(round_ns as usize).word() % 1024) as f64 / 1024.0)
    }

    /// Call this instead of [`round`](Self::round) to leave the time until the next round
    /// unsampled. Returns how long to wait.
    pub fn skip_round(&mut self) -> Duration {
        let threads = std::mem::take(&mut self.threads);
        self.finish(threads.into_values());
        (self.last_round_ns, self.collections) = Default::default();
        jax::observe(std::iter::empty());
        PERIOD
    }

    /// Returns the samples so far, and how many were dropped because too many were waiting.
    ///
    /// A thread's current sample is included if it is the first in its stack, if it has lasted a
    /// second, or if `all` is set. So the samples returned always show where each thread was last
    /// seen.
    pub fn take(&mut self, all: bool) -> (Vec<Sample>, u64) {
        for ThreadSamples { sample, is_repeat, .. } in self.threads.values_mut() {
            if sample.count > 0
                && (all || !*is_repeat || sample.span.duration_ns() >= LONGEST_SAMPLE_NS)
            {
                self.done.push(*sample);
                let end_ns = sample.span.end_ns();
                (sample.span, sample.count, *is_repeat) = (Span::between(end_ns, end_ns), 0, true);
            }
        }
        (std::mem::take(&mut self.done), std::mem::take(&mut self.dropped))
    }

    fn finish(&mut self, threads: impl IntoIterator<Item = ThreadSamples>) {
        for ThreadSamples { sample, .. } in threads.into_iter().filter(|it| it.sample.count > 0) {
            if self.done.len() < MAX_WAITING { self.done.push(sample) } else { self.dropped += 1 }
        }
    }

    /// Reads the thread whose state is at `state`.
    fn read(
        &mut self,
        memory: &mut Guarded,
        state: usize,
        before: Option<&Reading>,
    ) -> Option<Reading> {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let mut blocks = before.map_or_else(Vec::new, |before| before.blocks.clone());
        let mut first: Option<Vec<RawFrame>> = None;
        // A thread that calls or returns while it is read can leave a broken chain of frames.
        for _ in 0..4 {
            let codes = first
                .iter()
                .flatten()
                .flat_map(|frame| [frame.code, frame.code.wrapping_add(CODE_BYTES)]);
            memory.load([state].into_iter().chain(blocks).chain(codes));
            let frames = self.python.objects(memory).frames(state);
            blocks = memory.used().collect();
            let Some(frames) = frames else { continue };
            if frames.is_empty() {
                return None;
            } else if let Some(before) = before.filter(|before| before.frames == frames) {
                return Some(Reading { frames, blocks, stack: before.stack });
            } else if let Some(first) = &first {
                let (frames, mut objects) =
                    (common_frames(first, &frames), self.python.objects(memory));
                if let Some(stack) = objects.sampled_stack(frames, &mut self.known, self.python) {
                    return Some(Reading { frames: frames.to_vec(), blocks, stack });
                }
            }
            first = Some(frames);
        }
        None
    }
}

/// The outer frames on which two readings agree. The innermost of them may be at a different
/// instruction in the two.
///
/// Two readings are needed because one alone can be inconsistent: it can show a frame that has just
/// returned, under a caller that has already moved to its next line.
fn common_frames<'a>(first: &'a [RawFrame], second: &[RawFrame]) -> &'a [RawFrame] {
    let same = first.iter().zip(second).take_while(|(first, second)| first == second).count();
    let has_moved_on = |(first, second): (&RawFrame, &RawFrame)| {
        (first.address, first.code) == (second.address, second.code)
    };
    &first[..same + usize::from(first.get(same).zip(second.get(same)).is_some_and(has_moved_on))]
}
