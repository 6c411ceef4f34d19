//! A made-up trace in the shape of a launch-bound decode loop.

use super::random::Random;
use crate::*;

const DISTINCT_KERNELS: u64 = 24;
const FRAMES: u64 = 2000;
const STACKS: u64 = 6000;
const SAMPLE_NS: i64 = 5_000_000;

/// An endless, ordered and linked trace of one process on one GPU: for each token a `step` range
/// with 157 small kernels in it, each with its launch call, at times that jitter.
pub fn decode_loop(seed: u64) -> impl Iterator<Item = Record> + Send {
    tokens(seed, 157)
}

/// Like [`decode_loop`], with 400 kernels a token and with call stacks.
///
/// The process has 2,000 frames and 6,000 stacks. About 150 of those launch kernels, and any may be
/// in one of the 200 host samples a second.
pub fn decode_loop_with_stacks(seed: u64) -> impl Iterator<Item = Record> + Send {
    const KERNELS: usize = 400;
    let (mut rng, mut records) = (Random::new(!seed), tokens(seed, KERNELS));
    let mut descriptions = Vec::from_iter(records.by_ref().take(2));
    let process = descriptions[0].process();
    descriptions.extend((1..=FRAMES).map(|serial| Record::from(frame(&mut rng, process, serial))));
    descriptions.extend((1..=STACKS).map(|serial| Record::from(stack(&mut rng, process, serial))));
    let any_stack = move |rng: &mut Random| StackId::new(process, 1 + rng.below(STACKS));
    let launching = Vec::from_iter((0..165).map(|_| any_stack(&mut rng)));
    let of_launch = Vec::from_iter((0..KERNELS).map(|_| rng.pick(&launching)));

    let (mut launches, mut sampled_ns) = (0, 0);
    let add_stacks = move |mut record: Record| {
        let (stack, mut sample) = (Some(of_launch[launches % KERNELS]), None);
        match &mut record {
            Record::ApiCall(call) => call.stack = stack,
            Record::Kernel(kernel) => {
                (kernel.work.origin.stack, launches) = (stack, launches + 1);
                let now_ns = kernel.work.span.start_ns();
                if now_ns >= sampled_ns {
                    sampled_ns = now_ns + SAMPLE_NS;
                    let span = Span::between(now_ns, sampled_ns);
                    sample =
                        Some(HostSample::new(process, span, ThreadId(4242), any_stack(&mut rng)));
                }
            }
            _ => {}
        }
        std::iter::once(record).chain(sample.map(Record::from))
    };
    descriptions.into_iter().chain(records.flat_map(add_stacks))
}

fn frame(rng: &mut Random, process: ProcessId, serial: u64) -> Frame {
    let (function, line) = (rng.below(FRAMES / 4), rng.below(40) as u32);
    let function_line = 1 + 40 * function as u32 % 2000;
    let [a, b, c] = [(); 3].map(|()| rng.below(4096));
    let name = format!("Layer{function}.forward");
    Frame {
        file: Some(format!("/opt/site-packages/models/model_{}.py", function / 8).into()),
        line: Some(function_line + line),
        function_line: Some(function_line),
        source: Some(format!("state_{a:x} = self.project_{b:x}(hidden, mask_{c:x})").into()),
        owner: rng.pick(&[Owner::User, Owner::Library]),
        ..Frame::new(process, FrameId::new(process, serial), Language::Python, name)
    }
}

fn stack(rng: &mut Random, process: ProcessId, serial: u64) -> Stack {
    let [frame, user_frame] = [(); 2].map(|()| FrameId::new(process, 1 + rng.below(FRAMES)));
    let parent = (serial > 1).then(|| StackId::new(process, 1 + rng.below(serial - 1)));
    let stack = Stack::new(process, StackId::new(process, serial), frame, parent);
    Stack { user_frame: Some(user_frame), ..stack }
}

fn tokens(seed: u64, kernels: usize) -> impl Iterator<Item = Record> + Send {
    let mut rng = Random::new(seed);
    let process = ProcessId::from_bits(rng.bits());
    let (mut now_ns, mut correlation) = (Random::FIRST_NS, 0);
    let descriptions = [
        Process::new(process, "node", 4242, now_ns).into(),
        Device::new(process, 0, "NVIDIA H100").into(),
    ];
    let distinct: Vec<_> = (0..DISTINCT_KERNELS).map(|n| kernel(&mut rng, process, n)).collect();
    // Each launch has its kernel, the host time before it, and the untraced calls in that time.
    let launches: Vec<_> = (0..kernels)
        .map(|_| {
            (rng.below(DISTINCT_KERNELS) as usize, 4000 + rng.below(16_000), 4 + rng.below(30))
        })
        .collect();
    let (thread, step, function) = (ThreadId(4242), Name::new("step"), Name::new("cuLaunchKernel"));

    let token = move |serial| {
        let id = RangeId::new(process, serial);
        let range = Some(RangeRef { id, inferred: false });
        let opened_ns = now_ns;
        let mut records = Vec::with_capacity(2 * kernels + 1);
        for &(index, host_ns, calls) in &launches {
            now_ns += (host_ns + rng.below(2000)) as i64;
            correlation += calls;
            let span = Span::between(now_ns, now_ns + 3000 + rng.below(1500) as i64);
            let call = ApiCall::new(process, span, thread, &function, CallKind::Launch);
            records.push(ApiCall { correlation, range, ..call }.into());

            let mut kernel = distinct[index].clone();
            let start_ns = span.end_ns() + rng.below(1000) as i64;
            let duration_ns = kernel.work.span.duration_ns() + 32 * rng.below(8) as i64;
            kernel.work.span = Span::between(start_ns, start_ns + duration_ns);
            let launch = Some(Launch { time_ns: now_ns, thread });
            kernel.work.origin = Origin { correlation, launch, range, ..Origin::default() };
            records.push(kernel.into());
            now_ns = start_ns;
        }
        now_ns += 20_000;
        let span = Span::between(opened_ns, now_ns);
        std::iter::once(Range::new(process, id, span, thread, &step).into()).chain(records)
    };
    descriptions.into_iter().chain((1..).flat_map(token))
}

fn kernel(rng: &mut Random, process: ProcessId, number: u64) -> Kernel {
    let span = Span::between(1, 1 + 32 * (40 + rng.below(120) as i64));
    let work = Work { context: 1, stream: 7, ..Work::new(process, span) };
    let arguments = "at::native::Functor<c10::Half, 4ul>, ".repeat(1 + rng.below(10) as usize);
    Kernel {
        mangled_name: Some(format!("_Z8kernel{number:02}I{}", "N2at7FunctorE".repeat(9)).into()),
        grid: [1 << rng.below(9), 1, 1],
        block: [32 << rng.below(4), 1, 1],
        static_shared_bytes: 1024 * rng.below(3) as u32,
        registers: 16 + 8 * rng.below(8) as u16,
        occupancy: Some(Occupancy::new(rng.pick(&[0.5, 1.0]), 8, rng.pick(Limiter::ALL))),
        ..Kernel::new(work, format!("void kernel{number:02}<{arguments}int>(int)"))
    }
}
