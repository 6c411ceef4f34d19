//! What PyTorch knows of the line behind a kernel, where the launching thread's stack does not.

pub(crate) mod autograd;
pub(crate) mod inductor;
