//! Describes each GPU operation as a [`Launch`] for the search for steps. What a kernel name or a
//! call stack implies, such as a loss or an optimizer update, is worked out once and cached.

use cupti_records::{Direction, Frame, Name, Work};
use foldhash::HashMap;

use super::launch::{FAMILY_BITS, Launch, Roles};
use crate::KernelClass;
use crate::call_tree::{CallTree, Node};
use crate::name_test::NameTest;
use crate::views::kernels::Kernels;
use crate::work_name::WorkName;

/// Parts of kernels' names, in lower case.
const WORDS: &[(Roles, &[&str])] = &[
    (Roles::LOSS, &["loss", "cross_entropy", "crossentropy", "mse_kernel", "smooth_l1"]),
    (Roles::SAMPLER, &["argmax", "multinomial", "sampling", "sample_token"]),
    (Roles::EMBEDDING, &["embed", "indexselect", "gather_kernel"]),
    (Roles::INITIALIZER, &["distribution_", "fillfunctor", "curand", "cupy_random"]),
    (Roles::NAMED_PREFILL, &["prefill"]),
    (Roles::NAMED_BACKWARD, &["backward", "bwd", "bprop", "dgrad", "wgrad"]),
];
/// Names that contain one of the words above, but mean something else.
const FALSE_MATCHES: &[&str] = &["rotary_embed", "upsampling", "downsampling", "resampling"];
/// Kernels that a library adds for some shapes and not for others.
const HELPERS: &[&str] =
    &["splitkreduce", "splitk_reduce", "splitkv_combine", "nchwtonhwc", "nhwctonchw", "addpadding"];

/// The fixed families. Every other kernel name gets a family of its own, from `FIRST_NAMED` on.
const GRAPH: u32 = 0;
const UPLOAD: u32 = 1;
const DOWNLOAD: u32 = 2;
const OTHER_COPY: u32 = 3;
const MATMUL: u32 = 4;
const CONVOLUTION: u32 = 5;
const FIRST_NAMED: u32 = 6;

/// What a kernel's name implies.
#[derive(Clone, Copy, Debug, Default)]
struct NameInfo {
    /// Kernels that replace one another as shapes change, such as all matmuls, have the same
    /// family.
    family: u32,
    roles: Roles,
    is_product: bool,
    is_attention: bool,
    is_helper: bool,
}

/// The caches of what names and stacks imply. All processes share one.
#[derive(Debug, Default)]
pub(crate) struct LaunchClassifier {
    pub step_at: Option<NameTest>,
    kernels: Vec<NameInfo>,
    attention_families: HashMap<String, u32>,
    frames: Vec<Option<Roles>>,
    /// By stack: its roles, and its [`Launch::caller`].
    nodes: Vec<Option<(Roles, Node)>>,
    /// Whether `step_at` matches, by the name of a range.
    ranges: HashMap<Name, bool>,
}

/// The stacks of a piece of work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nodes {
    /// The stack of the launch call. For a graph's node, that is where the graph was replayed.
    pub launch: Node,
    /// For a graph's node, the stack at which it was captured. Otherwise the same as `launch`.
    pub own: Node,
}

impl LaunchClassifier {
    const MAX_RANGE_NAMES: usize = 1 << 14;

