//! [`Launch`] is one launch as the search for steps sees it, and [`Content`] summarizes many
//! launches.

use bitflags::bitflags;

use crate::call_tree::Node;

bitflags! {
    /// What a launch's name, stack and surroundings say about its part in a step.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Roles: u32 {
        const OPTIMIZER = 1;
        const LOSS = 1 << 1;
        /// It picks a token or a class, as `argmax` does.
        const SAMPLER = 1 << 2;
        const EMBEDDING = 1 << 3;
        const NORM = 1 << 4;
        const ATTENTION = 1 << 5;
        const NAMED_PREFILL = 1 << 6;
        const NAMED_BACKWARD = 1 << 7;
        /// A product of matrices whose stack is a forward pass's.
        const IN_FORWARD = 1 << 8;
        const IN_BACKWARD = 1 << 9;
        /// Its stack holds the call of a model.
        const IN_MODEL = 1 << 10;
        const IN_CHECKPOINT = 1 << 11;
        /// A product launched by the same thread as the process's first product.
        const FIRST_THREAD = 1 << 12;
        const OTHER_THREAD = 1 << 13;
        const UPLOAD = 1 << 14;
        const DOWNLOAD = 1 << 15;
        /// The first launch after the host has waited for the GPU.
        const AFTER_SYNC = 1 << 16;
        /// The launch of a graph whose id is known.
        const GRAPH = 1 << 17;
        /// No process has run a kernel of that name before.
        const FIRST_USE = 1 << 18;
        /// `--step-at` matches its name.
        const STEP_AT_KERNEL = 1 << 19;
        /// `--step-at` matches a frame of its stack.
        const STEP_AT_STACK = 1 << 20;
        /// The first launch after a range has begun that `--step-at` matches.
        const STEP_AT_RANGE = 1 << 21;
        const CONVOLUTION = 1 << 22;
        /// Its order relative to the previous launch is arbitrary: they are on different streams,
        /// and the launch call is not in the trace.
        const UNORDERED = 1 << 23;
        /// It fills a tensor with its first values.
        const INITIALIZER = 1 << 24;
        /// The frame that `--step-at` matches is called by a model, as a layer is.
        const STEP_AT_LAYER = 1 << 25;

        /// PyTorch runs the backward pass on a thread of its own.
        const BOTH_THREADS = Self::FIRST_THREAD.bits() | Self::OTHER_THREAD.bits();
        const BACKWARD = Self::NAMED_BACKWARD.bits() | Self::IN_BACKWARD.bits();
        /// What a model does before its first layer or after its last.
        const AROUND_LAYERS = Self::EMBEDDING.bits() | Self::LOSS.bits() | Self::SAMPLER.bits();
    }
}

/// The running totals of a process's GPU work at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub end_ns: i64,
    pub busy_ns: i64,
    pub kernels: u64,
}

/// A kernel, a copy, or a graph with all its nodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Launch {
    /// Equal for launches that do the same job from the same stack, whatever their shapes.
    /// The lowest [`FAMILY_BITS`] do not depend on the stack.
    pub symbol: u32,
    /// Equal for launches of the very same kernel or graph.
    pub name: u32,
    /// The sum of the names of its products, which changes with their shapes.
    pub product_names: u32,
    pub node: Node,
    /// The stack that called the outermost frame which `--step-at` matches.
    pub caller: Node,
    pub roles: Roles,
    pub kernels: u16,
    /// Its matmuls, convolutions and attention kernels.
    pub products: u8,
    /// Its attention and softmax kernels.
    pub attentions: u8,
    /// The time of its kernels.
    pub kernel_ns: f32,
    pub launch_ns: i64,
    pub start_ns: i64,
    pub before: Progress,
}

pub(super) const FAMILY_BITS: u32 = u128::BITS.ilog2();

impl Launch {
    /// How long the process's GPUs were idle before it.
    pub fn gap_ns(&self) -> i64 {
        self.start_ns.saturating_sub(self.before.end_ns).max(0)
    }

    /// Merges another node of the same graph launch into this launch.
    #[inline]
    pub fn absorb(&mut self, node: &Self) {
        if !self.roles.contains(Roles::GRAPH) {
            // Branches of a graph run in any order, and a sum does not depend on it.
            self.name = self.name.wrapping_add(node.name);
        }
        self.product_names = self.product_names.wrapping_add(node.product_names);
        self.roles |= node.roles;
        self.kernels = self.kernels.saturating_add(node.kernels);
        self.products = self.products.saturating_add(node.products);
        self.attentions = self.attentions.saturating_add(node.attentions);
        self.kernel_ns += node.kernel_ns;
    }
}

/// What a step, or any other run of launches, is made of.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Content {
    pub roles: Roles,
    pub launches: u32,
    pub kernels: u32,
    pub products: u32,
    pub product_names: u32,
    /// A bit for each family of launches.
    pub families: [u64; 2],
}

impl Content {
    pub fn of(launches: &[Launch]) -> Self {
        let mut content = Self::default();
        launches.iter().for_each(|launch| content.add(launch));
        content
    }

    #[inline]
    pub fn add(&mut self, launch: &Launch) {
        self.roles |= launch.roles;
        self.launches = self.launches.saturating_add(1);
        self.kernels = self.kernels.saturating_add(launch.kernels.into());
        self.products = self.products.saturating_add(launch.products.into());
        self.product_names = self.product_names.wrapping_add(launch.product_names);
        self.families[(launch.symbol >> 6 & 1) as usize] |= 1 << (launch.symbol & 63);
    }

    pub fn merge(&mut self, more: &Self) {
        self.roles |= more.roles;
        self.launches = self.launches.saturating_add(more.launches);
        self.kernels = self.kernels.saturating_add(more.kernels);
        self.products = self.products.saturating_add(more.products);
        self.product_names = self.product_names.wrapping_add(more.product_names);
        self.families = [0, 1].map(|half| self.families[half] | more.families[half]);
    }

    pub fn has(&self, any_of: Roles) -> bool {
        self.roles.intersects(any_of)
    }

    pub fn family_set(&self) -> u128 {
        u128::from(self.families[1]) << 64 | u128::from(self.families[0])
    }

    /// Whether it has any sign of a backward pass or an update.
    pub fn trains(&self) -> bool {
        self.has(Roles::BACKWARD | Roles::OPTIMIZER) || self.roles.contains(Roles::BOTH_THREADS)
    }
}
