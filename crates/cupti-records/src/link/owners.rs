//! Decides whose code each frame is, and so which line of each stack is the user's.
//!
//! Normally the path of the frame's file decides: the standard library and installed packages are not
//! the user's code. Some programs have no file of their own, so there are two exceptions. Both look at
//! the process's first frame that belongs neither to the standard library nor to a launcher:
//!
//! - If it is in an installed package, as for `vllm serve`, that package is the user's.
//! - If it is the code of `python -c`, that is the user's.
//!
//! A frame whose source has already given it an owner, such as a package's command, keeps that.

use foldhash::{HashMap, HashSet};

use crate::{Frame, FrameId, Language, Owner, Stack, StackId};

/// The most stacks and frames of one process that are remembered. A stack whose parent is not
/// remembered has a user's frame only if its own frame is one.
const MAX_REMEMBERED: usize = 1 << 20;

/// Installed packages that start other people's code.
const LAUNCHERS: &[&str] = &[
    "IPython",
    "_pytest",
    "absl",
    "accelerate",
    "billiard",
    "celery",
    "click",
    "coverage",
    "cuscope",
    "debugpy",
    "deepspeed",
    "distributed",
    "fire",
    "hydra",
    "ipykernel",
    "ipykernel_launcher",
    "joblib",
    "loky",
    "mpi4py",
    "multiprocess",
    "pluggy",
    "pytest",
    "ray",
    "submitit",
    "torch",
    "tornado",
    "traitlets",
    "typer",
    "uvloop",
    "zmq",
];

/// What Python calls the file of `python -c`, and also of whatever `exec` is given.
const STRING: &str = "<string>";

/// One process's frames and stacks.
#[derive(Debug, Default)]
pub(super) struct Owners {
    program: Option<Program>,
    user_frames: HashSet<FrameId>,
    /// The user's frame of each stack that has one, and whether the stack is backward.
    stacks: HashMap<StackId, (Option<FrameId>, bool)>,
}

/// Where a process's own code is.
#[derive(Debug, PartialEq)]
enum Program {
    Files,
    Package(String),
    Command,
}

/// Whose code a file is, judging by its path alone.
#[derive(Debug, PartialEq)]
enum PathKind<'a> {
    Own,
    Standard,
    Package(&'a str),
    Generated,
}

impl Owners {
    pub(super) fn observe_frame(&mut self, frame: &mut Frame) {
        if frame.owner == Owner::Unknown {
            frame.owner = self.decide(frame);
        } else if frame.owner == Owner::User && self.program.is_none() {
            // A resumed stream: the owner is known, but `self.program` must be worked out again.
            self.decide(frame);
        }
        if frame.owner == Owner::User && self.user_frames.len() < MAX_REMEMBERED {
            self.user_frames.insert(frame.id);
        }
    }

    pub(super) fn observe_stack(&mut self, stack: &mut Stack) {
        let parent = stack.parent.and_then(|parent| self.stacks.get(&parent));
        let (user_frame, backward) = parent.copied().unwrap_or_default();
        let own = Some(stack.frame).filter(|frame| self.user_frames.contains(frame));
        stack.user_frame = stack.user_frame.or(own).or(user_frame);
        stack.backward |= backward;
        if self.stacks.len() < MAX_REMEMBERED {
            self.stacks.insert(stack.id, (stack.user_frame, stack.backward));
        }
    }

    fn decide(&mut self, frame: &Frame) -> Owner {
        let file = frame.file.as_deref().filter(|_| frame.language == Language::Python);
        let Some(file) = file else { return Owner::Library };
        let place = PathKind::of(file);
        if self.program.is_none() {
            self.program = match place {
                PathKind::Own => Some(Program::Files),
                PathKind::Package(name) if !LAUNCHERS.contains(&name) => {
                    Some(Program::Package(name.into()))
                }
                PathKind::Generated if file == STRING && frame.function == "<module>" => {
                    Some(Program::Command)
                }
                _ => None,
            };
        }
        match (place, &self.program) {
            (PathKind::Own, _) => Owner::User,
            (PathKind::Package(name), Some(Program::Package(own))) if name == own => Owner::User,
            (PathKind::Generated, Some(Program::Command)) if file == STRING => Owner::User,
            (PathKind::Generated, _) => Owner::Generated,
            _ => Owner::Library,
        }
    }
}

impl<'a> PathKind<'a> {
    fn of(file: &'a str) -> Self {
        if let Some(label) = file.strip_prefix('<') {
            let is_typed = |start: &&str| label.starts_with(start);
            return match () {
                _ if label.starts_with("frozen ") => Self::Standard,
                _ if ["stdin", "ipython-input-", "python-input-"].iter().any(is_typed) => Self::Own,
                _ => Self::Generated,
            };
        }
        let mut parts = file.rsplit('/');
        let name = parts.next().unwrap_or(file);
        if Frame::is_inductors(file) || name.starts_with("__autograph_generated_file") {
            return Self::Generated;
        }
        let mut inner = name.trim_end_matches(".py");
        while let Some(folder) = parts.next() {
            match folder {
                "site-packages" | "dist-packages" => return Self::Package(inner),
                // Code that `transformers` downloads with a model.
                "transformers_modules" => return Self::Package(folder),
                _ if is_python_folder(folder)
                    && matches!(parts.clone().next(), Some("lib" | "lib64")) =>
                {
                    return Self::Standard;
                }
                _ => inner = folder,
            }
        }
        Self::Own
    }
}

/// `python3.12`, `python3.14t` or `python312.zip`.
fn is_python_folder(folder: &str) -> bool {
    let version = folder.strip_prefix("python3").map(|it| it.trim_end_matches(".zip"));
    version
        .is_some_and(|it| it.chars().all(|letter| letter.is_ascii_digit() || ".t".contains(letter)))
}
