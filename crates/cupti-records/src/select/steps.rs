//! Recognizes the ranges that mark a program's steps by their names.

use std::mem;

use foldhash::HashMap;

use crate::{ProcessId, Range, RangeId, RangeKind, Span};

/// Finds which step of a program's loop a range marks.
///
/// - `ProfilerStep#3`, `step 3`, `iter_3` and `Iteration: 3` all mark step 3.
/// - Ranges without a number, which are just called `step` or `iteration` or are an [`EngineStep`],
///   are numbered from 0 in each process.
/// - A range without a number marks no step if it lies inside another step.
#[derive(Clone, Debug, Default)]
pub struct StepCounter {
    processes: HashMap<ProcessId, ProcessSteps>,
}

#[derive(Clone, Debug, Default)]
struct ProcessSteps {
    unnumbered: u64,
    /// The id and the span of the latest step's range. In a live stream the range has no end yet,
    /// so only the id shows which ranges are inside it.
    last: Option<(RangeId, Span)>,
}

impl StepCounter {
    const WORDS: [&str; 6] =
        ["ProfilerStep", "training_step", "train_step", "step", "iteration", "iter"];

    /// The step that `range` marks, if any. Give it each range once, in order of start.
    pub fn observe(&mut self, range: &Range) -> Option<u64> {
        if matches!(range.kind, RangeKind::Operator | RangeKind::Mark) {
            return None;
        }
        let number = match EngineStep::of(&range.name) {
            Some(step) => step.is_whole.then_some("")?,
            None => Self::WORDS.iter().find_map(|word| {
                let (head, rest) = range.name.split_at_checked(word.len())?;
                head.eq_ignore_ascii_case(word).then_some(rest)
            })?,
        };
        let number = match number {
            "" => None,
            text => Some(text.trim_start_matches([' ', '#', '_', '-', ':', '=']).parse().ok()?),
        };
        let steps = self.processes.entry(range.process).or_default();
        let is_inside = steps.last.is_some_and(|(id, span)| {
            let is_shorter = range.span.duration_ns() < span.duration_ns();
            is_shorter && range.span.end_ns() <= span.end_ns()
                || range.parent.is_some_and(|parent| parent.id == id)
        });
        if !is_inside {
            steps.last = Some((range.id, range.span));
        }
        let next = steps.unnumbered + 1;
        number.or_else(|| (!is_inside).then(|| mem::replace(&mut steps.unnumbered, next)))
    }
}

/// The phase that the requests in an inference engine's step are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// The requests are processing their prompts.
    Prefill,
    /// The requests are generating their next tokens.
    Decode,
    /// Some requests are in prefill and some in decode.
    Mixed,
    /// The step has no requests.
    Idle,
}

impl Phase {
    /// Its name in reports.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Mixed => "mixed",
            Self::Idle => "idle",
        }
    }

    fn of(prefills: u64, decodes: u64) -> Self {
        match (prefills, decodes) {
            (0, 0) => Self::Idle,
            (_, 0) => Self::Prefill,
            (0, _) => Self::Decode,
            _ => Self::Mixed,
        }
    }
}

/// The range that vLLM or SGLang opens around a step, or around a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStep {
    /// The phase of the step's requests, if the range's name shows it.
    pub phase: Option<Phase>,
    /// False for a pass of a draft model, which only prepares a step.
    pub is_whole: bool,
}

impl EngineStep {
    /// Parses a range's name, or returns `None` if it is not one of vLLM's or SGLang's step ranges.
    ///
    /// ```
    /// use cupti_records::select::{EngineStep, Phase};
    ///
    /// let phase = |name| EngineStep::of(name)?.phase;
    /// assert_eq!(phase("execute_context_0(0)_generation_64(64)"), Some(Phase::Decode));
    /// assert_eq!(phase("step[EXTEND bs=1 toks=512]"), Some(Phase::Prefill));
    /// ```
    #[inline]
    pub fn of(name: &str) -> Option<Self> {
        let whole = |phase| Some(Self { phase, is_whole: true });
        if let Some(counts) = name.strip_prefix("execute_") {
            let after = |word| count_after(counts, word);
            let (prefills, decodes) = after("context_")
                .zip(after("_generation_"))
                .or(after("new_").zip(after("_cached_")))?;
            whole(Some(Phase::of(prefills, decodes)))
        } else if let Some(details) = name.strip_prefix("step[") {
            Self::of_mode(details.split([' ', ']']).next()?)
        } else if name == "scheduler.run_batch" {
            whole(None)
        } else {
            None
        }
    }

    /// SGLang has written its modes in capitals and in lower case.
    fn of_mode(mode: &str) -> Option<Self> {
        let is = |names: &[&str]| names.iter().any(|name| mode.eq_ignore_ascii_case(name));
        let phase = match mode {
            _ if is(&["decode", "verify", "target_verify"]) => Some(Phase::Decode),
            _ if is(&["extend", "prefill", "split_prefill"]) => Some(Phase::Prefill),
            _ if is(&["mixed"]) => Some(Phase::Mixed),
            _ if is(&["idle"]) => Some(Phase::Idle),
            _ => None,
        };
        let is_draft = mode.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("draft"));
        let is_mode = mode.starts_with(|first: char| first.is_ascii_uppercase());
        (phase.is_some() || is_draft || is_mode).then_some(Self { phase, is_whole: !is_draft })
    }
}

fn count_after(text: &str, word: &str) -> Option<u64> {
    text.split_once(word)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
