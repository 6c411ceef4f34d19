//! Where and how each signal is sent, worked out from the settings and the environment.

use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use crate::Error;
use crate::environment::{Environment, Variable};

const TIMEOUT: Duration = Duration::from_secs(10);
const GRPC_PORT: u16 = 4317;

/// How OTLP travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// gRPC, usually on port 4317.
    Grpc,
    /// Protobuf over HTTP, usually on port 4318.
    HttpProtobuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    fn in_variables(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    fn path(self, protocol: Protocol) -> &'static str {
        match (protocol, self) {
            (Protocol::HttpProtobuf, Self::Traces) => "/v1/traces",
            (Protocol::HttpProtobuf, Self::Metrics) => "/v1/metrics",
            (Protocol::Grpc, Self::Traces) => {
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
            }
            (Protocol::Grpc, Self::Metrics) => {
                "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
            }
        }
    }
}

/// The settings from the builder, which override the environment.
#[derive(Default)]
pub struct Overrides {
    pub endpoint: Option<String>,
    pub protocol: Option<Protocol>,
    pub headers: Vec<(String, String)>,
    pub gzip: Option<bool>,
    pub timeout: Option<Duration>,
    pub certificate: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Target {
    pub uri: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    pub certificate: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Target {
    /// The target of `signal`, or `None` if the environment turns that signal off.
    pub fn resolve(
        signal: Signal,
        overrides: &Overrides,
        environment: &Environment,
    ) -> Result<Option<Self>, Error> {
        let variables = Variables { environment, signal };
        let exporter = environment.get(&format!("OTEL_{}_EXPORTER", signal.in_variables()));
        if exporter.is_some_and(|it| it.value.eq_ignore_ascii_case("none")) {
            return Ok(None);
        }
        let (uri, protocol) = address(overrides, &variables)?;
        let compression = |it: Variable| it.one_of(&[("gzip", true), ("none", false)]);
        let timeout = variables.unless(overrides.timeout, "TIMEOUT", |it| it.milliseconds());
        let file = |suffix| variables.get(suffix).map(|it| PathBuf::from(it.value));
        let identity = match (&overrides.identity, file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(identity), ..) => Some(identity.clone()),
            (None, certificate, key) if certificate.is_some() == key.is_some() => {
                certificate.zip(key)
            }
            _ => {
                let names = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY";
                return Err(Error::setting(names, "set both or neither"));
            }
        };
        Ok(Some(Self {
            uri,
            protocol,
            headers: headers(overrides, &variables)?,
            gzip: variables.unless(overrides.gzip, "COMPRESSION", compression).unwrap_or(false),
            timeout: Some(timeout.unwrap_or(TIMEOUT))
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(Duration::MAX),
            certificate: overrides.certificate.clone().or_else(|| file("CERTIFICATE")),
            identity,
        }))
    }

    /// The part of the path that the user chose, and the part that OTLP gives.
    pub fn split_path(&self) -> (&str, &str) {
        let path = self.uri.path();
        let standard = [Signal::Traces, Signal::Metrics].map(|signal| signal.path(self.protocol));
        let split = standard.into_iter().find_map(|end| Some((path.strip_suffix(end)?, end)));
        split.unwrap_or((path.trim_end_matches('/'), ""))
    }

    /// The URL for messages, without the query and the user's part of the path: they may hold a key.
    pub fn shown(&self) -> String {
        let scheme = self.uri.scheme_str().unwrap_or_default();
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        match self.protocol {
            Protocol::Grpc => format!("gRPC to {scheme}://{authority}"),
            Protocol::HttpProtobuf => {
                let (chosen, standard) = self.split_path();
                let chosen = if chosen.is_empty() { "" } else { "/***" };
                format!("{scheme}://{authority}{chosen}{standard}")
            }
        }
    }
}

/// The `OTEL_EXPORTER_OTLP_*` variables of one signal.
struct Variables<'a> {
    environment: &'a Environment,
    signal: Signal,
}

