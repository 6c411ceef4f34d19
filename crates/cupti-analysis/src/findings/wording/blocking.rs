//! The texts of the findings about calls that block the host.

use std::collections::BTreeMap;

use super::{FindingText, NAME_WIDTH, describe_line, quoted, time};
use crate::BlockedRow;
use crate::blame::Weights;
use crate::findings::assess::Assessment;
use crate::findings::{FindingKind, Inputs, locate};
use crate::short_name::ellipsize;
use crate::units::{Tally, bytes, count, counted, total};

/// With this many syncs per step or more, the advice is to read all values at once.
const MANY_SYNCS: u64 = 8;
/// Pinning does not help copies that are this small on average.
const SMALL_COPY_BYTES: u64 = 64 << 10;

/// The blocking calls of one finding.
struct Calls<'a> {
    rows: Vec<&'a BlockedRow>,
}

impl<'a> Calls<'a> {
    fn of(kind: FindingKind, inputs: &Inputs<'a>) -> Self {
        let rows = inputs.blocked.iter().filter(|row| row.finding == kind.label() && row.count > 0);
        Self { rows: rows.collect() }
    }

    fn sum(&self, field: impl Fn(&BlockedRow) -> i64) -> i64 {
        total(self.rows.iter().map(|row| field(row)))
    }

    fn count(&self, counts: impl Fn(&BlockedRow) -> bool) -> u64 {
        total(self.rows.iter().filter(|row| counts(row)).map(|row| row.count))
    }

    /// A row of the function and range that cause most idle time. Rows that differ only in their
    /// line are added up for this.
    fn worst(&self) -> Option<&'a BlockedRow> {
        let key = |it: &'a BlockedRow| (&it.call, &it.copy, &it.range, &it.operator);
        let mut alike: BTreeMap<_, (i64, i64)> = BTreeMap::new();
        for row in &self.rows {
            let (idle_ns, blocked_ns) = alike.entry(key(row)).or_default();
            idle_ns.tally(row.idle_ns);
            blocked_ns.tally(row.blocked_ns);
        }
        self.rows.iter().copied().max_by_key(|row| alike[&key(row)])
    }

    /// The text that all these findings share. The evidence begins with `subject`, which says how
    /// many calls there were.
    fn words(&self, it: &Assessment, subject: String, inputs: &Inputs) -> FindingText {
        let kind = it.kind;
        let place = locate::heaviest(kind, inputs);
        let Some(worst) = self.worst() else {
            let evidence =
                format!("The GPU spent {} on them alone.", time(inputs.summary.wasted[kind]));
            return FindingText { evidence, ..FindingText::default() }.at(&place, inputs);
        };
        let mut text =
            format!("{subject} blocked the host for {}", time(self.sum(|row| row.blocked_ns)));
        let wasted_ns = inputs.summary.wasted[kind];
        let idle_ns = self.sum(|row| row.idle_ns).min(wasted_ns);
        if idle_ns > wasted_ns / 10 {
            text += &format!("; the GPU then idled for {}", time(idle_ns));
        }
        if kind == FindingKind::BlockingSyncs && idle_ns < wasted_ns / 2 {
            text += &format!(
                ". Each empties the queue, so the GPU also waits for the launches after it: {} in all",
                time(wasted_ns)
            );
        }
        text += &format!(". Above all {}", ellipsize(&worst.call, NAME_WIDTH));
        for (word, name) in [("from", &worst.operator), ("in", &worst.range)] {
            text.extend(name.as_ref().map(|name| format!(" {word} {}", quoted(name))));
        }
        let (call, range) = (Some(worst.call.clone()), worst.range.clone());
        let mut words = FindingText { evidence: text + ".", call, range, ..FindingText::default() }
            .at(&place, inputs);
        if it.needs_other_waits_removed {
            words.evidence += &other_waits_sentence(&words, inputs);
        }
        words
    }
}

/// A sentence that names the other blocking calls, to which the wait would move if only this line
/// were fixed.
fn other_waits_sentence(words: &FindingText, inputs: &Inputs) -> String {
    let own = words.line.map(|line| inputs.tree.location(line));
    let waits = inputs.blocked.iter().filter(|row| row.finding != FindingKind::Allocations.label());
    let others = waits
        .filter(|row| own.as_ref().is_none_or(|at| (&row.file, row.line) != (&at.file, at.line)));
    let lines = others.filter_map(|row| {
        Some((inputs.report.paths.with_line(row.file.as_ref()?, row.line), row.count as i64))
    });
    let lines =
        Vec::from_iter(Weights::from_iter(lines).ranked().into_iter().take(3).map(|it| it.0));
    let place = if lines.is_empty() { String::new() } else { format!(", at {}", lines.join(", ")) };
    format!(" The gain needs other syncs or blocking copies to go too{place}.")
}

