//! A format that is not read is refused by name, with what to do instead.

mod common;

use common::*;

fn event(members: &str) -> Vec<u8> {
    format!(r#"[{{"ph": "X", "name": "a", "ts": 1, "dur": 2, {members}}}]"#).into()
}

#[test]
fn each_unsupported_format_is_named_in_its_error() {
    let session = r#"[{"cat": "Session", "ph": "X", "name": "model_loading_uri", "ts": 1, "dur": 2},
        {"cat": "Kernel", "ph": "X", "name": "gemm", "ts": 3, "dur": 2}]"#;
    for (bytes, name, advice) in [
        (b"\x0a\x0d\x08\x01\x12\x09/host:CPU\x22\x01a".to_vec(), "xplane", "trace.json.gz"),
        (gzip(b"\x0a\x02\x50\x01\x0a\x02\x50\x01"), "Perfetto", "traceconv json"),
        (b"==7== NVPROF is profiling process 7".into(), "nvprof", "cuscope record"),
        (b"\"Index\",\"KernelName\",\"BeginNs\"\n".into(), "rocprof", "torch.profiler"),
        (br#"{"rocprofiler-sdk-tool": [{"#.into(), "rocprof", "torch.profiler"),
        (event(r#""args": {"BeginNs": "1"}"#), "rocprof", "torch.profiler"),
        (session.into(), "ONNX Runtime", "cuscope record"),
        (event(r#""pid": "CUDA functions""#), "old autograd profiler", "torch.profiler.profile"),
        (b"U3w[END]NVIDIA Nsight Systems Stream".into(), "raw stream", "nsys import"),
    ] {
        let error = refusal(bytes);
        assert!(error.contains(name) && error.contains(advice), "{error}");
    }
}

#[test]
fn nsights_parquet_is_named_as_a_folder_and_in_an_archive() {
    let files = [("CUPTI_ACTIVITY_KIND_KERNEL.parquet", "PAR1"), ("StringIds.parquet", "PAR1")];
    let in_folder = import_paths(&[folder_of(&files).path()]).unwrap_err().to_string();
    for error in [in_folder, refusal(zip(&files))] {
        assert!(error.contains("Parquet export of Nsight Systems"), "{error}");
    }
}

#[test]
fn gpu_events_of_an_unknown_kind_never_read_as_no_work() {
    let named = r#"[{"ph": "M", "pid": 3, "name": "process_name", "args": {"name": "GPU 0"}},
        {"ph": "B", "pid": 3, "name": "gemm", "ts": 1}, {"ph": "E", "pid": 3, "ts": 2}]"#;
    let tpu = JAX.replace("/device:GPU:1", "/device:TPU:0");
    for bytes in [
        event(r#""cat": "cuda""#),
        event(r#""tid": "Stream 7""#),
        event(r#""args": {"stream": 7}"#),
        named.into(),
        tpu.into(),
    ] {
        let error = refusal(bytes);
        assert!(error.contains("its GPU events are of kinds that are not read"), "{error}");
    }
    assert_eq!(all!(import(event(r#""cat": "compiler""#)), Loss).len(), 1);
}

#[test]
fn a_trace_may_begin_with_a_line_break_and_mention_any_tool() {
    let text =
        format!("\n{}", TRACE.replacen('{', r#"{"note": "BeginNs NVPROF is profiling","#, 1));
    assert_eq!(all!(import(text), Kernel).len(), 2);
}
