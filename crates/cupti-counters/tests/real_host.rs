//! Names and pass counts, against NVIDIA's own host library, which needs no GPU.

use cupti_counters::{Chip, Error, MetricSet, Preset, Purpose};

/// One chip of each architecture that has both profilers.
const CHIPS: [&str; 7] = ["TU104", "GA100", "GA102", "AD102", "GH100", "GB100", "GB202"];

/// The release under test, as .ci/checks/metrics gives it.
fn release() -> String {
    std::env::var("CUPTI_RELEASE").unwrap()
}

fn chips() -> &'static [&'static str] {
    // Blackwell came with 12.8.
    if release() == "12.6" { &CHIPS[..5] } else { &CHIPS }
}

fn set(chip: &str, purpose: Purpose, names: &[&str]) -> Result<MetricSet, Error> {
    MetricSet::new(&Chip::named(chip, purpose)?, names)
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn every_chip_has_every_member_of_the_replay_presets() {
    let sizes = [("default", 4), ("memory", 7), ("occupancy", 5), ("roofline", 12)];
    assert_eq!(Preset::ALL.len(), sizes.len() + 1);
    for chip in chips() {
        for (preset, size) in sizes {
            let found = set(chip, Purpose::Replay, &[preset]).unwrap();
            assert_eq!(found.metrics().len(), size, "{preset} on {chip}");
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn pass_counts_are_those_in_the_manual() {
    let passes = |preset| set("gh100", Purpose::Replay, &[preset]).unwrap().passes();
    assert_eq!(["default", "memory", "occupancy", "roofline"].map(passes), [9, 2, 2, 2]);
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn the_sampled_preset_has_dram_bytes_and_fits_one_pass() {
    let is_computed = ["12.6", "12.8"].contains(&&*release());
    for &chip in chips() {
        let found = set(chip, Purpose::Sampling, &["sampled"]).unwrap();
        let labels: Vec<_> = found.metrics().iter().map(|metric| &*metric.label).collect();
        assert_eq!(labels[..4], ["DRAM read", "DRAM written", "SMs active", "Tensor cores active"]);
        for metric in &found.metrics()[..2] {
            assert_eq!((&*metric.unit, metric.computed_from.is_some()), ("bytes", is_computed));
        }
        // Turing has room for only some, and none for DRAM's shares of the peak.
        let kept = match chip {
            "TU104" if is_computed => 2..3,
            "TU104" => 0..3,
            _ => 0..labels.len(),
        };
        let names: Vec<_> = found.metrics()[kept].iter().map(|metric| &*metric.name).collect();
        assert_eq!(set(chip, Purpose::Sampling, &names).unwrap().passes(), 1, "{chip}");
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn every_listed_metric_is_described_and_has_suffixes() {
    for purpose in [Purpose::Replay, Purpose::Sampling] {
        let chip = Chip::named("GH100", purpose).unwrap();
        let names = chip.metrics().unwrap();
        assert!(names.len() > 1000);
        for name in names {
            assert!(!chip.suffixes(&chip.describe(&name).unwrap()).unwrap().is_empty(), "{name}");
        }
        let unit = |name| chip.describe(name).unwrap().unit;
        let names = ["pcie__read_bytes", "lts__t_sector_hit_rate", "dram__throughput"];
        assert_eq!(names.map(unit), ["byte", "", "percent"]);
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn a_misspelt_metric_gets_the_intended_name_as_a_suggestion() {
    for (wrong, meant) in [
        ("dram__bytes_read", "dram__bytes_read.sum"),
        ("dram_bytes_read.sum", "dram__bytes_read.sum"),
        ("lts__t_sector_hit_rate", "lts__t_sector_hit_rate.pct"),
        ("sm__throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed"),
        ("smsp__inst_executed.sum.per_sec", "smsp__inst_executed.sum.per_second"),
        ("ocupancy", "occupancy"),
    ] {
        let error = set("GH100", Purpose::Replay, &["default", wrong]).unwrap_err();
        assert!(matches!(&error, Error::Metric { near, .. } if near[0] == meant), "{error}");
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn metrics_that_cannot_be_combined_are_named() {
    let (pcie, dram) = ("pcie__read_bytes.sum", "dram__bytes_read.sum");
    if release() == "12.6" {
        // This release does combine them.
        assert_eq!(set("GH100", Purpose::Replay, &[pcie, dram]).unwrap().metrics().len(), 2);
        return;
    }
    for (names, culprit, other) in [(&[pcie, dram][..], dram, pcie), (&["sampled"], pcie, dram)] {
        let error = set("GH100", Purpose::Replay, names).unwrap_err();
        assert_eq!(error.machine_name(), "gpu_counter_metric_error");
        assert!(
            matches!(&error, Error::Conflict { name, others, .. } if name == culprit && *others == [other]),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn no_preset_holds_a_metric_that_is_deprecated_on_gh100() {
    let chip = Chip::named("GH100", Purpose::Replay).unwrap();
    let set = MetricSet::new(&chip, ["default", "memory", "occupancy", "roofline"]).unwrap();
    for metric in set.metrics() {
        let description = chip.describe(&metric.hardware_name).unwrap().description;
        assert!(!description.contains("DEPRECATED"), "{}: {description}", metric.name);
    }
}
