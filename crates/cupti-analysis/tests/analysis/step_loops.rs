//! Plain loops, and steps that hold a long inner loop or nothing but one.

use fastrand::Rng;

use crate::program::{Program, US};
use crate::step_shapes::steps_of;

const ATTENTION: &[&str] = &["layer_norm", "qkv_gemm", "flash_fwd", "out_gemm", "add"];
const CNN: &[&str] = &["conv2d_fprop", "relu", "conv2d_fprop", "relu", "mean", "head_gemm"];

/// Launches `names` from one line after another of `function`, if the program has stacks.
fn play(program: &mut Program, function: Option<&str>, names: &[&str]) {
    for (line, name) in (10..).zip(names) {
        if let Some(function) = function {
            program.at(&function.replace('#', &line.to_string()));
        }
        program.launch(name, 20 * US);
    }
}

fn kernels(program: Program) -> Vec<u64> {
    steps_of(program).iter().map(|row| row.kernels).collect()
}

#[test]
fn a_trace_that_is_one_plain_loop_has_a_step_for_each_iteration() {
    let bodies: [&[&str]; 9] = [
        &["embed", "gemm", "softmax"],
        &["gemm", "softmax", "scale"],
        &["gemm", "softmax", "gemm", "add"],
        &["spmv", "dot", "axpy", "axpy", "dot", "scale"],
        &["gemv", "nrm2", "scale"],
        &["gemm", "relu", "gemm", "relu", "gemm", "sigmoid"],
        &["conv2d_fprop", "batch_norm", "relu"],
        CNN,
        ATTENTION,
    ];
    let mut wrong = Vec::new();
    for body in bodies {
        for (rounds, options) in
            [3, 4, 5, 12, 300].into_iter().flat_map(|it| [it; 16].into_iter().zip(0..))
        {
            let [stacks, syncs, sets_up, has_calls] = [1, 2, 4, 8].map(|bit| options & bit != 0);
            let mut program = Program::new();
            if sets_up {
                play(&mut program, stacks.then_some("job.py:1 main"), &["distribution_normal"]);
            }
            for _ in 0..rounds {
                play(&mut program, stacks.then_some("job.py:# main"), body);
                if syncs {
                    program.sync();
                }
            }
            for record in program.records.iter_mut().filter(|_| !has_calls) {
                if let cupti_records::Record::Kernel(kernel) = record {
                    kernel.work.origin = Default::default();
                }
            }
            let found = kernels(program);
            if found != vec![body.len() as u64; rounds] {
                wrong.push(format!("{body:?} {rounds} {options:04b}: {}", found.len()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_loop_keeps_its_steps_when_its_result_is_checked_afterwards() {
    for (body, check, stacks) in [(CNN, "argmax", false), (ATTENTION, "reference_gemm", true)] {
        let mut program =
            Program::new().repeat(20, |it| play(it, stacks.then_some("job.py:# main"), body));
        play(&mut program, stacks.then_some("job.py:30 main"), &[check]);
        assert_eq!(kernels(program).len(), 20, "{body:?}");
    }
}

#[test]
fn a_loop_over_samples_does_not_hide_the_step() {
    let samples: [&[&str]; 3] =
        [&["flip", "mul", "add", "clamp"], &["slice", "argmax"], &["mse_kernel", "mean", "add"]];
    for seed in 0..36 {
        let mut random = Rng::with_seed(seed);
        let (sample, stacks) = (samples[seed as usize % 3], random.bool());
        let (count, spread) = (random.usize(30..400), random.usize(..2));
        let program = Program::new().repeat(14, |it| {
            play(it, stacks.then_some("job.py:1 main"), &["uniform"]);
            for _ in 0..count + spread * random.usize(..count / 2) {
                play(it, stacks.then_some("job.py:2 main > job.py:# each"), sample);
            }
            play(it, stacks.then_some("job.py:3 main > net.py:# Net.forward"), CNN);
        });
        // With no stacks and no usual length, a step may be taken to begin with the model.
        let fewest = if stacks || spread == 0 { 14 } else { 13 };
        assert!((fewest..=14).contains(&kernels(program).len()), "seed {seed}");
    }
}

#[test]
fn a_loss_for_each_timestep_does_not_hide_the_step() {
    let program = Program::new().repeat(9, |it| {
        (0..50).for_each(|_| play(it, None, &["gemm", "tanh", "mse_kernel"]));
        it.thread = 2;
        (0..50).for_each(|_| play(it, None, &["mse_backward", "tanh_backward", "gemm", "gemm"]));
        it.thread = 1;
        play(it, None, &["multi_tensor_apply_kernel<FusedAdam>"]);
    });
    assert_eq!(kernels(program), [351; 9]);
}

/// 20 steps of `layers`, on a host that needs 40 to 60 µs for each and `extra_ns` more for a step.
fn noisy(seed: u64, function: Option<&str>, layers: usize, extra_ns: i64) -> Program {
    let mut random = Rng::with_seed(seed);
    Program::new().repeat(20, |it| {
        for _ in 0..layers {
            it.sleep(random.i64(40 * US..60 * US));
            play(it, function, ATTENTION);
        }
        it.sleep(extra_ns);
    })
}

#[test]
fn a_slightly_longer_interval_counts_the_layers_and_noise_does_not() {
    for seed in 0..20 {
        let layers = [3, 8, 12, 24][seed as usize % 4];
        assert_eq!(kernels(noisy(seed, None, layers, 20 * US)), [5 * layers as u64; 20]);
        assert_eq!(kernels(noisy(seed, None, layers, 0)).len(), 20 * layers, "seed {seed}");
    }
}

#[test]
fn the_modules_of_a_sequential_are_counted_on_less_evidence() {
    let module = "job.py:5 main > container.py:9 Sequential.forward > net.py:# Block.forward";
    for seed in 0..10 {
        assert_eq!(kernels(noisy(seed, Some(module), 2, 12 * US)), [10; 20], "seed {seed}");
    }
}
