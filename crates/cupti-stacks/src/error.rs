//! Why a process gets no stacks.

/// Why stacks cannot be read. The program keeps running, and is traced without stacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program runs in this version or build of Python, whose structs are not known.
    #[error(
        "call stacks: {0} is not supported, only release builds of CPython 3.9 to 3.15, or free-threaded ones to 3.14"
    )]
    UnknownInterpreter(String),
    /// The interpreter's structs are not as they are in other builds of its version.
    #[error("call stacks: this build of Python {0} does not lay out its frames as others do")]
    UnknownLayout(String),
    /// The system forbids the call that reads other threads' frames safely.
    #[error("samples of the host's stacks: the system forbids process_vm_readv")]
    Forbidden,
    /// The text is not the name of a [`Stacks`](crate::Stacks) variant.
    #[error("{0:?} is not one of python, native and none")]
    UnknownKind(String),
}