impl Variables<'_> {
    /// The signal's own variable, and then the one for all signals.
    fn names(&self, suffix: &str) -> [String; 2] {
        [&format!("{}_{suffix}", self.signal.in_variables()), suffix]
            .map(|it| format!("OTEL_EXPORTER_OTLP_{it}"))
    }

    fn own(&self, suffix: &str) -> Option<Variable<'_>> {
        self.environment.get(&self.names(suffix)[0])
    }

    fn get(&self, suffix: &str) -> Option<Variable<'_>> {
        self.names(suffix).iter().find_map(|name| self.environment.get(name))
    }

    /// The program's setting, or else the variable's. A variable that loses is not even parsed.
    fn unless<T>(
        &self,
        setting: Option<T>,
        suffix: &str,
        parse: impl Fn(Variable) -> Result<T, Error>,
    ) -> Option<T> {
        let read = |name: &String| self.environment.read(name, &parse);
        setting.or_else(|| self.names(suffix).iter().find_map(read))
    }
}

fn address(overrides: &Overrides, variables: &Variables) -> Result<(Uri, Protocol), Error> {
    let protocols = [("grpc", Protocol::Grpc), ("http/protobuf", Protocol::HttpProtobuf)];
    let protocol = variables.unless(overrides.protocol, "PROTOCOL", |it| it.one_of(&protocols));
    let name = "the OTLP endpoint";
    let given = overrides.endpoint.as_deref().map(|url| Variable { name, value: url.trim() });
    let is_whole = given.is_none() && variables.own("ENDPOINT").is_some();
    let Variable { name, value } = given.or(variables.get("ENDPOINT")).unwrap_or(Variable {
        name,
        value: match protocol {
            Some(Protocol::Grpc) => "http://localhost:4317",
            _ => "http://localhost:4318",
        },
    });

    // These errors do not repeat the URL, which may hold a password.
    let malformed = || Error::setting(name, "expected a URL such as http://localhost:4318");
    let base: Uri = value.parse().map_err(|_| malformed())?;
    let authority = base.authority().ok_or_else(malformed)?;
    if authority.as_str().contains('@') {
        let remedy = "a URL cannot hold a password; use OTEL_EXPORTER_OTLP_HEADERS";
        return Err(Error::setting(name, remedy));
    }
    let has_bad_port = authority.port().is_none() && authority.as_str() != authority.host();
    if authority.host().is_empty() || has_bad_port {
        return Err(malformed());
    }
    let by_port = match authority.port_u16() {
        Some(GRPC_PORT) => Protocol::Grpc,
        _ => Protocol::HttpProtobuf,
    };
    let protocol = protocol.unwrap_or(by_port);
    let scheme = match (base.scheme_str(), protocol) {
        (Some(scheme @ ("http" | "https")), _) => scheme,
        (None, Protocol::Grpc) => match variables.get("INSECURE") {
            Some(insecure) => insecure.one_of(&[("true", "http"), ("false", "https")])?,
            None => "https",
        },
        _ => return Err(malformed()),
    };

    let own_path = variables.signal.path(protocol);
    let query = base.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = match protocol {
        Protocol::Grpc => own_path.to_owned(),
        Protocol::HttpProtobuf if is_whole => format!("{}{query}", base.path()),
        Protocol::HttpProtobuf => {
            // Vendors' documentation often gives the URL for traces where the base URL is meant.
            let prefix = base.path().trim_end_matches('/').trim_end_matches("/v1/traces");
            format!("{prefix}{own_path}{query}")
        }
    };
    let uri = format!("{scheme}://{authority}{path}").parse().map_err(|_| malformed())?;
    Ok((uri, protocol))
}

