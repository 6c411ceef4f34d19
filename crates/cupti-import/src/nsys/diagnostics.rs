//! Nsight's own warnings and errors, such as that it may have lost events.

use std::collections::BTreeSet;

use cupti_records::{LossCause, Name};
use rusqlite::Result;

use super::row::Row;
use crate::Remark;
use crate::builder::TraceBuilder;

/// `ENUM_DIAGNOSTIC_SEVERITY_LEVEL`.
const WARNING: i64 = 2;
const ERROR: i64 = 3;
const MAX_MESSAGES: usize = 20;
const LONGEST_MESSAGE: usize = 400;

#[derive(Default)]
pub struct Diagnostics {
    /// Each text once, with whether it is about CUDA events that the trace may lack.
    messages: BTreeSet<(bool, Name)>,
    further: u64,
}

pub fn message(row: &mut Row<'_>) -> Result<()> {
    let severity = row.or_zero("severity")?;
    let Some(text) = row.text("text")?.filter(|_| matches!(severity, WARNING | ERROR)) else {
        return Ok(());
    };
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    let text = &words[..words.floor_char_boundary(LONGEST_MESSAGE)];
    let lowercase = text.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| lowercase.contains(word));
    let is_about_cuda = has(&["cuda", "cupti"]);
    let is_loss =
        is_about_cuda && (severity == ERROR || has(&["not all", "lost", "dropped", "incomplete"]));
    // Nsight says this of every process that it saw, such as a wrapping shell.
    let is_about_untraced_process =
        has(&["no cuda events collected", "no nvtx events collected", "not all"])
            && row.global_id()? != 0
            && row.traced_process()?.is_none()
            && !row.builder.processes.is_empty();
    let (known, message) = (&mut row.known.diagnostics, (is_loss, Name::from(text)));
    if is_about_untraced_process || known.messages.contains(&message) {
        return Ok(());
    }
    known.messages.insert(message);
    if known.messages.len() > MAX_MESSAGES {
        known.messages.pop_first();
        known.further += 1;
    }
    Ok(())
}

impl Diagnostics {
    pub fn finish(&self, builder: &mut TraceBuilder) {
        for (is_loss, text) in self.messages.iter().rev() {
            builder.remarks.push(Remark::Diagnostic(text.to_string()));
            if *is_loss {
                builder.losses.push((
                    LossCause::Unverified,
                    0,
                    format!("Nsight Systems says: {text}"),
                ));
            }
        }
        if self.further > 0 {
            let text = format!("{} more warnings, in the table DIAGNOSTIC_EVENT", self.further);
            builder.remarks.push(Remark::Diagnostic(text));
        }
    }
}
