//! Random simulated programs of many shapes. The inferred steps have to equal the steps that were
//! simulated.

use cupti_analysis::{StepRow, View, analyze};
use cupti_records::*;
use fastrand::Rng;

use crate::program::{CALL_NS, MS, Program, US};

const SEEDS: u64 = 40;

/// A program that remembers its steps.
struct Job {
    program: Program,
    random: Rng,
    has_stacks: bool,
    /// The stack of the function that is running, with ` > ` after it.
    caller: String,
    layers: usize,
    attends: bool,
    /// Whether each batch has another shape, and the shape of the one at hand.
    varies: bool,
    shape: u32,
    kernel_ns: i64,
    /// The kind of each step, and the index of its first record.
    played: Vec<(&'static str, usize)>,
}

impl Job {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            program: Program::new(),
            has_stacks: random.bool(),
            caller: String::new(),
            layers: *random.choice(&[1, 2, 3, 6, 12, 32]).unwrap(),
            attends: random.bool(),
            varies: random.u8(..3) == 0,
            shape: 0,
            // Either the host limits the speed, or it runs far ahead of the GPU.
            kernel_ns: *random.choice(&[2 * US, 60 * US]).unwrap(),
            played: Vec::new(),
            random,
        }
    }

    fn at(&mut self, place: &str) -> &mut Program {
        if self.has_stacks {
            self.program.at(&format!("{}{place}", self.caller));
        }
        &mut self.program
    }

    fn launch(&mut self, place: &str, name: &str) {
        let duration_ns = self.kernel_ns + self.random.i64(..).rem_euclid(200);
        self.at(place).launch(name, duration_ns);
    }

    fn inside(&mut self, place: &str, body: impl FnOnce(&mut Self)) {
        let length = self.caller.len();
        self.caller += &format!("{place} > ");
        body(self);
        self.caller.truncate(length);
    }

    fn copy(&mut self, place: &str, direction: Direction) {
        let program = self.at(place);
        let origin = program.call("cudaMemcpyAsync", CALL_NS);
        let work = program.enqueue(origin, program.now_ns, 3 * US);
        program.records.push(Memcpy::new(work, direction, 4096).into());
        if direction == Direction::DeviceToHost {
            program.sync();
        }
    }

    fn matmul(&mut self, place: &str) {
        self.launch(place, &format!("nvjet_sm90_tst_{}x64_TNT", 64 << self.shape));
        if self.shape % 2 == 1 {
            self.launch(place, "cublasLt::splitKreduce_kernel");
        }
    }

    fn begin(&mut self, kind: &'static str) {
        self.played.push((kind, self.program.records.len()));
        if self.varies {
            self.shape = self.random.u32(..4);
        }
    }

    fn set_up(&mut self) {
        for _ in 0..*self.random.choice(&[0, 5, 150]).unwrap() {
            self.launch("job.py:3 main", "distribution_elementwise_grid_stride_kernel");
            self.launch("job.py:3 main", "vectorized_elementwise_kernel<bfloat16_copy_kernel>");
        }
        self.program.sleep(20 * MS);
    }

    /// The lines of a layer in order, each with a matmul or the kernel of that name.
    fn layer(&self) -> Vec<(u32, Option<&'static str>)> {
        let attention =
            [(20, Some("layer_norm_kernel")), (21, None), (22, Some("flash_fwd_kernel"))];
        let rest = [
            (24, None),
            (25, Some("elementwise_kernel<gelu>")),
            (26, None),
            (27, Some("elementwise_kernel<add>")),
        ];
        attention.into_iter().filter(|_| self.attends).chain(rest).collect()
    }

    fn forward(&mut self, place: &str) {
        self.inside(place, |job| {
            job.launch("model.py:10 Net.forward", "indexSelectLargeIndex");
            for (line, name) in job.layer().repeat(job.layers) {
                let place = format!("model.py:12 Net.forward > model.py:{line} Block.forward");
                match name {
                    Some(name) => job.launch(&place, name),
                    None => job.matmul(&place),
                }
            }
            job.matmul("model.py:13 Net.forward");
        });
    }

    fn backward(&mut self, place: &str) {
        self.program.thread = 2;
        self.inside(place, |job| {
            for (line, name) in job.layer().repeat(job.layers).into_iter().rev() {
                let place =
                    format!("model.py:12 Net.forward > model.py:{line} Block.forward > (backward)");
                match name {
                    Some(name) => {
                        job.launch(&place, &format!("{}_backward", name.replace("fwd", "bwd")))
                    }
                    None => (0..2).for_each(|_| job.matmul(&place)),
                }
            }
        });
        self.program.thread = 1;
    }

    fn update(&mut self, is_first: bool) {
        let place = "job.py:45 main > lib/torch/optim/adam.py:200 Adam.step";
        for _ in 0..if is_first { 40 } else { 0 } {
            self.launch(place, "vectorized_elementwise_kernel<FillFunctor>");
        }
        (0..3).for_each(|_| self.launch(place, "multi_tensor_apply_kernel<FusedAdam>"));
    }

    /// Fails unless the inferred steps equal the simulated ones, each from its first work to the
    /// next step's.
    fn check(self, seed: u64) {
        let records = &self.program.records;
        let ends = self.played.iter().skip(1).map(|it| it.1).chain([records.len()]);
        let has_kinds = self.played.iter().any(|it| it.0 != self.played[0].0);
        let played = self.played.iter().zip(ends).map(|(&(kind, first), end)| {
            let own = &records[first..end];
            let start_ns = own.iter().find_map(Record::work).unwrap().span.start_ns();
            let kernels = own.iter().filter(|it| it.kind() == Kind::Kernel).count() as u64;
            (start_ns, kernels, has_kinds.then_some(kind))
        });
        let played = Vec::from_iter(played);
        let steps = steps_of(self.program);
        let found =
            Vec::from_iter(steps.iter().map(|it| (it.start_ns, it.kernels, it.kind.as_deref())));
        let wrong = found.iter().zip(&played).position(|(found, played)| found != played);
        assert!(
            wrong.is_none() && found.len() == played.len(),
            "seed {seed} (stacks {}, layers {}, attends {}, varies {}): {} steps for {}, {:?}",
            self.has_stacks,
            self.layers,
            self.attends,
            self.varies,
            found.len(),
            played.len(),
            wrong.map(|at| (at, found[at], played[at])),
        );
        assert!(steps.windows(2).all(|it| it[0].start_ns + it[0].duration_ns == it[1].start_ns));
    }
}

