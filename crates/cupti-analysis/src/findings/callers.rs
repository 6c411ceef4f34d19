//! Recognizes from a call stack what the program was doing, and which function is responsible.

use cupti_records::{Frame, Name, Owner};

use crate::call_tree::{CallTree, Node};

/// A function's file and name.
pub(super) type Function = (Option<Name>, Option<Name>);

/// Path fragments of the frameworks' own operators and layers. A user neither edits nor compiles
/// these files.
const OPERATOR_FILES: &[&str] = &[
    "/torch/nn/",
    "/torch/_tensor.py",
    "/torch/_ops.py",
    "/torch/functional.py",
    "/torch/autograd/",
    "/torch/overrides.py",
    "/torch/utils/_",
    "/cupy/",
];

const LOADER: &str = "/torch/utils/data/dataloader.py";

/// Whether a frame's file contains `path`. In torch.profiler's traces, paths begin at the package's
/// name, with no slash before it.
fn is_in(frame: &Frame, path: &str) -> bool {
    frame.file.as_ref().is_some_and(|file| file.contains(path) || file.starts_with(&path[1..]))
}

/// The frames of a stack from the innermost outwards, leaving out the frameworks' operators.
fn frames(node: Node, tree: &CallTree) -> impl Iterator<Item = &Frame> {
    let frames = tree.frames(node).map(|(_, frame)| frame);
    frames.filter(|it| it.file.is_some() && !OPERATOR_FILES.iter().any(|path| is_in(it, path)))
}

fn function_of(frame: &Frame) -> Function {
    (frame.file.clone(), Some(frame.function.clone()))
}

/// The function of the innermost of those [`frames`].
pub(super) fn function(node: Node, tree: &CallTree) -> Function {
    frames(node, tree).next().map_or((None, None), function_of)
}

/// The caller of the function that [`function()`] returns, if both are in the user's code.
pub(super) fn outer_function(node: Node, tree: &CallTree) -> Option<Function> {
    frames(node, tree).take_while(|it| it.owner == Owner::User).nth(1).map(function_of)
}

pub(super) fn is_linear_layer(node: Node, tree: &CallTree) -> bool {
    tree.frames(node).take(2).any(|(_, frame)| is_in(frame, "/torch/nn/modules/linear.py"))
}

pub(super) fn is_optimizer(node: Node, tree: &CallTree) -> bool {
    tree.frames(node).any(|(_, frame)| is_in(frame, "/torch/optim/"))
}

/// The stack down to the frame that calls into a `DataLoader`. That frame has the line that asks
/// for a batch.
pub(super) fn data_loader_caller(node: Node, tree: &CallTree) -> Option<Node> {
    tree.calls(node).find(|(_, frame)| is_in(frame, LOADER)).map(|(caller, _)| caller)
}

/// Host work for which there is specific advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    /// A `DataLoader` makes a batch in the training process.
    LoadingWithoutWorkers,
    WaitingForWorkers,
    /// A `DataLoader` starts its workers, as it does for each epoch.
    StartingWorkers,
    /// The program calls `gc.collect()`.
    CollectingOnRequest,
    CollectingAutomatically,
    Saving,
    Compiling,
    Sleeping,
}

impl Activity {
    /// The activity that PyTorch marks with a range of this name.
    pub fn of_range(name: &str) -> Option<Self> {
        let loader = name.strip_prefix("enumerate(DataLoader)#")?;
        Some(match loader.starts_with("_SingleProcess") {
            true => Self::LoadingWithoutWorkers,
            false => Self::WaitingForWorkers,
        })
    }

    pub fn of(node: Node, tree: &CallTree) -> Option<Self> {
        let frames = || tree.frames(node).map(|(_, frame)| frame);
        let has = |path, functions: &[&str]| {
            frames().any(|it| {
                is_in(it, path) && functions.iter().any(|name| it.function.ends_with(name))
            })
        };
        // A built-in function has no frame, so it is known by the text of the line that calls it.
        let calling = frames().find(|it| it.function != Frame::GARBAGE_COLLECTION);
        let calls =
            |text| calling.and_then(|it| it.source.as_ref()).is_some_and(|it| it.contains(text));
        Some(if calls("gc.collect(") {
            Self::CollectingOnRequest
        } else if frames().take(1).any(|it| it.function == Frame::GARBAGE_COLLECTION) {
            Self::CollectingAutomatically
        } else if has(LOADER, &["_get_iterator", "_shutdown_workers"]) {
            Self::StartingWorkers
        } else if has(LOADER, &["_get_data"]) {
            Self::WaitingForWorkers
        } else if has("/torch/utils/data/_utils/fetch.py", &["fetch"])
            || has(LOADER, &["_SingleProcessDataLoaderIter._next_data"])
        {
            Self::LoadingWithoutWorkers
        } else if has("/torch/serialization.py", &["save"])
            || has("/safetensors/", &["save_file", "save_model"])
            || has("/torch/distributed/checkpoint/", &["save"])
        {
            Self::Saving
        } else if has("/torch/_dynamo/convert_frame.py", &["_compile"])
            || has("/triton/compiler/", &["compile"])
            || has("/jax/_src/compiler.py", &["compile_or_get_cached"])
        {
            Self::Compiling
        } else if calls("sleep(") {
            Self::Sleeping
        } else {
            return None;
        })
    }
}
