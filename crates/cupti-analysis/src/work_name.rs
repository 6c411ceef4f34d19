//! What a piece of GPU work is called, in a form that is cheap to keep.

use cupti_records::{Direction, Name};

use crate::views::kernels::Kernels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WorkName {
    /// The index of a kernel's name.
    Kernel(u32),
    Copy(Direction),
    Set,
    Graph,
}

impl WorkName {
    #[inline]
    pub fn kernel(self) -> Option<usize> {
        match self {
            Self::Kernel(index) => Some(index as usize),
            _ => None,
        }
    }

    pub fn text(self, kernels: &Kernels) -> Name {
        match self {
            Self::Kernel(index) => kernels.name(index as usize).clone(),
            Self::Copy(direction) => format!("memcpy {direction}").into(),
            Self::Set => "memset".into(),
            Self::Graph => "(whole graphs)".into(),
        }
    }
}