pub fn steps_of(program: Program) -> Vec<StepRow> {
    analyze(MemorySource::new(program.records), &[View::Steps]).unwrap().steps
}

fn for_seeds(play: impl Fn(&mut Job)) {
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        job.set_up();
        play(&mut job);
        job.check(seed);
    }
}

fn train(job: &mut Job, steps: usize, accumulation: usize, log_every: usize, loads: bool) {
    for step in 1..=steps {
        let (updates, logs) = (step % accumulation == 0, step % log_every == 0);
        job.begin(match (accumulation, updates) {
            (1, _) if logs && log_every > 1 => "with extra work",
            (1, _) => "training",
            (_, true) => "with update",
            (_, false) => "without update",
        });
        if loads {
            job.copy("job.py:40 main", Direction::HostToDevice);
        }
        job.forward("job.py:41 main");
        job.launch("job.py:42 main", "nll_loss_forward_reduce_cuda_kernel_2d");
        job.backward("job.py:41 main");
        if updates {
            job.update(step == accumulation);
        }
        if logs {
            job.copy("job.py:47 main", Direction::DeviceToHost);
        }
    }
}

#[test]
fn training_steps_are_found_whatever_extra_work_comes_every_few_steps() {
    for_seeds(|job| {
        let accumulation = *job.random.choice(&[1, 1, 2, 4, 8]).unwrap();
        let log_every = *job.random.choice(&[1, 5, 1000]).unwrap();
        let (steps, loads) = (job.random.usize(17..30), job.random.bool());
        train(job, steps, accumulation, log_every, loads);
    });
}

#[test]
fn a_loop_over_parameters_with_a_sync_in_each_iteration_is_not_the_step() {
    for_seeds(|job| {
        for step in 0..6 {
            train(job, 1, 2, 2, true);
            job.update(step == 0);
            for _ in 0..144 {
                job.launch("job.py:46 main > job.py:60 log_norms", "reduce_kernel<NormTwoOps>");
                job.copy("job.py:46 main > job.py:60 log_norms", Direction::DeviceToHost);
            }
        }
    });
}

#[test]
fn evaluation_between_epochs_or_after_them_is_steps_of_another_kind() {
    for_seeds(|job| {
        let (epochs, batches) = (job.random.usize(1..4), job.random.usize(4..30));
        let steps = job.random.usize(6..20);
        for epoch in 0..epochs {
            for step in 0..steps {
                train(job, 1, 2, 2, true);
                job.played.last_mut().unwrap().0 = "training";
                job.update(epoch + step == 0);
            }
            for _ in 0..batches {
                job.begin("evaluation");
                job.copy("job.py:50 main > job.py:70 evaluate", Direction::HostToDevice);
                job.forward("job.py:50 main > job.py:71 evaluate");
                job.launch("job.py:50 main > job.py:72 evaluate", "reduce_kernel<ArgMaxOps>");
            }
        }
    });
}

#[test]
fn each_token_of_a_generate_is_a_step_and_the_first_is_a_prefill() {
    for_seeds(|job| {
        (job.attends, job.varies) = (true, false);
        let (kernel_ns, reads_back) = (job.kernel_ns, job.random.bool());
        for _ in 0..job.random.usize(1..6) {
            for token in 0..job.random.usize(8..20) {
                job.begin(if token == 0 { "prefill" } else { "decode" });
                (job.shape, job.kernel_ns) =
                    if token == 0 { (2, 3 * kernel_ns) } else { (1, kernel_ns) };
                job.forward("job.py:30 main > lib/generation.py:100 generate");
                let place = "job.py:30 main > lib/generation.py:110 generate";
                job.launch(place, "reduce_kernel<ArgMaxOps>");
                if reads_back {
                    job.copy(place, Direction::DeviceToHost);
                }
            }
        }
    });
}