    /// Describes `work` as a launch. Also returns whether it is a helper, such as a memset or a
    /// split-K reduction, which some iterations have and others lack.
    #[inline]
    pub fn launch(
        &mut self,
        work: &Work,
        name: WorkName,
        nodes: Nodes,
        (kernels, tree): (&Kernels, &CallTree),
    ) -> (Launch, bool) {
        let of = |family, roles| (NameInfo { family, roles, ..NameInfo::default() }, !family);
        let (info, name_id) = match name {
            WorkName::Kernel(index) => (self.kernel(index as usize, kernels), index),
            WorkName::Copy(Direction::HostToDevice) => of(UPLOAD, Roles::UPLOAD),
            WorkName::Copy(Direction::DeviceToHost) => of(DOWNLOAD, Roles::DOWNLOAD),
            WorkName::Copy(_) | WorkName::Set => of(OTHER_COPY, Roles::empty()),
            WorkName::Graph => of(GRAPH, Roles::empty()),
        };
        let (mut roles, mut caller) = (info.roles, Node::default());
        if nodes.own != Node::default() {
            let (at_launch, chosen_caller) = self.node(nodes.launch, tree);
            let captured =
                if nodes.own == nodes.launch { at_launch } else { self.node(nodes.own, tree).0 };
            (roles, caller) = (roles | at_launch | captured, chosen_caller);
            roles.set(Roles::IN_FORWARD, info.is_product && !roles.contains(Roles::IN_BACKWARD));
        }
        let computes = matches!(name, WorkName::Kernel(_) | WorkName::Graph);
        let start_ns = work.span.start_ns();
        let launch = Launch {
            symbol: symbol(info.family, nodes.launch),
            name: scatter(name_id),
            product_names: if info.is_product { scatter(name_id) } else { 0 },
            node: nodes.launch,
            caller,
            roles,
            kernels: computes.into(),
            products: info.is_product.into(),
            attentions: info.is_attention.into(),
            kernel_ns: if computes { work.span.duration_ns() as f32 } else { 0.0 },
            launch_ns: work.origin.launch.map_or(start_ns, |launch| launch.time_ns),
            start_ns,
            ..Launch::default()
        };
        (launch, info.is_helper || name == WorkName::Set)
    }

    /// Whether `--step-at` matches the name of a range.
    pub(super) fn step_at_matches_range(&mut self, name: &Name) -> bool {
        let Some(test) = &self.step_at else { return false };
        if let Some(verdict) = self.ranges.get(name) {
            return *verdict;
        }
        if self.ranges.len() == Self::MAX_RANGE_NAMES {
            self.ranges.clear();
        }
        *self.ranges.entry(name.clone()).or_insert(test.passes(name))
    }

    #[inline]
    fn kernel(&mut self, index: usize, kernels: &Kernels) -> NameInfo {
        self.kernels.get(index).copied().unwrap_or_else(|| self.classify_kernels(index, kernels))
    }

    #[cold]
    fn classify_kernels(&mut self, last: usize, kernels: &Kernels) -> NameInfo {
        for index in self.kernels.len()..=last {
            let (name, traits) = (kernels.name(index), kernels.traits(index));
            let text = FALSE_MATCHES.iter().fold(name.to_lowercase(), |it, no| it.replace(no, ""));
            let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
            let mut roles: Roles = WORDS.iter().filter(|it| has(it.1)).map(|it| it.0).collect();
            // A compiled model copies its inputs with the optimizers' kernel for lists of tensors.
            let updates = traits.class == KernelClass::Optimizer && !has(&["copy"]);
            roles.set(Roles::OPTIMIZER, updates);
            roles.set(Roles::NORM, traits.class == KernelClass::Norm);
            roles.set(Roles::ATTENTION, traits.class == KernelClass::Attention);
            roles.set(Roles::CONVOLUTION, traits.class == KernelClass::Convolution);
            let is_chosen = self.step_at.as_ref().is_some_and(|test| test.passes(name));
            roles.set(Roles::STEP_AT_KERNEL, is_chosen);
            let own_family = FIRST_NAMED + index as u32;
            let family = match traits.class {
                KernelClass::Matmul => MATMUL,
                KernelClass::Convolution => CONVOLUTION,
                KernelClass::Attention => {
                    let function = text.split('<').next().unwrap_or_default();
                    let letters = function.chars().filter(char::is_ascii_alphabetic).collect();
                    *self.attention_families.entry(letters).or_insert(own_family)
                }
                _ => own_family,
            };
            self.kernels.push(NameInfo {
                family,
                roles,
                is_product: traits.class.multiplies_matrices() && !has(HELPERS),
                is_attention: traits.class == KernelClass::Attention && !has(HELPERS)
                    || traits.is_softmax,
                is_helper: has(HELPERS) && !is_chosen,
            });
        }
        let info = self.kernels[last];
        NameInfo { roles: info.roles | Roles::FIRST_USE, ..info }
    }