fn headers(overrides: &Overrides, variables: &Variables) -> Result<HeaderMap, Error> {
    let mut map = HeaderMap::new();
    let mut add = |source: &str, pairs: &[(String, String)]| {
        for (position, (name, value)) in (1..).zip(pairs) {
            let bad = || Error::setting(source, format!("entry {position} is not a valid header"));
            let name = HeaderName::try_from(name).map_err(|_| bad())?;
            let mut value = HeaderValue::try_from(value).map_err(|_| bad())?;
            value.set_sensitive(true);
            map.try_insert(name, value).map_err(|_| bad())?;
        }
        Ok::<_, Error>(())
    };
    if let Some(variable) = variables.get("HEADERS") {
        add(variable.name, &variable.pairs()?)?;
    }
    add("the OTLP headers", &overrides.headers)?;
    Ok(map)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves variables, given without their common prefix. Nothing is sent.
    fn resolve(signal: Signal, variables: &[(&str, &str)]) -> Result<Target, Error> {
        let named = variables.iter().map(|&(name, it)| (format!("OTEL_EXPORTER_OTLP_{name}"), it));
        Target::resolve(signal, &Overrides::default(), &Environment::new(named)).map(Option::unwrap)
    }

    fn urls(variables: &[(&str, &str)]) -> [String; 2] {
        [Signal::Traces, Signal::Metrics].map(|it| resolve(it, variables).unwrap().shown())
    }

    #[test]
    fn a_base_url_gets_the_signals_path_and_a_signals_url_is_kept() {
        assert_eq!(urls(&[])[0], "http://localhost:4318/v1/traces");
        let variables = [("ENDPOINT", "http://a/b/"), ("METRICS_ENDPOINT", "https://c:9/d")];
        assert_eq!(
            [Signal::Traces, Signal::Metrics].map(|it| resolve(it, &variables).unwrap().uri),
            ["http://a/b/v1/traces", "https://c:9/d"]
        );
        assert_eq!(urls(&variables), ["http://a/***/v1/traces", "https://c:9/***"]);
        assert_eq!(
            urls(&[("ENDPOINT", " http://[::1]:1/v1/traces?key=k\r\n")]),
            ["http://[::1]:1/v1/traces", "http://[::1]:1/v1/metrics"]
        );
    }

    #[test]
    fn grpc_is_chosen_by_name_or_by_port() {
        assert_eq!(urls(&[("PROTOCOL", "GRPC")])[0], "gRPC to http://localhost:4317");
        assert_eq!(urls(&[("ENDPOINT", "a:4317")])[0], "gRPC to https://a:4317");
        let insecure = [("ENDPOINT", "a:4317"), ("INSECURE", "true")];
        assert_eq!(urls(&insecure)[0], "gRPC to http://a:4317");
        let mixed = [("ENDPOINT", "http://a:4317"), ("METRICS_PROTOCOL", "http/protobuf")];
        assert_eq!(urls(&mixed), ["gRPC to http://a:4317", "http://a:4317/v1/metrics"]);
    }

    #[test]
    fn bad_values_name_their_variable_and_keep_secrets() {
        for (name, value) in [
            ("ENDPOINT", "http://me:hunter2@a"),
            ("ENDPOINT", "ftp://a/hunter2"),
            ("ENDPOINT", "http://a:99999"),
            ("ENDPOINT", "a:4318"),
            ("HEADERS", "a=b,Authorization: hunter2"),
            ("HEADERS", "Bearer hunter2=="),
            ("HEADERS", "a=hunter2%0D%0Ab: c"),
            ("CLIENT_KEY", "key.pem"),
        ] {
            let error = resolve(Signal::Traces, &[(name, value)]).err().expect(value).to_string();
            assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn an_unsupported_value_counts_as_unset() {
        let variables = [
            ("PROTOCOL", "http/json"),
            ("TIMEOUT", "2.5"),
            ("TRACES_COMPRESSION", "zstd"),
            ("COMPRESSION", "gzip"),
        ];
        let Target { protocol, timeout, gzip, .. } = resolve(Signal::Traces, &variables).unwrap();
        assert_eq!((protocol, timeout, gzip), (Protocol::HttpProtobuf, TIMEOUT, true));
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn any_escaped_header_value_reads_back(value in "[ -~]{0,40}") {
            let escaped = percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC);
            let target = resolve(Signal::Traces, &[("HEADERS", &format!("a=b, Key = {escaped},"))]);
            assert_eq!(target.unwrap().headers["key"], value);
        }
    }
}
