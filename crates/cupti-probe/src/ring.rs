//! The checks of `cupti-probe ring`.

use anyhow::{Result, bail};

use crate::check::Checks;
use crate::gpu::Gpu;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: &Args, _gpu: &Gpu, _checks: &mut Checks) -> Result<()> {
    bail!("these checks are not built yet")
}