    #[inline]
    fn node(&mut self, node: Node, tree: &CallTree) -> (Roles, Node) {
        let known = self.nodes.get(node.index()).copied().flatten();
        known.unwrap_or_else(|| self.classify_stack(node, tree))
    }

    #[cold]
    fn classify_stack(&mut self, node: Node, tree: &CallTree) -> (Roles, Node) {
        let (mut roles, mut chosen_caller) = (Roles::empty(), Node::default());
        for ((index, frame), (caller, _)) in tree.frames(node).zip(tree.calls(node)) {
            let own = *slot(&mut self.frames, index)
                .get_or_insert_with(|| frame_roles(frame, self.step_at.as_ref()));
            if own.contains(Roles::STEP_AT_STACK) {
                chosen_caller = caller;
                roles.remove(Roles::STEP_AT_LAYER);
            } else if own.contains(Roles::IN_MODEL) && roles.contains(Roles::STEP_AT_STACK) {
                roles |= Roles::STEP_AT_LAYER;
            }
            roles |= own;
        }
        // A backward kernel's stack begins with its forward operator's, where the host no longer is.
        if tree.is_backward(node) {
            roles = (roles - Roles::STEP_AT_STACK) | Roles::IN_BACKWARD;
        }
        *slot(&mut self.nodes, node.index()).insert((roles, chosen_caller))
    }
}

/// Marks `launch` as a graph launch. The trace may lack the graph's `id`.
#[inline]
pub(super) fn make_graph(launch: &mut Launch, id: Option<u32>) {
    launch.symbol = symbol(GRAPH, launch.node);
    if let Some(id) = id {
        launch.name = scatter(id ^ 1 << 30);
        launch.roles |= Roles::GRAPH;
    }
}

#[inline]
fn symbol(family: u32, node: Node) -> u32 {
    family ^ (node.index() as u32).wrapping_mul(0x9e37_79b1) << FAMILY_BITS
}

/// Hashes a small number, so that different sets of numbers have different sums.
#[inline]
fn scatter(number: u32) -> u32 {
    let product = number.wrapping_add(1).wrapping_mul(0x9e37_79b1);
    product ^ product >> 15
}

fn slot<T>(slots: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if slots.len() <= index {
        slots.resize_with(index + 1, || None);
    }
    &mut slots[index]
}

/// Whether `frame` runs a model or one of its modules.
pub(crate) fn is_forward(frame: &Frame) -> bool {
    frame.function.rsplit(['.', ':']).next() == Some("forward")
}

fn frame_roles(frame: &Frame, step_at: Option<&NameTest>) -> Roles {
    let file = frame.file.as_deref().unwrap_or_default();
    let is_optimizers =
        |class: &str| ["Optimizer", "Adam", "SGD"].iter().any(|it| class.contains(it));
    let updates = file.contains("torch/optim/")
        || frame.function.strip_suffix(".step").is_some_and(is_optimizers);
    let saves = file.ends_with("torch/serialization.py") && frame.function.ends_with("save")
        || ["save_checkpoint", "save_pretrained", "save_file"]
            .iter()
            .any(|it| frame.function.ends_with(it));
    let mut roles = Roles::empty();
    roles.set(Roles::OPTIMIZER, updates);
    roles.set(Roles::IN_CHECKPOINT, saves);
    roles.set(Roles::IN_MODEL, is_forward(frame));
    roles.set(Roles::STEP_AT_STACK, step_at.is_some_and(|test| is_chosen(frame, test)));
    roles
}

/// Whether `test` matches the frame's function or its `file:line`. The pattern `train.py:4` does
/// not match line 40.
fn is_chosen(frame: &Frame, test: &NameTest) -> bool {
    let at_line = frame.file.as_ref().zip(frame.line).is_some_and(|(file, line)| {
        let passes = |line: u32| test.passes(&format!("{file}:{line}"));
        passes(line) && (line < 10 || !passes(line / 10) || passes(0))
    });
    at_line || test.passes(&frame.function)
}
