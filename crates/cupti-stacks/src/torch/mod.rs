//! Finds the user's line behind a kernel where the launching thread's stack does not show it: in
//! PyTorch's backward pass, and in code that Inductor generated.

pub(crate) mod autograd;
pub(crate) mod inductor;
