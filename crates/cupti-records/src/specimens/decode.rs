//! A made-up trace in the shape of a launch-bound decode loop.

use super::dice::Dice;
use crate::*;

const KERNELS_PER_TOKEN: usize = 157;
const DISTINCT_KERNELS: u64 = 24;

/// An endless, ordered and linked trace of one process on one GPU: for each token a `step` range
/// with 157 small kernels in it, each with its launch call, at times that jitter.
pub fn decode_loop(seed: u64) -> impl Iterator<Item = Record> + Send {
    let mut d = Dice::new(seed);
    let process = ProcessId::from_bits(d.bits());
    let (mut now_ns, mut correlation) = (Dice::FIRST_NS, 0);
    let descriptions = [
        Process::new(process, "node", 4242, now_ns).into(),
        Device::new(process, 0, "NVIDIA H100").into(),
    ];
    let distinct: Vec<_> = (0..DISTINCT_KERNELS).map(|n| kernel(&mut d, process, n)).collect();
    // Each launch has its kernel, the host time before it, and the untraced calls in that time.
    let launches: Vec<_> = (0..KERNELS_PER_TOKEN)
        .map(|_| (d.below(DISTINCT_KERNELS) as usize, 4000 + d.below(16_000), 4 + d.below(30)))
        .collect();
    let (thread, step, function) = (ThreadId(4242), Name::new("step"), Name::new("cuLaunchKernel"));

    let token = move |serial| {
        let id = RangeId::new(process, serial);
        let range = Some(RangeRef { id, inferred: false });
        let opened_ns = now_ns;
        let mut records = Vec::with_capacity(2 * KERNELS_PER_TOKEN + 1);
        for &(index, host_ns, calls) in &launches {
            now_ns += (host_ns + d.below(2000)) as i64;
            correlation += calls;
            let span = Span::between(now_ns, now_ns + 3000 + d.below(1500) as i64);
            let call = ApiCall::new(process, span, thread, &function, CallKind::Launch);
            records.push(ApiCall { correlation, range, ..call }.into());

            let mut kernel = distinct[index].clone();
            let start_ns = span.end_ns() + d.below(1000) as i64;
            let duration_ns = kernel.work.span.duration_ns() + 32 * d.below(8) as i64;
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

fn kernel(d: &mut Dice, process: ProcessId, number: u64) -> Kernel {
    let span = Span::between(1, 1 + 32 * (40 + d.below(120) as i64));
    let work = Work { context: 1, stream: 7, ..Work::new(process, span) };
    let arguments = "at::native::Functor<c10::Half, 4ul>, ".repeat(1 + d.below(10) as usize);
    Kernel {
        mangled_name: Some(format!("_Z8kernel{number:02}I{}", "N2at7FunctorE".repeat(9)).into()),
        grid: [1 << d.below(9), 1, 1],
        block: [32 << d.below(4), 1, 1],
        static_shared_bytes: 1024 * d.below(3) as u32,
        registers: 16 + 8 * d.below(8) as u16,
        occupancy: Some(Occupancy::new(d.pick(&[0.5, 1.0]), 8, d.pick(Limiter::ALL))),
        ..Kernel::new(work, format!("void kernel{number:02}<{arguments}int>(int)"))
    }
}
