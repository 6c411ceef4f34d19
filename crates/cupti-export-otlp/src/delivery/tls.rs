//! Sets up TLS: the certificate authorities to trust, and the client's certificate for mutual TLS.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::Error;
use crate::target::Target;

pub fn configure(target: &Target) -> Result<ClientConfig, Error> {
    // Name the crypto provider, so as not to depend on whichever default the application installs.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is far quicker to build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring has suites for the default versions");
    let mut roots = RootCertStore::empty();
    if target.uri.scheme_str() != Some("https") {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    }
    match &target.certificate {
        Some(path) => {
            for certificate in certificates(path)? {
                roots.add(certificate).map_err(|error| unusable(path, error))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if roots.is_empty() {
        let problem = "this system trusts no authority; name one in OTEL_EXPORTER_OTLP_CERTIFICATE";
        return Err(Error::setting(target.shown(), problem));
    }
    let builder = builder.with_root_certificates(roots);
    let Some((chain, path)) = &target.identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own errors quote lines of the file, which is a secret.
    let key = PrivateKeyDer::from_pem_slice(&read(path)?);
    let key = key.map_err(|_| unusable(path, "it holds no unencrypted private key in PEM"))?;
    builder.with_client_auth_cert(certificates(chain)?, key).map_err(|error| unusable(path, error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| unusable(path, "it holds no certificate in PEM"))
}

/// Reads a PEM file, without the byte order mark and the stray spaces that editors add.
fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    Ok(Vec::from_iter(lines).join("\n").into_bytes())
}

fn unusable(path: &Path, problem: impl Display) -> Error {
    Error::Tls { path: path.into(), problem: problem.to_string() }
}
