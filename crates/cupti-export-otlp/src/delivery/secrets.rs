//! Masks a request's secrets, such as header values, in messages, in case the collector quotes them
//! back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use crate::target::Target;

/// Hiding a value such as `1` would garble every message, and hide nothing worth knowing.
const SHORTEST: usize = 4;

/// The texts that must not be repeated. The longest come first.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The values of the headers and of the query, and the user's part of the path.
    pub fn of(target: &Target) -> Self {
        let headers = target.headers.values().map(|it| String::from_utf8_lossy(it.as_bytes()));
        let query = target.uri.query().unwrap_or_default().split('&');
        let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let url = query.chain(target.split_path().0.split('/')).map(Into::into);

        let mut secrets = Vec::new();
        for reading in headers.chain(url).flat_map(|value| decodings(&value)) {
            secrets.extend(parts(&reading).filter(|it| it.len() >= SHORTEST).map(String::from));
        }
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn mask(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }
}

/// `value` as it is sent, and as a server may decode it.
fn decodings(value: &str) -> Vec<String> {
    let unescaped = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut decodings = vec![value.into(), unescaped(value), unescaped(&value.replace('+', " "))];
    let basic = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let login = basic.and_then(|(_, login)| STANDARD.decode(login.trim()).ok());
    decodings.extend(login.map(|login| String::from_utf8_lossy(&login).into_owned()));
    decodings
}

/// The parts of `value` to mask: all of it, its fields (as in `Bearer TOKEN` or `key=TOKEN`), and
/// its alphanumeric runs, which no escaping changes.
fn parts(value: &str) -> impl Iterator<Item = &str> {
    let fields = value.split([' ', '\t', ';', ',', '=', ':', '&', '"', '\'']);
    [value].into_iter().chain(fields).chain(value.split(|char: char| !char.is_alphanumeric()))
}
