//! Scripts the double of NVML. `c/nvml.c` says what a script may hold.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs, process};

use crate::Gpu;

/// The answer of a query that the GPU does not support.
pub const NOT_SUPPORTED: &str = "!3";
/// The answer of a GPU that has fallen off the bus.
pub const GPU_IS_LOST: &str = "!15";

/// A folder of scripts, one for each GPU that NVML knows.
#[derive(Debug)]
pub struct Nvml {
    folder: PathBuf,
    _turn: Option<Gpu>,
}

impl Nvml {
    /// Scripts for another process, which must get [`environment`](Self::environment).
    pub fn at(folder: &Path) -> Self {
        fs::create_dir_all(folder).expect("the folder can be made");
        Self { folder: folder.into(), _turn: None }
    }

    /// Scripts for this process. It blocks while another test holds the GPU, as [`Gpu::take`] does.
    pub fn take() -> Self {
        static INSTALLED: Once = Once::new();
        let turn = Some(Gpu::take());
        let mut nvml = Self::at(&env::temp_dir().join(format!("nvml-double-{}", process::id())));
        INSTALLED.call_once(|| {
            for (name, value) in nvml.environment() {
                // SAFETY: the other tests are blocked in `take`, and NVML is not loaded yet.
                unsafe { env::set_var(name, value) };
            }
        });
        nvml._turn = turn;
        nvml
    }

    /// The variables that make a process load the double, with these scripts.
    pub fn environment(&self) -> [(&'static str, PathBuf); 2] {
        let library = crate::directory().join("libnvidia-ml.so.1");
        [("CUSCOPE_NVML", library), ("DOUBLE_NVML", self.folder.clone())]
    }

    /// Adds the GPU with this UUID, or replaces its script.
    pub fn set(&self, uuid: &str, script: &str) {
        let draft = self.folder.join("draft");
        fs::write(&draft, script).expect("the script can be written");
        fs::rename(draft, self.folder.join(uuid)).expect("the script can be renamed");
    }

    /// Makes the GPU with this UUID report these Xid errors together.
    pub fn report_xids(&self, uuid: &str, xids: &[u32]) {
        let numbers = Vec::from_iter(xids.iter().map(u32::to_string));
        self.set(&format!("{uuid}.xids"), &numbers.join(" "));
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}
