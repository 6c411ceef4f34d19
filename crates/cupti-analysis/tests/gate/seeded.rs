//! The gate on pairs of random jobs with mixed kinds of step. `GATE_SEEDS=5000` tries 5,000 pairs.

use cupti_analysis::diff::{Outcome, Profile, compare};
use fastrand::Rng;

use crate::job::*;

/// What the two runs of a pair have in common.
struct Model {
    is_server: bool,
    is_marked: bool,
    syncs: bool,
    /// The standard deviation of a step's speed, on the GPU and on the host.
    noise: f64,
    layers: usize,
    layer_us: f64,
    update_share: f64,
    host_us: f64,
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

impl Model {
    fn new(random: &mut Rng) -> Self {
        let is_server = random.bool();
        Self {
            is_server,
            is_marked: random.bool(),
            // A server needs each token before it can go on.
            syncs: random.bool() || is_server,
            noise: [0.0, 0.01, 0.02, 0.04][random.usize(..4)],
            layers: random.usize(2..5),
            layer_us: between(random, 20.0, 500.0),
            update_share: between(random, 0.3, 4.0),
            host_us: between(random, 20.0, 1000.0),
        }
    }

    fn layers(&self, first: Op, layer: [Op; 3], last: Op) -> Step {
        Step {
            host_us: self.host_us,
            ..step(&[&[first][..], &layer.repeat(self.layers), &[last]].concat())
        }
    }

    /// An update comes in every second to eighth step, once at least.
    fn training(&self, random: &mut Rng) -> Vec<Step> {
        let us = self.layer_us;
        let layer = [("gemm", us, 64), ("softmax", us / 4.0, 256), ("norm", 5.0, 256)];
        let mut plain = self.layers(("embed", 10.0, 32), layer, ("loss", 10.0, 1));
        plain.ops.extend(
            [("softmax_backward", us / 4.0, 256), ("gemm", us * 2.0, 64)].repeat(self.layers),
        );
        let mut update = plain.clone();
        update.ops.push(("adam", plain.gpu_us() * self.update_share, 320));
        let period = random.usize(2..=8);
        let steps =
            (1..=random.usize(12..60)).map(|n| if n % period == 0 { &update } else { &plain });
        steps.cloned().collect()
    }

    /// Each run has its own lengths of prompts and of answers.
    fn serving(&self, random: &mut Rng) -> Vec<Step> {
        let us = self.layer_us;
        let layer = [("gemv", us / 2.0, 64), ("attention_decode", us / 4.0, 16), ("norm", 5.0, 1)];
        let decode = self.layers(("embed", 5.0, 1), layer, ("argmax", 10.0, 1));
        let (prompt, answer) = (between(random, 200.0, 800.0), between(random, 6.0, 24.0));
        let request = |_| {
            let tokens = prompt * between(random, 0.5, 2.0);
            let (size, blocks) = (tokens / 400.0, tokens as u32);
            let layer = [
                ("gemm", us * (0.3 + 3.0 * size), blocks / 8),
                ("attention_prefill", us * size * size, blocks / 4),
                ("norm", 5.0 + 10.0 * size, blocks),
            ];
            let prefill = self.layers(("embed", 5.0, blocks), layer, ("argmax", 10.0, 1));
            [vec![prefill], vec![decode.clone(); (answer * between(random, 0.7, 1.4)) as usize]]
                .concat()
        };
        (0..Rng::with_seed(prompt.to_bits()).usize(4..9)).flat_map(request).collect()
    }

