//! Archives, and compressed files that are damaged or too large.

mod common;

use common::*;
use cupti_import::Remark;
use cupti_records::LossCause;
use proptest::prelude::*;

fn rank(rank: u32) -> String {
    TRACE.replace(r#""rank": 3"#, &format!(r#""rank": {rank}"#))
}

#[test]
fn an_archive_reads_like_its_folder() {
    let files = [("run/b.json", rank(1)), ("run/a.json", rank(0)), ("run/log.txt", "done".into())];
    let expected = import_paths(&[&folder_of(&files).path().join("run")]).unwrap();
    for archive in [gzip(tar(&files)), zip(&files)] {
        let trace = import(archive);
        assert_eq!((&trace.records, &trace.remarks), (&expected.records, &expected.remarks));
    }
}

#[test]
fn a_name_in_an_archive_is_never_written_to() {
    let folder = tempfile::TempDir::with_prefix("seen").unwrap();
    let name = folder.path().join("rank-5.json");
    let unranked = TRACE.replace(r#""rank": 3"#, r#""other": 3"#);
    let trace =
        import(tar(&[(name.to_str().unwrap(), &unranked), ("../../rank-6.json", &unranked)]));
    let mut ranks = Vec::from_iter(all!(trace, Process).iter().map(|it| it.rank));
    ranks.sort();
    assert_eq!((ranks, name.exists()), (vec![Some(5), Some(6)], false));
    assert!(trace.remarks.contains(&Remark::SeveralFolders(2)));
}

#[test]
fn archives_in_a_folder_are_read_unless_it_has_traces() {
    let [a, b] = [0, 1].map(|it| zip(&[("trace.json", rank(it))]));
    assert_eq!(all!(import_folder(&[("a.zip", &a), ("b.zip", &b)]), Process).len(), 2);
    assert_eq!(all!(import_folder(&[("a.zip", &a[..]), ("errors.json", b"[]")]), Kernel).len(), 2);
    let trace = import_folder(&[("a.zip", a), ("z.json", rank(1).into())]);
    assert_eq!(all!(trace, Process).len(), 1);
    assert!(
        trace
            .remarks
            .iter()
            .any(|it| matches!(it, Remark::Skipped(why) if why.contains("archive")))
    );
}

#[test]
fn a_cut_archive_gives_its_whole_events_and_a_loss() {
    let whole = tar(&[("a.json", rank(0)), ("b.json", rank(1))]);
    let first = 512 + TRACE.len().next_multiple_of(512);
    for length in [first, first + 100, first + 512 + 3000] {
        let trace = import(&whole[..length]);
        assert!(all!(trace, Kernel).len() >= 2 && trace.remarks.contains(&Remark::ArchiveCutOff));
        assert!(all!(trace, Loss).iter().any(|it| it.cause == LossCause::MissingEnd));
    }
    let (head, tail) = TRACE.split_at(3000);
    let frames = [zstd(head), zstd(tail)].concat();
    assert_eq!(import(&frames[..frames.len() - 20]).remarks[0], Remark::CutOff);
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    let zipped = zip(&[("a.json", TRACE)]);
    let mut wrong_checksum = gzip(tar(&[("a.json", TRACE), ("padding", &"?".repeat(100_000))]));
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    for (bytes, cause) in [
        (tar(&[("notes.txt", "hello")]), "the archive holds no JSON trace"),
        (zip::<&str>(&[]), "the archive holds no JSON trace"),
        (tar(&[("t/processes/1.parquet", "PAR1")]), "it is a dataset; unpack the archive"),
        (zip(&[("b.zip", zip(&[("c.zip", &zipped)]))]), "nest deeper than the limit of 2"),
        (tar(&vec![(".hidden", ""); 65_537]), "more entries than the limit of 65536"),
        (zipped[..zipped.len() - 30].into(), "the zip archive is cut off"),
        (wrong_checksum, "checksum"),
        (tar(&[("a.json", TRACE.replace("3.808,", "3.808"))]), "/a.json, line 13"),
    ] {
        let error = refusal(bytes);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_expands_too_far_is_refused() {
    let mut header = tar::Header::new_ustar();
    header.set_size(1 << 40);
    header.set_cksum();
    let endless = [zstd(header.as_bytes()), zstd(vec![b'?'; 1 << 20]).repeat(1 << 12)].concat();
    let error = refusal(endless);
    assert!(error.contains("expands past the limit of 256 MiB plus 2000 times"), "{error}");
}

proptest! {
    #![proptest_config(seeded(300))]

    /// A tar has no checksum of its files, but zip, gzip and this zstd do.
    #[test]
    fn a_damaged_archive_never_gives_other_kernels(kind in 0..3, at in any::<prop::sample::Index>(), bit in 0..8u8) {
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        zstd.include_checksum(true).unwrap();
        std::io::Write::write_all(&mut zstd, TRACE.as_bytes()).unwrap();
        let mut bytes = match kind {
            0 => zip(&[("a.json", TRACE)]),
            1 => gzip(tar(&[("a.json", TRACE)])),
            _ => zstd.finish().unwrap(),
        };
        *at.get_mut(&mut bytes) ^= 1u8 << bit;
        if let Ok(trace) = try_import(bytes) {
            let is_cut = trace.remarks.iter().any(|it| matches!(it, Remark::CutOff | Remark::ArchiveCutOff));
            prop_assert!(is_cut || trace.records == import(TRACE).records);
        }
    }
}