#[test]
fn a_loop_with_no_model_has_a_step_for_each_iteration_though_it_logs_every_few() {
    for_seeds(|job| {
        let (kernels, every) = (job.random.u32(1..6), *job.random.choice(&[7, 25, 1000]).unwrap());
        let loads = job.random.bool();
        for step in 1..=job.random.usize(400..500) {
            job.begin(if step % every == 0 { "with extra work" } else { "plain" });
            if loads {
                job.copy("job.py:9 main", Direction::HostToDevice);
            }
            for kernel in 0..kernels {
                job.launch(&format!("job.py:1{kernel} main"), &format!("stencil_{kernel}"));
            }
            if step % every == 0 {
                job.copy("job.py:20 main", Direction::DeviceToHost);
            }
        }
    });
}

#[test]
fn inference_with_no_loss_or_sampler_is_divided_at_each_batch() {
    for_seeds(|job| {
        let (loads, reads_back) = (job.random.bool(), job.random.bool());
        for _ in 0..job.random.usize(5..30) {
            job.begin("plain");
            if loads {
                job.copy("job.py:40 main", Direction::HostToDevice);
            }
            job.forward("job.py:41 main");
            if reads_back {
                job.copy("job.py:42 main", Direction::DeviceToHost);
            }
        }
    });
}

#[test]
fn a_trace_that_is_cut_anywhere_has_its_whole_steps_right() {
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        let accumulation = *job.random.choice(&[1, 4]).unwrap();
        train(&mut job, 14, accumulation, 1000, true);
        let [from, until] =
            [(4, 5), (12, 13)].map(|(a, b)| job.random.usize(job.played[a].1..job.played[b].1));
        let start_ns = |first: usize| {
            job.program.records[first..].iter().find_map(Record::work).unwrap().span.start_ns()
        };
        let played = Vec::from_iter(job.played[5..12].iter().map(|it| start_ns(it.1)));
        let mut index = 0..;
        job.program
            .records
            .retain(|it| (from..until).contains(&index.next().unwrap()) || it.span().is_none());
        let steps = steps_of(job.program);
        let found = Vec::from_iter(steps.iter().map(|row| row.start_ns));
        assert!(
            found.windows(7).any(|it| it == played) && found.len() <= 9,
            "seed {seed}: {found:?}"
        );
    }
}

#[test]
fn random_launches_give_steps_that_are_in_order_and_do_not_overlap() {
    let names = ["gemm", "flash_fwd", "argmax", "nll_loss", "adam", "relu", "splitKreduce"];
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        let body = Vec::from_iter((0..job.random.usize(1..9)).map(|_| job.random.usize(..9)));
        for choice in body.repeat(job.random.usize(..40)) {
            job.program.stream = 7 + job.random.u32(..2);
            job.kernel_ns = 1 << job.random.u32(..24);
            let choice = if job.random.u8(..6) == 0 { job.random.usize(..9) } else { choice };
            let place = format!("job.py:{choice} Net.forward");
            match names.get(choice) {
                Some(name) => job.launch(&place, name),
                None => {
                    job.copy(&place, [Direction::HostToDevice, Direction::DeviceToHost][choice % 2])
                }
            }
        }
        let all = job.program.records.iter().filter(|it| it.kind() == Kind::Kernel).count() as u64;
        let steps = steps_of(job.program);
        let are_apart =
            steps.windows(2).all(|it| it[0].start_ns + it[0].duration_ns <= it[1].start_ns);
        assert!(
            are_apart && steps.iter().all(|it| it.duration_ns > 0 && it.gpu_busy_ns >= 0),
            "seed {seed}"
        );
        assert!(steps.iter().map(|row| row.kernels).sum::<u64>() <= all, "seed {seed}");
    }
}

#[test]
fn a_single_pass_is_never_divided_into_its_layers() {
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        job.set_up();
        match job.random.bool() {
            true => train(&mut job, 1, 1, 1, true),
            false => job.forward("job.py:41 main"),
        }
        assert_eq!(steps_of(job.program), [], "seed {seed}");
    }
}

#[test]
fn steps_are_found_across_windows_and_after_a_long_tuning() {
    let mut job = Job::new(1);
    (job.has_stacks, job.layers, job.varies) = (false, 12, true);
    // The processes share the memory, so with these each has a small window.
    for id in 0..300 {
        job.program.records.push(Process::new(ProcessId(id), "node", 1, 0).into());
    }
    for _ in 0..9000 {
        job.launch("", "clear_cache");
        job.launch("", "candidate");
    }
    train(&mut job, 200, 4, 10, true);
    job.check(1);
}
