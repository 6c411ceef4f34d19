//! The health of the GPUs that a recorded job uses, from the test double of NVML.

use std::collections::BTreeSet;

use cupti_double::nvml::Nvml;
use cupti_records::{DeviceUuid, Kind};

use crate::job::{Job, Launch, Live, send};
use crate::trace::{Trace, all};

/// The double's two GPUs.
const GPUS: [DeviceUuid; 2] = [DeviceUuid([0xd0; 16]), DeviceUuid([0xd1; 16])];

/// Starts to record a script that waits for the test, on GPUs whose NVML gives these `answers`.
fn start(job: &Job, flags: &str, script: &str, answers: &str) -> (Nvml, Live) {
    let nvml = Nvml::at(&job.path("nvml"));
    GPUS.iter().for_each(|uuid| nvml.set(&uuid.to_string(), answers));
    let mut live = job.record(flags, script).envs(nvml.environment()).start();
    live.paused();
    (nvml, live)
}

fn samples(trace: &Trace) -> u64 {
    trace.summary.count(Kind::HealthSample)
}

#[test]
fn the_gpu_in_use_is_sampled_by_default_and_adds_no_process() {
    let job = Job::new();
    let (nvml, live) = start(&job, "", "launch 20 pause", "");
    job.trace_when(|trace| samples(trace) > 1);
    nvml.report_xids(&GPUS[0].to_string(), &[79]);
    job.trace_when(|trace| trace.summary.count(Kind::GpuError) > 0);
    job.cuscope("ctl stop trace").run().ok().says("paused 1 process");
    live.finish().ok();

    let trace = job.trace();
    let [process] = all!(trace.is_whole(20), Process)[..] else { panic!("not one process") };
    let owners = all!(trace, HealthSample).into_iter().map(|it| (it.process, it.device, it.uuid));
    assert_eq!(BTreeSet::from_iter(owners), [(process.id, 0, GPUS[0])].into());
    assert_eq!(Vec::from_iter(all!(trace, GpuError).iter().map(|it| it.xid)), [Some(79)]);
    assert_eq!((trace.endings().len(), job.has_spool()), (1, false));
}

#[test]
fn a_gpu_that_is_not_traced_is_not_sampled() {
    let job = Job::new();
    let script = "launch 1 device 1 launch 1 pause";
    let (_nvml, live) = start(&job, "--devices 1 --health-interval 20ms", script, "");
    job.trace_when(|trace| samples(trace) > 4);
    live.finish().ok();
    assert!(all!(job.trace(), HealthSample).iter().all(|it| it.uuid == GPUS[1]));
}

#[test]
fn a_paused_job_has_errors_and_no_samples_until_it_is_started() {
    let job = Job::new();
    let (nvml, live) = start(&job, "--paused --health-interval 20ms", "launch 1 pause", "");
    nvml.report_xids(&GPUS[0].to_string(), &[48]);
    assert_eq!(samples(&job.trace_when(|trace| trace.summary.count(Kind::GpuError) > 0)), 0);
    job.ctl("start");
    job.trace_when(|trace| samples(trace) > 0);
    live.finish().ok();
}

#[test]
fn a_job_is_whole_with_health_off_or_with_an_nvml_that_blocks() {
    for (flags, answers) in [("--no-health", ""), ("", "*=block")] {
        let job = Job::new();
        let (_nvml, live) = start(&job, flags, "launch 20 pause", answers);
        job.trace_when(|trace| trace.kernels() == 20);
        live.finish().ok();
        assert_eq!((samples(job.trace().is_whole(20)), job.has_spool()), (0, false));
    }
}

#[test]
fn without_nvml_a_recording_says_nothing_and_doctor_says_why() {
    let (job, missing) = (Job::new(), [("CUSCOPE_NVML", "missing.so")]);
    let mut live = job.record("--quiet", "launch 20 pause").envs(missing).start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 20);
    assert_eq!(live.finish().ok().stderr, "");
    assert_eq!(samples(job.trace().is_whole(20)), 0);

    let said = job.cuscope("doctor").envs(missing).run().ok().stdout;
    assert!(said.contains("warn  health    NVML cannot be loaded"), "{said}");
    let nvml = Nvml::at(&job.path("nvml"));
    let said = job.cuscope("doctor").envs(nvml.environment()).run().ok().stdout;
    assert!(said.contains("ok    health    NVML of driver 580.00"), "{said}");
}

#[test]
fn health_samples_survive_a_killed_recorder() {
    let job = Job::new();
    let (_nvml, live) = start(&job, "--health-interval 20ms", "launch 20 pause", "");
    let before = samples(&job.trace_when(|trace| samples(trace) > 1));
    send(live.pid(), libc::SIGKILL);
    live.finish();
    let trace = job.trace_when(|trace| !trace.endings().is_empty());
    let spans = BTreeSet::from_iter(all!(trace, HealthSample).iter().map(|it| it.span));
    assert!(samples(trace.is_whole(20)) >= before);
    assert_eq!((spans.len() as u64, trace.endings().len()), (samples(&trace), 1));
}