    /// The main processes come first, and their number is given too.
    fn job(&self, random: &mut Rng) -> (Vec<Program>, usize) {
        let mut steps = if self.is_server { self.serving(random) } else { self.training(random) };
        for step in steps.iter_mut().take(random.usize(..3)) {
            *step = step.clone().slowed(between(random, 1.0, 5.0), between(random, 5.0, 200.0));
        }
        let ranks = [1, 1, 1, 2][random.usize(..4)];
        let mut job = Vec::from_iter((0..ranks).map(|rank| {
            let mut speed =
                || 1.0 + self.noise * 2.0 * (random.f64() + random.f64() + random.f64() - 1.5);
            let steps = steps.iter().map(|step| step.clone().slowed(speed(), speed()));
            Program {
                rank: Some(rank),
                is_marked: self.is_marked,
                syncs: self.syncs,
                ..program(steps)
            }
        }));
        if random.bool() {
            let steps = vec![step(&[("jpeg", 0.3, 4), ("resize", 0.2, 4)]); random.usize(5..60)];
            job.push(Program { is_marked: random.bool(), ..program(steps) });
        }
        (job, ranks as usize)
    }
}

/// The same job, and three that are at least 20% slower: on the GPU and the host alike, in its
/// updates or prefills alone, and in the gaps between its steps alone.
fn new_runs((job, mains): &(Vec<Program>, usize), base: &Program) -> [Profile; 4] {
    let changed = |change: &dyn Fn(&mut Step)| {
        let mut job = job.clone();
        job[..*mains].iter_mut().flat_map(|it| &mut it.steps).for_each(change);
        profile(&job)
    };
    let is_heavy =
        |step: &Step| step.ops.iter().any(|op| ["adam", "attention_prefill"].contains(&op.0));
    let whole_us =
        |step: &Step| step.gpu_us() + step.host_us + step.gap_us + 4.0 * step.ops.len() as f64;
    // How much slower those steps must be for the mix of either run to take 20% longer.
    let needed = |run: &Program| {
        let steps = &run.steps[2..];
        0.2 * steps.iter().map(whole_us).sum::<f64>()
            / steps.iter().filter(|it| is_heavy(it)).map(Step::gpu_us).sum::<f64>()
    };
    let has_heavy = |run: &&Program| run.steps[2..].iter().any(is_heavy);
    let factor =
        1.0 + [base, &job[0]].into_iter().filter(has_heavy).map(needed).fold(0.0, f64::max);
    // A host that runs ahead first has to use up its lead.
    let lead_us =
        |step: &Step| if base.syncs { 0.0 } else { (step.gpu_us() - step.host_us).max(0.0) };
    [
        changed(&|_| {}),
        changed(&|step| {
            *step = Step { gap_us: step.gap_us + 0.8 * step.ops.len() as f64, ..step.clone() }
                .slowed(1.2, 1.2)
        }),
        changed(&|step| {
            if is_heavy(step) {
                *step = step.clone().slowed(factor, 1.0);
                step.gap_us += if base.syncs { 0.0 } else { step.gpu_us() };
            }
        }),
        changed(&|step| step.gap_us += 0.2 * whole_us(step) + lead_us(step)),
    ]
}

#[test]
fn the_gates_give_no_false_alarm_and_catch_every_slowdown_of_20_percent() {
    use Outcome::{Passed, Regressed};
    let expected = [BOTH_PASS, BOTH_REGRESS, BOTH_REGRESS, [Passed, Regressed]];
    let seeds = std::env::var("GATE_SEEDS").map_or(100, |it| it.parse().unwrap());
    let mut wrong = Vec::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let model = Model::new(&mut random);
        let (base, new) = (model.job(&mut random).0, model.job(&mut random));
        let before = profile(&base);
        for (case, after) in new_runs(&new, &base[0]).iter().enumerate() {
            let diff = compare(&before, after);
            let found = outcomes(&diff);
            if found != expected[case] {
                let Model { is_server, is_marked, syncs, noise, .. } = model;
                let how =
                    format!("server {is_server}, marked {is_marked}, syncs {syncs}, noise {noise}");
                let (gpu, step) = (diff.headline(), diff.step_headline().unwrap_or_default());
                wrong.push(format!(
                    "seed {seed}, case {case}, {how}: {found:?}. {gpu} {step} {}",
                    diff.notes[0]
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{} of {} are wrong:\n{}", wrong.len(), seeds * 4, wrong.join("\n"));
}
