//! The gate on jobs with helper processes, additional ranks and stragglers.

use cupti_analysis::Query;
use cupti_analysis::diff::{Outcome, Profile, Subject, Verdict, compare};
use cupti_records::select::Selection;
use cupti_records::{Device, DeviceUuid, MemorySource, ProcessId};

use crate::job::*;

fn helper(ops: &[Op], steps: usize) -> Program {
    program(vec![step(ops); steps])
}

#[test]
fn a_light_helper_process_in_either_run_does_not_dilute_the_change() {
    let own_kernels = helper(&[("decode", 2.0, 1), ("resize", 1.0, 1)], 50);
    let same_kernels = helper(&PLAIN, 20).slowed(0.005, 1.0);
    for helper in [own_kernels.clone(), Program { is_marked: false, ..own_kernels }, same_kernels] {
        for [in_base, in_new] in [[0, 1], [1, 0], [1, 1], [1, 3]] {
            let job = |helpers, factor| {
                [vec![helper.clone(); helpers], vec![plain(20).slowed(factor, factor)]].concat()
            };
            assert_eq!(outcomes(&diff(&job(in_base, 1.0), &job(in_new, 1.0))), BOTH_PASS);
            let slower = diff(&job(in_base, 1.0), &job(in_new, 1.6));
            assert!((58..=62).contains(&percent(&slower.gpu_time)), "{}", slower.headline());
            assert_eq!(outcomes(&slower), BOTH_REGRESS);
        }
    }
}

#[test]
fn a_new_process_adds_its_gpu_time_and_has_a_row() {
    let encoder = Program { name: "encoder", ..helper(&[("encode", 150.0, 8)], 40) };
    let diff = diff(&[plain(20)], &[plain(20), encoder]);
    assert_eq!(percent(&diff.gpu_time), 30);
    assert_eq!(outcomes(&diff), [Outcome::Regressed, Outcome::Passed]);
    assert_eq!(row(&diff, Subject::Process, "encoder").verdict, Verdict::Appeared);
}

/// Ranks whose all-reduces take these times. Host work fills the rest of each 5 ms step.
fn ranks(all_reduce_us: &[f64]) -> Vec<Program> {
    let rank = |(&us, rank)| {
        let ops = [PLAIN[0], PLAIN[1], ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", us, 8)];
        let step = Step { host_us: 4000.0 - us, ..step(&ops) };
        Program { rank: Some(rank), ..program(vec![step; 20]) }
    };
    all_reduce_us.iter().zip(0..).map(rank).collect()
}

#[test]
fn more_ranks_are_no_regression_though_they_exchange_more() {
    for base in [vec![Program { rank: Some(0), ..plain(20) }], ranks(&[200.0; 2])] {
        let diff = diff(&base, &ranks(&[500.0; 4]));
        assert_eq!((percent(&diff.gpu_time), outcomes(&diff)[0]), (0, Outcome::Passed));
        assert!(has_note(&diff, "different numbers of ranks"), "{:?}", diff.notes);
    }
}

#[test]
fn waiting_for_a_late_rank_is_no_work_and_a_slower_exchange_is() {
    let (even, late) = (ranks(&[200.0; 3]), ranks(&[3000.0, 200.0, 3000.0]));
    assert_eq!([diff(&even, &late), diff(&late, &even)].map(|it| percent(&it.gpu_time)), [0, 0]);
    assert_eq!(percent(&diff(&even, &ranks(&[440.0; 3])).gpu_time), 20);
}

#[test]
fn ranks_that_share_a_card_wait_in_every_collective() {
    let on_one_card = |job: Vec<Program>| {
        let records = Vec::from_iter(job.iter().zip(1..).flat_map(|(program, pid)| {
            let mut device = Device::new(ProcessId(pid << 32), 0, "card");
            device.uuid = Some(DeviceUuid([7; 16]));
            [program.records(pid), vec![device.into()]].concat()
        }));
        Profile::of(&Query::default(), || Ok(MemorySource::new(records.clone()))).unwrap()
    };
    let diff = compare(&on_one_card(ranks(&[900.0; 2])), &on_one_card(ranks(&[2000.0; 2])));
    assert_eq!((percent(&diff.gpu_time), outcomes(&diff)), (0, BOTH_PASS));
    assert!(has_note(&diff, "ranks that share a GPU"), "{:?}", diff.notes);
}

#[test]
fn a_late_rank_is_not_faster_than_one_that_waits_for_it() {
    let job = ranks(&[3000.0, 200.0]);
    let [waiting, late] = [0, 1]
        .map(|rank| profile_of(&job, &Query::default().select(Selection::new().ranks([rank]))));
    let diff = compare(&waiting, &late);
    assert!(diff.rows.iter().all(|row| row.verdict != Verdict::Faster), "{:#?}", diff.rows);
    assert_eq!(row(&diff, Subject::Kernel, "nccl").verdict, Verdict::Shorter);
    assert!(has_note(&diff, "The new run spends 2.80 ms less"), "{:?}", diff.notes);
    assert_eq!([diff, compare(&late, &waiting)].map(|it| outcomes(&it)), [BOTH_PASS; 2]);
}

#[test]
fn a_single_rank_whose_collective_slows_its_steps_does_not_pass() {
    let mut new = ranks(&[200.0]);
    new[0].steps.iter_mut().for_each(|step| step.ops[2].1 = 2000.0);
    assert_eq!(outcomes(&diff(&ranks(&[200.0]), &new)), [Outcome::Undecided, Outcome::Regressed]);
}

/// A rank of a job of two.
fn stage(rank: u32, program: Program, gpu: f64) -> Program {
    Program { rank: Some(rank), world_size: Some(2), ..program.slowed(gpu, 1.0) }
}

#[test]
fn a_rank_that_one_trace_lacks_is_left_out_and_named() {
    let both = [stage(0, plain(20), 1.0), stage(1, plain(20), 3.0)];
    for same in [diff(&both, &both[..1]), diff(&both[..1], &both)] {
        assert_eq!((percent(&same.gpu_time), outcomes(&same)), (0, BOTH_PASS));
    }
    let slower = diff(&both, &[stage(0, plain(20), 1.3)]);
    assert_eq!((percent(&slower.gpu_time), outcomes(&slower)), (30, BOTH_REGRESS));
    assert_eq!(row(&slower, Subject::LeftOut, "ranks").base_ns, 60e6);
    assert!(has_note(&slower, "The new trace lacks rank 1."), "{:?}", slower.notes);
    assert_eq!(percent(&diff(&both[..1], &both[1..]).gpu_time), 200);
}

#[test]
fn whole_runs_with_different_ranks_cannot_pass() {
    let both = [0, 1].map(|rank| stage(rank, Program { before: PLAIN.into(), ..plain(0) }, 1.0));
    for diff in [diff(&both, &both[..1]), diff(&both[..1], &both)] {
        assert_eq!(outcomes(&diff)[0], Outcome::Undecided);
    }
}
