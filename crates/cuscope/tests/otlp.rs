//! `cuscope export --to otlp`, to a bare HTTP server on 127.0.0.1.
#![cfg(feature = "otlp")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

const TRACE: &str = r#"[
    {"ph": "X", "cat": "kernel", "name": "short", "pid": 0, "tid": 7, "ts": 1000, "dur": 60},
    {"ph": "X", "cat": "kernel", "name": "long", "pid": 0, "tid": 7, "ts": 2000, "dur": 300}
]"#;

/// The head and the body of one request, as text.
fn read_request(stream: &TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap()];
    reader.read_exact(&mut body).unwrap();
    head.join("\n") + &String::from_utf8_lossy(&body)
}

/// Exports to a server that gives `answer`. It returns the exit status, stderr and the requests.
fn export(flags: &[&str], answer: &'static str) -> (i32, String, String) {
    export_with(&[], flags, answer)
}

fn export_with(
    variables: &[(&str, &str)],
    flags: &[&str],
    answer: &'static str,
) -> (i32, String, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            _ = sender.send(read_request(&stream));
            let head = "content-type: text/plain\r\nconnection: close";
            _ = write!(stream, "HTTP/1.1 {}", answer.replace('|', &format!("\r\n{head}\r\n\r\n")));
        }
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("trace.json"), TRACE).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cuscope"))
        .current_dir(&folder)
        .env_clear()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2")
        .envs(variables.iter().copied())
        .args(["export", "trace.json", "--to", "otlp"])
        .args(flags)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), said, requests.try_iter().collect())
}

#[test]
fn the_flags_reach_the_exporter() {
    let (status, said, sent) = export(&["--otlp-service=ranker"], "200 OK|");
    assert_eq!((status, &*said), (0, "cuscope: OTLP: delivered 1 span and 5 metric points\n"));
    assert!(sent.contains("authorization: Bearer hunter2") && sent.contains("ranker"), "{sent}");

    let (_, said, sent) = export(&["--otlp-threshold=50us", "--otlp-gzip"], "200 OK|");
    assert!(said.contains("2 spans") && sent.contains("content-encoding: gzip"), "{said}");
}

#[test]
fn a_failed_delivery_fails_the_export_with_one_line_that_shows_no_secret() {
    for answer in ["401 Unauthorized|who is hunter2?", "503 Service Unavailable|"] {
        let (status, said, _) = export(&["--trace-all", "--otlp-wait=200ms"], answer);
        assert!(
            status == 1 && said.contains("2 of 2 spans") && said.contains(&answer[..3]),
            "{said}"
        );
        assert!(said.lines().count() == 1 && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn each_unsupported_value_gets_a_warning_and_the_applications_variables_get_none() {
    let unsupported = [
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "deflate"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "2.5"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "10s"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team"),
    ];
    let applications = [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_SAMPLER", "always_off")];
    let (status, said, _) =
        export_with(&[&unsupported[..], &applications].concat(), &[], "200 OK|");
    assert_eq!((status, said.lines().count()), (0, unsupported.len() + 1), "{said}");
    for ((name, _), line) in unsupported.iter().zip(said.lines()) {
        assert!(line.starts_with(&format!("cuscope: OTLP: ignoring {name}: ")), "{said}");
    }
    assert!(said.ends_with("delivered 1 span and 5 metric points\n"), "{said}");
}
