//! Why a ring cannot be made, a message sent, or a batch had.

/// A failure to make a ring or to send through it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of slots is not allowed.
    #[error("a ring's capacity must be a power of two from 1 to 16777216 slots, not {0}")]
    Capacity(usize),
    /// The size of a slot is not allowed.
    #[error("a slot's size must be a power of two from 16 to 32768 bytes, not {0}")]
    SlotBytes(usize),
    /// The slots together are larger than 4 GiB.
    #[error("a ring's slots may take 4 GiB, not {0} bytes; lower its capacity or its slot size")]
    RingBytes(u64),
    /// The operating system gave no memory.
    #[error("cannot allocate the ring")]
    Allocation(#[source] std::io::Error),
    /// A payload does not fit.
    #[error("a payload of {length} bytes is too long: the limit is {limit}")]
    TooLong {
        /// The payload's length.
        length: usize,
        /// The longest that would do.
        limit: usize,
    },
    /// A synthetic message would have no room for its serial number.
    #[error("a synthetic message takes at least 8 bytes, not {0}")]
    TooShort(usize),
    /// The message was dropped and counted, at once or after the time-out.
    #[error("the ring is full")]
    Full,
    /// The message was dropped and counted, as nobody would read it.
    #[error("the ring's consumer is gone")]
    Closed,
    /// No GPU has this ordinal.
    #[error("there is no GPU {device}: this process sees {count}")]
    NoSuchDevice {
        /// The ordinal asked for.
        device: usize,
        /// How many there are.
        count: usize,
    },
    /// The stream is not of the ring's context.
    #[error("the stream belongs to another context than the ring")]
    ForeignStream,
    /// The kernel that reads the GPU's clock did not run in time.
    #[error("cannot read the GPU's clock: make the recorder before kernels fill the GPU")]
    ClockUnread,
    /// The driver or NVRTC is missing or failed, or a kernel trapped.
    #[cfg(feature = "gpu")]
    #[error(transparent)]
    Cuda(#[from] cupti_nvrtc::Error),
}

impl Error {
    /// Whether this process has no GPU to use: there is no driver, only the toolkit's stub of one,
    /// or no visible device. On a machine that has a GPU, a wrong ordinal and a missing NVRTC do
    /// not count.
    pub fn is_no_gpu(&self) -> bool {
        match self {
            Self::NoSuchDevice { count, .. } => *count == 0,
            #[cfg(feature = "gpu")]
            Self::Cuda(error) => error.is_no_gpu(),
            _ => false,
        }
    }
}

#[cfg(feature = "gpu")]
impl From<cupti_nvrtc::cudarc::driver::DriverError> for Error {
    fn from(error: cupti_nvrtc::cudarc::driver::DriverError) -> Self {
        Self::Cuda(error.into())
    }
}

/// Why [`Consumer::wait`](crate::Consumer::wait) has no batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// Nothing came in time.
    #[error("no message came in time")]
    TimedOut,
    /// The producer is gone or has trapped, and all that it published has been read.
    #[error("the ring's producer has finished")]
    Finished,
}
