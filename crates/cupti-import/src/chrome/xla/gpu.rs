//! Reads XLA's GPU events, whose details are in one string such as
//! `regs:32 grid:8,1,1 block:128,1,1`.

use cupti_records::*;

use crate::builder::TraceBuilder;
use crate::chrome::event::{Event, EventContext, id};
use crate::chrome::gpu::memory_kind;

/// The record of GPU work for `event`, if it has one. `line` is the name of its track.
pub fn work(
    event: &Event<'_>,
    at: EventContext,
    ordinal: u32,
    line: Option<&str>,
    builder: &mut TraceBuilder,
) -> Result<Option<Record>, String> {
    // Such as `Stream #14(Compute,MemcpyH2D)`. The other tracks group the same work by operator.
    let stream = line.map(|line| line.strip_prefix("Stream #"));
    let has_details = event.args.members().iter().any(|(key, _)| key.raw().ends_with(b"_details"));
    if stream == Some(None) && !has_details {
        builder.redundant.add(b"groupings of GPU work", 1);
        return Ok(None);
    }
    let (args, mut work) = (&event.args, Work::new(at.process, at.span));
    let stream = stream
        .flatten()
        .and_then(|it| it.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok());
    (work.device, work.stream) = (ordinal, stream.unwrap_or_else(|| id(event.tid) as u32));
    work.origin.correlation = args.or_zero("correlation_id")?;
    work.context =
        args.parsed("context_id", |it| it.trim_start_matches('$').parse().ok()).unwrap_or(0);
    let node = args.get("cuda_graph_id")?.zip(args.get("cuda_graph_node_id")?);
    work.graph =
        node.filter(|(graph, _)| *graph != 0).map(|(graph, node)| GraphNode { graph, node });

    let details = |key| args.find(key).map(|it| Details(String::from_utf8_lossy(it.raw()).into()));
    let name = event.name.name(&mut builder.names);
    Ok(Some(if let Some(details) = details("kernel_details") {
        let mut kernel = Kernel::new(work, name);
        (kernel.grid, kernel.block) = (details.sides("grid"), details.sides("block"));
        kernel.registers = details.number("regs");
        kernel.static_shared_bytes = details.number("static_shared");
        kernel.dynamic_shared_bytes =
            details.number::<u32>("dynamic_shared").max(details.number("group_mem"));
        kernel.into()
    } else if let Some(details) = details("memcpy_details") {
        let direction = name
            .strip_prefix("Memcpy")
            .and_then(|it| it.get(..3).filter(|it| it.contains('2')).or(it.get(..4)));
        let direction = direction.and_then(|it| Direction::from_label(&it.replace('2', "to")));
        let mut copy =
            Memcpy::new(work, direction.unwrap_or(Direction::Unknown), details.number("size"));
        (copy.source, copy.destination) = (details.memory("kind_src"), details.memory("kind_dst"));
        copy.into()
    } else if let Some(details) = details("memset_details") {
        let mut set = Memset::new(work, details.number("num_bytes"));
        set.memory = details.memory("kind");
        set.into()
    } else {
        builder.unmodelled.add(b"other events of a GPU", 1);
        builder.has_unread_gpu_events = true;
        return Ok(None);
    }))
}

struct Details(String);

impl Details {
    fn text(&self, key: &str) -> &str {
        let mut words = self.0.split(' ');
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default()
    }

    fn number<T: std::str::FromStr + Default>(&self, key: &str) -> T {
        self.text(key).parse().unwrap_or_default()
    }

    fn sides(&self, key: &str) -> [u32; 3] {
        let mut sides = self.text(key).split(',').map(|side| side.parse().unwrap_or(0));
        [(); 3].map(|()| sides.next().unwrap_or(0))
    }

    fn memory(&self, key: &str) -> MemoryKind {
        memory_kind(self.text(key))
    }
}
