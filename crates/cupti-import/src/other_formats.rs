//! Recognizes formats that users may try to import but that are not supported, and says what to do
//! instead.

use std::path::Path;

use crate::{Error, json};

const XPLANE: &str = "it is an xplane of JAX or TensorFlow; use the `.trace.json.gz` that JAX writes \
    beside it, or save what xprof's `xspace_to_tool_data([FILE], \"trace_viewer\", {})` returns";
pub const NVPROF: &str = "it is a profile of nvprof; no tool converts it, so run the program under \
    `cuscope record`, or under `nsys nvprof`";
pub const ROCPROF: &str = "it is a trace of rocprof; no tool converts it, so profile the program with \
    torch.profiler or JAX's profiler, whose ROCm traces are read";
const NSIGHT_PARQUET: &str = "it is part of a Parquet export of Nsight Systems; name the `.nsys-rep` \
    instead, or run `nsys export --type sqlite` on that";
const NSIGHT_JSON: &str = "it is a JSON export of Nsight Systems; name the `.nsys-rep` instead, or run \
    `nsys export --type sqlite` on that";
const NSIGHT_JSON_KEYS: &[&str] = &[r#"{"type":"String","id":"#, r#""CudaEvent":{"#];
const PERFETTO: &str = "it is a Perfetto trace; if it was made from a trace of torch.profiler, JAX or \
    cuscope, use that, or convert it with `traceconv json FILE trace.json`";
pub const ONNX_RUNTIME: &str = "it is a profile of ONNX Runtime; no tool converts it, so run the program \
    under `cuscope record`, or under `nsys profile`";
pub const OLD_AUTOGRAD: &str = "it is a trace of PyTorch's old autograd profiler, which has no kernels; \
    profile with `torch.profiler.profile` instead, or run the program under `cuscope record`";

/// The magic bytes at the start of a file, with the advice for each.
const MAGIC: &[(&[u8], &str)] = &[
    (b"PAR1", "it is one Parquet file; name the dataset's folder instead"),
    (b"\xfd7zXZ", "it is compressed with xz; decompress it first"),
    (b"BZh", "it is compressed with bzip2; decompress it first"),
    (b"\x04\x22\x4d\x18", "it is compressed with lz4; decompress it first"),
    (b"7z\xbc\xaf", "it is a 7z archive; unpack it first"),
    (b"Rar!", "it is a rar archive; unpack it first"),
    (b"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull` first"),
    (b"\xff\xfe\0\0", "it is UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "it is UTF-32 text; save it as UTF-8"),
    (
        b"\x89HDF",
        "it is an HDF5 file; if Nsight Systems made it, run `nsys export --type sqlite` instead",
    ),
    (
        b"NVR\0",
        "it is a report of Nsight Compute, which has no timeline; open it with `ncu --import`",
    ),
];

/// Phrases near the start of a file that is not JSON, with the advice for each.
const PHRASES: &[(&str, &str)] = &[
    (
        "NVIDIA Nsight Systems Stream",
        "it is a raw stream of Nsight Systems; make a report of it with `nsys import`",
    ),
    ("NVPROF is profiling", NVPROF),
    ("== Profiling result:", NVPROF),
    (
        "Total Time (ns)",
        "it is a table of `nsys stats`; name the `.nsys-rep` or its SQLite export instead",
    ),
    ("BeginNs", ROCPROF),
    ("Start_Timestamp", ROCPROF),
    ("TotalDurationNs", ROCPROF),
];

/// Refuses the file at `path` if `head`, its first bytes, shows it to be of another format.
pub fn refuse_by_head(path: &Path, head: &[u8]) -> Result<(), Error> {
    advice(path, &head[..head.len().min(4096)])
        .map_or(Ok(()), |it| Err(Error::other_format(path, it)))
}

fn advice(path: &Path, head: &[u8]) -> Option<&'static str> {
    let has = |phrase: &str| memchr::memmem::find(head, phrase.as_bytes()).is_some();
    if head.starts_with(b"PAR1") && is_from_nsight(path) {
        return Some(NSIGHT_PARQUET);
    }
    if let Some((_, advice)) = MAGIC.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Some(advice);
    }
    let is_binary = head.iter().take(128).any(|it| *it < b' ' && !it.is_ascii_whitespace());
    if is_binary && let Some(first) = first_field(head) {
        // Each plane has its name near its start.
        let start = &first[..first.len().min(48)];
        let names = ["/host:", "/device:", "Task Environment"];
        let is_plane = names.iter().any(|it| memchr::memmem::find(start, it.as_bytes()).is_some());
        return Some(if is_plane { XPLANE } else { PERFETTO });
    }
    let text = json::trim_start(head);
    if text.starts_with(b"{") && !has("traceEvents") && NSIGHT_JSON_KEYS.iter().any(|key| has(key))
    {
        return Some(NSIGHT_JSON);
    }
    let phrase = PHRASES.iter().find(|(phrase, _)| has(phrase));
    phrase.filter(|_| !matches!(text, [b'{' | b'[', ..])).map(|(_, advice)| *advice)
}

/// Whether a Parquet file is from Nsight Systems, which writes one file for each table and names it
/// after the table.
fn is_from_nsight(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let tables = ["CUPTI_", "CUDA_", "NVTX_", "OSRT_", "ENUM_", "TARGET_INFO_", "StringIds"];
    tables.iter().any(|it| name.starts_with(it))
        || path.with_file_name("StringIds.parquet").exists()
}

/// The part of the first message that is in `head`, if `head` begins a protobuf whose field 1 is a
/// list of messages. Both an xplane file and a Perfetto trace have that form.
fn first_field(head: &[u8]) -> Option<&[u8]> {
    const MESSAGE_1: u8 = 0x0a;
    let rest = head.strip_prefix(&[MESSAGE_1])?;
    let (digits, rest) = rest.split_at(rest.iter().take(5).position(|it| *it < 0x80)? + 1);
    let length = digits.iter().rev().fold(0, |length, it| length << 7 | u64::from(it & 0x7f));
    let (first, next) = rest.split_at(length.min(rest.len() as u64) as usize);
    // An xplane file goes on with its errors, warnings and host names.
    matches!(next, [] | [MESSAGE_1 | 0x12 | 0x1a | 0x22, ..]).then_some(first)
}
