//! `record --devices`. The double's GPUs have UUIDs of all `d0` and all `d1`.

use cupti_records::{Record, Source};

use crate::Fixture;

const SECOND: &str = "GPU-d1d1d1d1-d1d1-d1d1-d1d1-d1d1d1d1d1d1";
/// The program launches on its GPU 0, which this makes the recorder's GPU 1.
const SWAPPED: &str = "env DOUBLE_FAIL=double_swap_devices=1 ./program";

/// How many kernels the trace has, and the UUID of each GPU that it describes.
fn recorded(fixture: &Fixture) -> (usize, Vec<String>) {
    let mut source = cuscope::trace::open(fixture.folder.path().join("trace")).unwrap();
    let (mut kernels, mut uuids) = (0, Vec::new());
    while let Some(batch) = source.next_batch().unwrap() {
        for record in &batch.records {
            match record {
                Record::Kernel(_) => kernels += 1,
                Record::Device(device) => uuids.push(device.uuid.unwrap().to_string()),
                _ => {}
            }
        }
    }
    (kernels, uuids)
}

#[test]
fn tracing_and_sampling_get_the_same_gpu_however_the_program_numbers_it() {
    for (name, command, kernels) in
        [("1", SWAPPED, 8), (SECOND, SWAPPED, 8), ("GPU-d1,1", SWAPPED, 8), ("1", "./program", 0)]
    {
        let fixture = Fixture::new();
        let run = fixture.run(&format!("record --sample --devices {name} -o trace -- {command}"));
        assert_eq!(recorded(&fixture), (kernels, vec![SECOND.into(); 2]), "{run:?}");
    }
}

#[test]
fn a_device_that_is_unknown_or_ambiguous_is_reported() {
    let mut fixture = Fixture::new();
    for (failing, name, status, words) in [
        ("", "0,5", 3, "there is no GPU 5 here, only 0 (GPU-d0d0d0d0-"),
        ("", "GPU-ab --sample", 3, "there is no GPU-ab here"),
        ("", "5 --sample", 3, "without samples: none of the GPUs that --devices names"),
        ("", "GPU-d", 1, "GPU-d starts more than one UUID"),
        ("", "first", 2, "give an ordinal such as 0"),
        ("cuInit=100", "0", 3, "no GPU is visible here"),
    ] {
        fixture.failing = failing;
        let run = fixture.run(&format!("record --devices {name} -- ./program"));
        assert!(run.status == Some(status) && run.said().contains(words), "{run:?}");
    }
}

#[test]
fn printed_variables_hold_the_names_as_given() {
    let run = Fixture::new().run("record -o trace --print-env --devices 1,GPU-ab");
    let lines = "export CUSCOPE_DEVICES='1'\nexport CUSCOPE_DEVICE_UUIDS='GPU-ab'\n";
    assert!(run.out.contains(lines), "{run:?}");
}
