//! Paths in the commands that we suggest, quoted so that a shell reads them as they are.

use std::fmt::Write;
use std::path::Path;

use cupti_import::text::is_active;

/// `path` as one shell word. A path that starts with `-` gets `./`, so that it is not taken for a
/// flag.
pub fn word(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let bytes = [if bytes.starts_with(b"-") { &b"./"[..] } else { b"" }, bytes].concat();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_./:,+@".contains(it);
    match str::from_utf8(&bytes) {
        Ok(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Ok(text) if !text.contains(is_active) => format!("'{}'", text.replace('\'', r"'\''")),
        // Escape control characters and invalid UTF-8, which must not reach a terminal. Bash, zsh
        // and POSIX 2024 read this form.
        _ => {
            let mut word = String::from("$'");
            for byte in bytes {
                _ = match char::from(byte) {
                    plain if is_plain(plain) => word.write_char(plain),
                    _ => write!(word, r"\{byte:03o}"),
                };
            }
            word + "'"
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_the_word_as_the_path() {
        let paths: [&[u8]; _] = [
            b"run$HOME",
            b"a `id` \"b\" $(id)",
            b"it's",
            b"~",
            b"*!",
            b"a\n\x1b1\\",
            b"caf\xe9",
            b"",
        ];
        for path in paths {
            let word = word(OsStr::from_bytes(path).as_ref());
            let read = Command::new("bash").args(["-c", &format!("printf %s {word}")]).output();
            assert_eq!(read.unwrap().stdout, path, "{word}");
            assert!(!word.contains(is_active), "{word:?}");
        }
    }

    #[test]
    fn a_plain_path_is_not_quoted_and_never_looks_like_a_flag() {
        assert_eq!(word("runs/a-1.trace".as_ref()), "runs/a-1.trace");
        assert_eq!(word("-".as_ref()), "./-");
    }
}
