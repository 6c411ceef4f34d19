//! The completion script, as bash runs it.

use std::process::Command;

#[test]
fn bash_completes_a_subcommands_flag() {
    let script = r#"
        eval "$("$0" completions bash)"
        COMP_WORDS=(cuscope diff --max-r) COMP_CWORD=2
        _cuscope cuscope --max-r diff
        echo "${COMPREPLY[@]}"
    "#;
    let output = Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_cuscope")]).output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), "--max-regression\n");
}
