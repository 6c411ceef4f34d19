//! Classifies a kernel by its name: what it does, and with which types and hardware units.

mod math;
mod name;
mod rules;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use self::math::{Element, Math};
use self::name::KernelName;
use self::rules::{FRAMEWORKS, GENERATORS, Mark, RULES};
use crate::Cell;

/// The kind of work that a kernel does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KernelClass {
    /// Products of matrices and vectors, with their helpers.
    Matmul,
    /// Attention that is computed in one kernel, with its helpers.
    Attention,
    /// Convolutions, with their helpers.
    Convolution,
    /// Layer, RMS, batch and group norms, and softmax.
    Norm,
    /// Arithmetic on each element, fills and random numbers.
    Elementwise,
    /// Sums, extremes, pooling, losses, scans and sorts.
    Reduction,
    /// Kernels that move data: casts, transposes, concatenation, gathers and scatters.
    Copy,
    /// Updates of parameters, and other operations on lists of tensors.
    Optimizer,
    /// Collectives, sends and receives.
    Communication,
    /// Kernels whose names match no rule.
    #[default]
    Other,
}

impl KernelClass {
    /// The class of the kernel with this name.
    ///
    /// ```
    /// use cupti_analysis::KernelClass;
    ///
    /// assert_eq!(KernelClass::of("ampere_sgemm_128x64_nn"), KernelClass::Matmul);
    /// assert_eq!(KernelClass::of("triton_poi_fused_addmm_relu_0"), KernelClass::Elementwise);
    /// ```
    pub fn of(name: &str) -> Self {
        KernelTraits::of(name).class
    }

    /// The class's name in reports.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Matmul => "matmul",
            Self::Attention => "attention",
            Self::Convolution => "convolution",
            Self::Norm => "norm",
            Self::Elementwise => "elementwise",
            Self::Reduction => "reduction",
            Self::Copy => "copy",
            Self::Optimizer => "optimizer",
            Self::Communication => "communication",
            Self::Other => "other",
        }
    }

    /// Whether the class's kernels mainly multiply matrices.
    pub(crate) const fn multiplies_matrices(self) -> bool {
        matches!(self, Self::Matmul | Self::Attention | Self::Convolution)
    }

    /// Whether the class's kernels do so little with each element that memory bandwidth limits
    /// their speed.
    pub(crate) const fn is_memory_bound(self) -> bool {
        matches!(self, Self::Norm | Self::Elementwise | Self::Reduction | Self::Copy)
    }
}

impl fmt::Display for KernelClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

impl crate::table::Typed for KernelClass {}

impl From<KernelClass> for Cell {
    fn from(class: KernelClass) -> Self {
        class.label().into()
    }
}

/// Everything that can be read from a kernel's name. Parsing takes microseconds, so callers do it
/// once per name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KernelTraits {
    pub class: KernelClass,
    /// A softmax or log-softmax, forward or backward. Its class is `Norm`.
    pub is_softmax: bool,
    /// A compiler wrote it, or it does the work of several operators.
    pub is_generated: bool,
    /// A framework's memory-bound kernel for one operator, which a compiler could fuse.
    pub is_framework_op: bool,
    /// It uses many registers and much shared memory on purpose, so low occupancy is not a problem.
    pub is_tiled: bool,
    /// A matrix-vector product, a depthwise convolution, a step of a solver, or a helper of a
    /// matmul or convolution. Allowing tensor cores would not speed it up.
    pub is_vector: bool,
    /// It works on sparse matrices, whose shapes do not show how much work there is.
    pub is_sparse: bool,
    /// The arithmetic of a matmul or convolution.
    pub math: Option<Math>,
    /// The alignment that a matmul or convolution requires of its rows, in elements. Kernels that
    /// do not use tensor cores have 1, whatever the shapes are.
    pub alignment: Option<u8>,
    /// The compute capability that a matmul or convolution was written for, as in 80 for 8.0.
    pub architecture: Option<u32>,
    /// The type of the elements that it reads.
    pub element: Option<Element>,
}

impl KernelTraits {
    pub fn of(name: &str) -> Self {
        let name = KernelName::parse(name);
        let rule = RULES.iter().find(|rule| rule.matches(&name));
        let (class, mark) = rule.map_or_else(Default::default, |rule| (rule.class, rule.mark));
        let is_generated = name.function.has(GENERATORS);
        let is_fusable = class.is_memory_bound() && mark != Mark::Unfusable && !is_generated;
        let mut traits = Self {
            class,
            is_softmax: mark == Mark::Softmax,
            is_generated,
            is_framework_op: is_fusable && name.function.has(FRAMEWORKS),
            is_tiled: class.multiplies_matrices() || name.function.has(rules::TUNED_LIBRARIES),
            is_vector: mark == Mark::Vector,
            is_sparse: name.function.has(rules::SPARSE),
            element: Element::of(&name),
            ..Self::default()
        };
        if matches!(class, KernelClass::Matmul | KernelClass::Convolution) {
            traits.math = Math::of(&name, traits.element, traits.is_vector);
            traits.alignment = math::alignment(&name, traits.element);
            traits.architecture = math::architecture(&name);
        }
        traits
    }
}
