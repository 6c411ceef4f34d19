//! Tells from outside a process whether it uses CUDA without the tracer.
//!
//! NVIDIA's Linux driver starts a thread of a known name with the first context. Every user can see
//! that, and a forked child does not inherit it. To have loaded the driver proves less, since
//! `import torch` does so, and counts only for other drivers, such as that of WSL.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cupti_inject::Untraced;

use super::descendants::Status;
use crate::recording::os;

const CONTEXT_THREAD: &str = "cuda-EvtHandlr";
const TRACER_THREAD: &str = "cuscope-control";

/// What is known of one process from earlier looks.
#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// Its tracer's thread, which lasts until an `exec`.
    tracer: Option<PathBuf>,
    /// Its threads and mapped bytes at the last two looks. CUDA cannot start without changing them.
    sizes: [(u32, u64); 2],
    is_named: bool,
}

impl Evidence {
    /// Says why the process is not traced, the first time that it is found to use CUDA.
    pub fn untraced(&mut self, status: &Status, library: &Path) -> Option<Untraced> {
        let size = (status.threads, status.mapped_bytes);
        // A thread gets its name after it has started, so a change is looked at twice.
        let is_unchanged = self.sizes == [size; 2];
        self.sizes = [self.sizes[1], size];
        if self.is_named || is_unchanged || self.tracer.as_deref().is_some_and(Path::exists) {
            return None;
        }
        let process = PathBuf::from(format!("/proc/{}", status.pid));
        let mut has_context = false;
        for thread in fs::read_dir(process.join("task")).ok()?.flatten() {
            match text(&thread.path().join("comm")).unwrap_or_default().trim_end() {
                CONTEXT_THREAD => has_context = true,
                TRACER_THREAD => {
                    self.tracer = Some(thread.path());
                    return None;
                }
                _ => {}
            }
        }
        let reason = why_untraced(&process, has_context, library)?;
        self.is_named = true;
        Some(Untraced::new(status.pid.into(), &status.name, reason))
    }
}

fn why_untraced(process: &Path, has_context: bool, library: &Path) -> Option<&'static str> {
    let obstacle = obstacle(process, library);
    if obstacle.is_none() && !has_context {
        return None;
    }
    let maps = text(&process.join("maps")).unwrap_or_default();
    let mut mapped = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    let is_tracer = |name: &str| name.contains("cupti_inject") || library.ends_with(name);
    let has_tracer = mapped.clone().any(is_tracer);
    match obstacle {
        // The tracer has said itself why it did not start.
        None if has_tracer => None,
        None => Some("the driver did not load the tracer"),
        Some(_) if has_context => obstacle,
        // An `exec` may have come between the two looks at its environment.
        Some(_) => {
            self::obstacle(process, library).filter(|_| !has_tracer && mapped.any(is_other_driver))
        }
    }
}

/// What would keep the process from loading the tracer, as far as that can be seen.
fn obstacle(process: &Path, library: &Path) -> Option<&'static str> {
    let wanted = format!("CUDA_INJECTION64_PATH={}", library.display());
    let lacks_variable = |all: String| all.split('\0').all(|entry| entry != wanted);
    if text(&process.join("environ")).is_some_and(lacks_variable) {
        return Some("its environment lacks cuscope's variables");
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

/// NVIDIA's Linux driver is named for its release, as in `libcuda.so.580.65.06`.
fn is_other_driver(file_name: &str) -> bool {
    file_name.strip_prefix("libcuda.so").is_some_and(|rest| ["", ".1", ".1.1"].contains(&rest))
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
