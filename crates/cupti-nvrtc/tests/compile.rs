//! The compiler and its cache against the real NVRTC. `.ci/checks/kernels` runs these.

use std::sync::Arc;

use cupti_nvrtc::{Architecture, Compiler, Error, Source};

const HOPPER: Architecture = Architecture::new(9, 0);

fn fill() -> Source {
    let text = "#include \"value.h\"
        template <class T> __global__ void fill(T* out) { *out = VALUE; }";
    Source::new("fill.cu", text).header("value.h", "#define VALUE 1").kernel("fill<float>")
}

fn counts(compiler: &Compiler) -> (u64, u64, usize) {
    let stats = compiler.stats();
    (stats.hits, stats.misses, stats.entries)
}

#[test]
#[ignore = "needs NVRTC"]
fn a_second_request_is_a_hit() {
    let compiler = Compiler::new().unwrap();
    let first = compiler.compile(&fill(), HOPPER).unwrap();
    assert!(first.cubin().starts_with(b"\x7fELF"));
    assert_eq!(first.symbol("fill<float>"), Some("_Z4fillIfEvPT_"));
    assert!(Arc::ptr_eq(&first, &compiler.compile(&fill(), HOPPER).unwrap()));
    assert_eq!(counts(&compiler), (1, 1, 1));
}

#[test]
#[ignore = "needs NVRTC"]
fn each_part_of_the_key_makes_its_own_entry() {
    let compiler = Compiler::new().unwrap();
    let unit = |text, header| Source::new("a.cu", text).header("a.h", header);
    let text = "#include \"a.h\"\n__global__ void a() {}";
    compiler.compile(&unit(text, ""), HOPPER).unwrap();
    compiler.compile(&unit("__global__ void b() {}", ""), HOPPER).unwrap();
    compiler.compile(&unit(text, "// changed"), HOPPER).unwrap();
    compiler.compile(&unit(text, "").option("-lineinfo"), HOPPER).unwrap();
    compiler.compile(&unit(text, ""), Architecture::new(8, 0)).unwrap();
    assert_eq!(counts(&compiler), (0, 5, 5));
}

#[test]
#[ignore = "needs NVRTC"]
fn a_failure_carries_the_log_and_is_not_cached() {
    let compiler = Compiler::new().unwrap();
    let broken = Source::new("broken.cu", "__global__ void a() {\n  missing();\n}");
    let message = compiler.compile(&broken, HOPPER).unwrap_err().to_string();
    assert!(message.contains("broken.cu(2)") && message.contains("\"missing\""), "{message}");
    assert_eq!(counts(&compiler), (0, 1, 0));
}

#[test]
#[ignore = "needs NVRTC"]
fn bad_requests_name_their_cause() {
    let compiler = Compiler::new().unwrap();
    let message = |source, target| compiler.compile(&source, target).unwrap_err().to_string();
    assert!(message(fill().kernel("absent"), HOPPER).contains("absent"));
    assert!(message(fill().option("--no-such-option"), HOPPER).contains("--no-such-option"));
    assert!(message(fill(), Architecture::new(1, 0)).contains("gpu-architecture"));
    let cut_short = compiler.compile(&Source::new("nul.cu", "\0"), HOPPER);
    assert!(matches!(cut_short, Err(Error::NulByte { .. })));
}

#[test]
#[ignore = "needs NVRTC"]
fn warnings_are_kept() {
    let source = Source::new("warns.cu", "__global__ void a() { int unused; }");
    let compiled = Compiler::new().unwrap().compile(&source, HOPPER).unwrap();
    assert!(compiled.log().contains("unused"), "{}", compiled.log());
}
