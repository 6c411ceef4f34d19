//! The source location that is shown with a slice.

use cupti_records::{CallStacks, Name, Record, StackId};

use crate::args::Args;
use crate::canvas::{Category, Slice};

/// The source locations from a slice's call stacks. All fields are empty for a slice without a
/// stack.
#[derive(Default)]
pub(crate) struct Code<'a> {
    pub(crate) location: Option<Location<'a>>,
    /// The text of that line.
    source: Option<&'a Name>,
    is_backward: bool,
    /// Where the graph was launched, for a graph's node.
    replay: Option<Location<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Location<'a> {
    pub(crate) file: Option<&'a Name>,
    pub(crate) line: Option<u32>,
    pub(crate) function: &'a Name,
}

impl<'a> Code<'a> {
    #[inline]
    pub(crate) fn of(slice: &Slice<'_>, stacks: &'a CallStacks) -> Option<Self> {
        let (stack, replay) = match slice.record {
            _ if stacks.is_empty() => return None,
            Record::ApiCall(call) => (call.stack, None),
            Record::HostSample(sample) if slice.category == Category::SampledFunction => {
                return Self::innermost_function(sample.stack, stacks);
            }
            Record::HostSample(sample) => (Some(sample.stack), None),
            other => other.origin().map(|origin| (origin.stack, origin.replay_stack))?,
        };
        let user_frame = |stack: Option<StackId>| stacks.user_frame(stack?);
        let location = |stack| {
            let frame = user_frame(stack)?;
            Some(Location {
                file: frame.file.as_ref(),
                line: frame.line,
                function: &frame.function,
            })
        };
        // Calls omit the source text to save space: they are half of all slices, and the work that
        // they launch has the same text.
        let has_source = !matches!(slice.record, Record::ApiCall(_));
        Some(Self {
            location: location(stack),
            source: user_frame(stack).filter(|_| has_source).and_then(|it| it.source.as_ref()),
            is_backward: stack.and_then(|id| stacks.stack(id)).is_some_and(|it| it.backward),
            replay: location(replay),
        })
    }

    /// It has no line, because the samples that share a slice may be anywhere in the function.
    fn innermost_function(stack: StackId, stacks: &'a CallStacks) -> Option<Self> {
        let frame = stacks.frames(stack).next()?;
        let location =
            Location { file: frame.file.as_ref(), line: None, function: &frame.function };
        Some(Self { location: Some(location), ..Self::default() })
    }

    /// The `code.*` keys are OpenTelemetry's, and the others are those of our OTLP spans.
    pub(crate) fn describe(&self, args: &mut impl Args) {
        if let Some(location) = self.location {
            location.describe(["code.file.path", "code.line.number", "code.function.name"], args);
        }
        args.put_some("source line", self.source);
        args.put_some("gpu.backward", self.is_backward.then_some(true));
        if let Some(replay) = self.replay {
            let keys =
                ["gpu.replay.file.path", "gpu.replay.line.number", "gpu.replay.function.name"];
            replay.describe(keys, args);
        }
    }
}

impl Location<'_> {
    fn describe(self, [file, line, function]: [&'static str; 3], args: &mut impl Args) {
        args.put_some(file, self.file);
        args.put_some(line, self.line);
        args.put_some(function, Some(self.function).filter(|name| !name.is_empty()));
    }
}
