//! TLS, and secrets that stay secret.

use std::path::PathBuf;
use std::sync::Arc;

use cupti_export_otlp::test_collector::Answer;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use tempfile::TempDir;

use super::*;

/// A self-signed certificate, with its files.
struct Party {
    keys: CertifiedKey<KeyPair>,
    folder: TempDir,
}

impl Party {
    fn new() -> Self {
        let keys = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let party = Self { keys, folder: TempDir::new().unwrap() };
        // As Notepad saves it.
        let pem = format!("\u{feff}{}", party.keys.cert.pem().replace('\n', " \r\n"));
        std::fs::write(party.file("certificate"), pem).unwrap();
        std::fs::write(party.file("key"), party.keys.signing_key.serialize_pem()).unwrap();
        party
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A collector that shows this certificate, and may ask for that of `client`.
    fn serve(&self, protocol: Protocol, client: Option<&Party>) -> TestCollector {
        #[allow(deprecated, reason = "it is the provider that the exporter is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(client.keys.cert.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                .build()
                .unwrap()
        });
        let key = PrivateKeyDer::Pkcs8(self.keys.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        let config = config.with_single_cert(vec![self.keys.cert.der().clone()], key).unwrap();
        let mut collector = TestCollector::down(protocol, Some(config)).unwrap();
        collector.come_up().unwrap();
        collector
    }
}

#[test]
fn tls_reaches_only_a_collector_that_is_trusted() {
    let (server, stranger) = (Party::new(), Party::new());
    for protocol in PROTOCOLS {
        let collector = server.serve(protocol, None);
        let trusting =
            |party: &Party| collector.sink().offline(true).certificate(party.file("certificate"));
        let error = export(trusting(&stranger), slow_kernels(1)).1.unwrap();
        assert!(error.contains("TLS failed: invalid peer certificate"), "{error}");
        assert_eq!(export(trusting(&server), slow_kernels(2)).1, None);
        assert_eq!(collector.spans().len(), 2);
    }
}

#[test]
fn mutual_tls_is_set_by_the_standard_variables() {
    let (server, client) = (Party::new(), Party::new());
    let variables = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", server.file("certificate")),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", client.file("certificate")),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", client.file("key")),
    ]
    .map(|(name, path)| (name, path.display().to_string()));
    for protocol in PROTOCOLS {
        let collector = server.serve(protocol, Some(&client));
        let anonymous = collector.sink().environment(variables[..1].to_vec());
        assert!(export(anonymous.wait(Duration::from_millis(300)), slow_kernels(1)).1.is_some());
        let known = collector.sink().environment(variables.clone());
        assert_eq!(export(known.offline(true), slow_kernels(2)).1, None);
        assert_eq!(collector.spans().len(), 2);
    }
}

#[test]
fn an_unusable_certificate_is_named_before_anything_is_sent() {
    let party = Party::new();
    let collector = party.serve(Protocol::Grpc, None);
    for (name, cause) in [("missing", "No such file"), ("key", "no certificate")] {
        let error = collector.sink().certificate(party.file(name)).build().unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_secret_shows_nowhere_even_if_the_collector_quotes_it() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        collector.answer(|_| Answer::Refuse("hunter2 and\n\x1b[2Jopensesame are wrong".into()));
        let settings = collector.sink().endpoint(format!("{}?key=opensesame", collector.url()));
        let settings =
            settings.header("authorization", "Bearer hunter2").header("x-key", "opensesame");
        let debugged = format!("{settings:?}");
        let (report, error) = export(settings.offline(true), slow_kernels(1));
        let shown = format!("{debugged} {report:?} {}", error.unwrap());
        assert!(shown.ends_with(": *** and  [2J*** are wrong)"), "{shown}");
        assert!(!shown.contains("hunter2") && !shown.contains("opensesame"), "{shown}");
    }
}

#[test]
fn a_secret_is_masked_wherever_it_was_and_however_it_is_quoted() {
    for (url_end, header, quoted) in [
        ("/ingest/hunter2", "", "hunter2"),
        ("/hunt%65r2", "", "hunter2"),
        ("?key=a%2Fb%2Bc", "", "a/b+c"),
        ("?key=a+b%21", "", "a b!"),
        ("", "sentry sentry_key=ab-cd-ef, sentry_version=7", "ab-cd-ef"),
        ("", "Token token=\"hunter2\"", "hunter2"),
        ("", "tenant/hunter2", "hunter2"),
        ("", "Basic bWU6aHVudGVyMg==", "hunter2"),
    ] {
        let collector = collector();
        collector.answer(move |_| Answer::Refuse(format!("who is {quoted}?")));
        let settings = collector.sink().endpoint(format!("{}{url_end}", collector.url()));
        let (report, _) = export(settings.header("x-auth", header).offline(true), slow_kernels(1));
        let path = if url_end.starts_with('/') { "/***" } else { "" };
        assert_eq!(
            report.spans.problem.unwrap(),
            format!("{}{path}/v1/traces: HTTP 400 Bad Request: who is ***?", collector.url())
        );
    }
}
