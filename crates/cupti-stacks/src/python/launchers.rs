//! Recognises launcher frames, such as that of a script that pip installed. Their paths look like
//! the user's code, but they only start a library.

use crate::tree::Place;

/// Whether `place` only starts the code of `next`, the first frame inside it that is not frozen.
pub(super) fn is_launcher_of(place: &Place, next: &Place) -> bool {
    let (Some(file), Some(next)) = (place.file.as_deref(), next.file.as_deref()) else {
        return false;
    };
    // `multiprocessing` starts a worker with `python -c`.
    let is_worker = file == "<string>" && next.contains("/multiprocess");
    place.function == "<module>" && (is_worker || is_entry_point_of(file, next))
}

/// Whether `script` is an entry-point script that pip wrote for the package that contains `module`.
/// Such a script is in the `bin` folder of the same environment, or is a link that pipx or uv made,
/// which has the package's name.
fn is_entry_point_of(script: &str, module: &str) -> bool {
    let installed =
        ["/site-packages/", "/dist-packages/"].iter().find_map(|it| module.split_once(it));
    let (Some((environment, name)), Some((packages, path))) =
        (script.rsplit_once("/bin/"), installed)
    else {
        return false;
    };
    let is_beside = packages.strip_prefix(environment).is_some_and(|rest| rest.starts_with("/lib"));
    !name.contains(['/', '.'])
        && (is_beside || path.split(['/', '.']).next() == Some(&name.replace('-', "_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_own_script_is_not_taken_for_a_librarys_entry_point() {
        let module = "/home/a/env/lib/python3.12/site-packages/my_server/main.py";
        for script in ["/home/a/env/bin/serve", "/home/a/.local/bin/my-server"] {
            assert!(is_entry_point_of(script, module), "{script}");
        }
        for script in ["/home/a/bin/train", "/home/a/env/bin/train.py", "/home/a/my_server"] {
            assert!(!is_entry_point_of(script, module), "{script}");
        }
    }
}
