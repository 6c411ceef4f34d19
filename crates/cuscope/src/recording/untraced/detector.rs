//! Detects from outside a process whether it uses CUDA without the tracer.
//!
//! NVIDIA's Linux driver starts one thread of a known name in `cuInit`, and another with the first
//! context. Every user can see those, and a forked child does not inherit them. A mapped `libcuda`
//! proves less, since `import torch` alone maps it. It counts only with drivers that start no such
//! threads, as on WSL.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use cupti_inject::Untraced;

use super::descendants::Status;
use crate::recording::os;

/// The tracer's threads. The library of the first release has only the first.
const TRACER_THREADS: [&str; 2] = ["cuscope-control", "cuscope-files"];

/// How far CUDA has got in a process, by its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    NoThread,
    /// The driver may still be about to load the tracer.
    Started,
    HasContext,
}

impl Stage {
    fn shown_by(thread_name: &str) -> Self {
        let is_number = |rest: &str| rest.len() == 11 && u64::from_str_radix(rest, 16).is_ok();
        match thread_name.strip_prefix("cuda") {
            Some("-EvtHandlr") => Self::HasContext,
            Some(rest) if is_number(rest) => Self::Started,
            _ => Self::NoThread,
        }
    }
}

/// Inspects one process again and again, and remembers what earlier inspections found.
#[derive(Debug, Default)]
pub(super) struct UntracedDetector {
    /// The `/proc` folder of one of its tracer's threads, if it ever had one. An `exec` ends that thread.
    tracer: Option<PathBuf>,
    /// Its thread count and mapped bytes at the last two inspections. Starting CUDA always changes them.
    sizes: [(u32, u64); 2],
    /// Whether an earlier inspection found it untraced, but could not be sure.
    needs_confirming: bool,
    is_reported: bool,
}

impl UntracedDetector {
    /// Says why the process is not traced, the first time that it is found to use CUDA.
    pub fn untraced(&mut self, status: &Status, library: &Path) -> Option<Untraced> {
        let size = (status.threads, status.mapped_bytes);
        // A thread gets its name after it has started, so a change is looked at twice.
        let is_unchanged = self.sizes == [size; 2];
        self.sizes = [self.sizes[1], size];
        if self.is_reported
            || (is_unchanged && !self.needs_confirming)
            || self.tracer.as_deref().is_some_and(Path::exists)
        {
            return None;
        }
        let (process, mut stage) =
            (PathBuf::from(format!("/proc/{}", status.pid)), Stage::NoThread);
        for thread in fs::read_dir(process.join("task")).ok()?.flatten() {
            let name = text(&thread.path().join("comm")).unwrap_or_default();
            if TRACER_THREADS.contains(&name.trim_end()) {
                (self.tracer, self.needs_confirming) = (Some(thread.path()), false);
                return None;
            }
            stage = stage.max(Stage::shown_by(name.trim_end()));
        }
        // nvidia-smi starts CUDA only to ask for the version.
        if status.name == "nvidia-smi" {
            return None;
        }
        let reason = self.why_untraced(&process, stage, library)?;
        // A process that is ending loses its memory and our threads before the driver's.
        Status::of(status.pid).filter(|now| now.mapped_bytes > 0)?;
        self.is_reported = true;
        Some(Untraced::new(status.pid.into(), &status.name, reason))
    }

    fn why_untraced(
        &mut self,
        process: &Path,
        stage: Stage,
        library: &Path,
    ) -> Option<&'static str> {
        let obstacle = obstacle(process, library);
        if obstacle.is_none() && stage < Stage::HasContext {
            return None;
        }
        let maps = text(&process.join("maps"));
        let lines = maps.as_deref().unwrap_or_default().lines();
        let mut mapped = lines.filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        let is_tracer = |file: &Path| {
            file.to_string_lossy().contains("cupti_inject")
                || file.file_name() == library.file_name()
        };
        // As a traced process ends, our threads may go just before the driver's and the memory.
        let may_be_ending =
            mapped.clone().any(is_tracer) || (maps.is_none() && self.tracer.is_some());
        let reason = match stage {
            Stage::HasContext => obstacle.or(Some("the tracer did not start in it")),
            Stage::Started => obstacle,
            // An `exec` may have come between the two looks at its environment.
            Stage::NoThread => {
                self::obstacle(process, library).filter(|_| mapped.any(is_other_driver))
            }
        };
        let is_confirmed = mem::replace(&mut self.needs_confirming, reason.is_some());
        reason.filter(|_| is_confirmed || !may_be_ending)
    }
}

/// What would keep the process from loading the tracer, as far as that can be seen.
fn obstacle(process: &Path, library: &Path) -> Option<&'static str> {
    let wanted = format!("CUDA_INJECTION64_PATH={}", library.display());
    let lacks_variables = |all: String| {
        let has = |test: &dyn Fn(&str) -> bool| all.split_terminator('\0').any(test);
        // A program that sets its title, as vLLM's workers do, overwrites the copy that we can see.
        let is_overwritten = has(&|entry| !entry.contains('='));
        let has_ours =
            has(&|entry| entry == wanted) && has(&|it| it.starts_with("CUSCOPE_OUTPUT="));
        !is_overwritten && !has_ours
    };
    if text(&process.join("environ")).is_some_and(lacks_variables) {
        return Some("its environment lacks or overrides cuscope's variables");
    }
    let status = text(&process.join("status"))?;
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    let user: u32 = ids.split_whitespace().nth(1)?.parse().ok()?;
    (![0, os::user()].contains(&user) && !others_can_read(library))
        .then_some("it runs as another user, who cannot read the tracer")
}

fn others_can_read(file: &Path) -> bool {
    let allows = |path: &Path| {
        fs::metadata(path).is_ok_and(|it| it.mode() & if it.is_dir() { 0o1 } else { 0o4 } != 0)
    };
    file.ancestors().all(allows)
}

/// NVIDIA's Linux driver takes tens of megabytes. WSL's `libcuda` only loads another library.
fn is_other_driver(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcuda.so"))
        && file.metadata().is_ok_and(|about| about.len() < 4 << 20)
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
