//! The text of the finding about a GPU that lowered its clock.

use super::{FindingText, time};
use crate::findings::assess::Assessment;
use crate::findings::throttling::Cause;
use crate::findings::{FindingKind, Inputs};
use crate::units::{counted, percent};

pub(super) fn throttled(it: &Assessment, inputs: &Inputs) -> FindingText {
    let Some(slow) = inputs.slowdowns[it.gpu] else { return FindingText::default() };
    let higher_limit = slow.faster.and_then(|faster| faster.limit_watts);
    let (cause, advice) = match slow.cause {
        Cause::Thermal => {
            ("it is too hot", "Have its cooling checked, or move the job to another GPU.")
        }
        Cause::PowerBrake => (
            "the power supply has braked it",
            "Have the machine's power supplies and cables checked, or move the job to another machine.",
        ),
        Cause::HardwareSlowdown => (
            "its hardware has cut the clock",
            "Have its cooling and power supply checked, or move the job to another GPU.",
        ),
        Cause::PowerCap if higher_limit.is_some() => (
            "its power cap was lowered",
            "Ask whoever runs the machine why the cap changes; nvidia-smi -q -d POWER shows it.",
        ),
        Cause::PowerCap => (
            "its power cap holds the clock lower",
            "The same launches draw more power in a warmer card, with other data, or beside another \
             process. Check those, and whether the cap can be raised (nvidia-smi -q -d POWER).",
        ),
    };
    let gpu = &inputs.gpus[it.gpu];
    let rank = gpu.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    let headline = format!("GPU {}{rank} is throttled: {cause}", gpu.ordinal);

    let (length, clock_mhz) = (time(slow.slow_ns), slow.clock_mhz);
    let mut evidence = match slow.faster {
        Some(faster) => format!(
            "Its clock is down for {length}. At {clock_mhz:.0} MHz the same launches take {} longer \
             than at {:.0} MHz.",
            percent(faster.factor - 1.0),
            faster.clock_mhz,
        ),
        None => format!(
            "Its clock is down for {length}, at {clock_mhz:.0} of {} MHz. The trace has no faster \
             stretch to compare with, so the time lost is estimated from the clock.",
            slow.max_clock_mhz.unwrap_or_default(),
        ),
    };
    match (slow.cause, slow.peak_celsius, slow.limit_watts, higher_limit) {
        (Cause::Thermal, Some(celsius), ..) => {
            evidence += &format!(" The chip reaches {celsius} °C.")
        }
        (.., Some(low), Some(high)) => {
            evidence += &format!(" The cap is {low} W in place of {high} W.")
        }
        _ => {}
    }
    let slowed = inputs.summary.gpus.iter().filter(|it| it.wasted[FindingKind::Throttled] > 0);
    if let others @ 1.. = slowed.count().saturating_sub(1) as u64 {
        evidence +=
            &format!(" {} throttled too.", counted(others, "other GPU is", "other GPUs are"));
    }
    let next_step = format!("{advice} --view health has the readings, and a timeline shows when.");
    FindingText::new(headline, evidence, next_step)
}