pub(super) fn syncs(it: &Assessment, inputs: &Inputs) -> FindingText {
    let calls = Calls::of(it.kind, inputs);
    let mut words = calls.words(it, counted(calls.count(|_| true), "call", "calls"), inputs);
    let location = words.line.map(|line| inputs.tree.location(line));
    let is_here = |row: &BlockedRow| {
        location.as_ref().is_none_or(|at| (&row.file, row.line) == (&at.file, at.line))
    };
    // A blocking copy and the sync after it are one wait.
    let copies = calls.count(|row| is_here(row) && row.copy.is_some());
    let waits = copies.max(calls.count(|row| is_here(row) && row.copy.is_none()));
    let steps = it.steps.map(|steps| steps * inputs.gpus.len() as u64);
    let each_step = steps.map_or(0, |steps| (waits as f64 / steps as f64).round() as u64);
    words.headline = match each_step {
        0 | 1 => "Blocking syncs: the GPU runs dry after the host has waited for it".into(),
        _ => {
            format!("Blocking syncs: {} a step keep the host from running ahead", count(each_step))
        }
    };

    let source = words.line.and_then(|line| inputs.tree.source(line));
    let source_contains = |words: &[&str]| {
        source.as_ref().is_some_and(|it| words.iter().any(|word| it.contains(word)))
    };
    let uploads = calls
        .count(|row| is_here(row) && row.copy.as_ref().is_some_and(|it| it.starts_with("HtoD")));
    let is_explicit = words.call.as_ref().is_some_and(|call| {
        ["CtxSynchronize", "DeviceSynchronize"].iter().any(|name| call.contains(name))
    });
    let reads = source_contains(&[
        ".item(", ".cpu(", ".tolist(", ".numpy(", ".get(", "asnumpy", "float(", "int(",
    ]);
    let advice = if is_explicit || source_contains(&["synchronize(", "block_until_ready"]) {
        "Remove the wait, or wait less often. To time the GPU, record events and read them later."
    } else if uploads > waits / 2 {
        "Each small copy to the GPU waits for all its work. Make the tensor once, or on the GPU, or \
         copy it with non_blocking=True."
    } else if source.is_some() && !reads {
        "Something here needs a value on the host, as `if tensor`, a boolean mask, nonzero(), \
         where() with one argument and unique() do. Keep it on the GPU, in tensors of a fixed size."
    } else if each_step >= MANY_SYNCS {
        "Keep the values on the GPU, and read them all at once (torch.stack, then one .tolist())."
    } else {
        "Read results later or less often (.item(), .cpu()), or wait on an event."
    };
    FindingText { next_step: format!("{advice} --view blocked lists the calls."), ..words }
}

pub(super) fn pageable_copies(it: &Assessment, inputs: &Inputs) -> FindingText {
    let calls = Calls::of(it.kind, inputs);
    let copies = calls.count(|row| row.copy.is_some());
    let subject = format!(
        "{} took the GPU {} and",
        counted(copies, "copy", "copies"),
        time(calls.sum(|row| row.gpu_ns.unwrap_or(0)))
    );
    let mut words = calls.words(it, subject, inputs);
    let mean_bytes = total(calls.rows.iter().filter_map(|row| row.total_bytes)) / copies.max(1);
    let is_read =
        calls.worst().and_then(|row| row.copy.as_ref()).is_some_and(|it| it.starts_with("DtoH"));
    let advice = if is_read && mean_bytes < SMALL_COPY_BYTES {
        words.evidence +=
            &format!(" They move {} each, so the time is spent waiting.", bytes(mean_bytes as f64));
        "Read results later or less often, or into pinned memory without blocking (non_blocking=True)."
    } else {
        "Copy through pinned memory without blocking (pin_memory, non_blocking=True), or keep the \
         data on the GPU."
    };
    let headline = "Pageable copies: they block the host and hold up the GPU".into();
    FindingText {
        headline,
        next_step: format!("{advice} --view blocked lists the calls."),
        ..words
    }
}

pub(super) fn allocations(it: &Assessment, inputs: &Inputs) -> FindingText {
    let calls = Calls::of(it.kind, inputs);
    let mut words = calls.words(it, counted(calls.count(|_| true), "call", "calls"), inputs);
    let pins = words.call.as_ref().is_some_and(|call| call.contains("Host"));
    let advice = if let Some(line_share) = locate::emptied_cache(inputs) {
        words.evidence += &match words.line == Some(line_share.line) {
            true => " That empties the cache, which has to be filled again.".into(),
            false => format!(
                " The cache is emptied at {}, and has to be filled again.",
                describe_line(&line_share, inputs)
            ),
        };
        words.line = Some(line_share.line);
        "Do not empty the cache in the loop: remove empty_cache() or its like."
    } else if pins {
        "Pin a buffer once, and reuse it."
    } else {
        "Keep and reuse buffers, or take them from a pool (your framework's, or cudaMallocAsync)."
    };
    let headline = "Allocations: the GPU idles while memory is allocated and freed".into();
    FindingText {
        headline,
        next_step: format!("{advice} --view blocked lists the calls."),
        ..words
    }
}
