//! Builds the OTLP resource that a span or a metric belongs to: a process, and one of its GPUs.

use cupti_records::{Attributes, Catalog, Device, Process, ProcessId, Record, TraceContext};
use opentelemetry_proto::tonic::resource::v1::Resource;

use crate::attributes::List;

const INSTANCE: &str = "service.instance.id";

/// Identifies a resource. With no process it is the exporter itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub process: Option<ProcessId>,
    pub device: Option<u32>,
}

impl Owner {
    pub fn new(process: ProcessId, device: Option<u32>) -> Self {
        Self { process: Some(process), device }
    }
}

pub struct Resources {
    catalog: Catalog,
    /// A random id for the exporter's own resource, because each rank may have its own exporter.
    exporter: ProcessId,
    /// The user's attributes, which win over ours.
    given: Attributes,
    /// The parent of a process that recorded none.
    parent: Option<TraceContext>,
}

impl Resources {
    pub fn new(given: Attributes, parent: Option<TraceContext>) -> Self {
        Self { catalog: Catalog::new(), exporter: ProcessId::random(), given, parent }
    }

    pub fn observe(&mut self, record: &Record) {
        self.catalog.observe(record);
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The span of a distributed trace that all of `process` runs under.
    pub fn parent(&self, process: ProcessId) -> Option<TraceContext> {
        self.catalog.process(process).and_then(|it| it.trace).or(self.parent)
    }

    pub fn describe(&self, owner: Owner) -> Resource {
        let mut own = Attributes::new();
        own.insert("service.name", "unknown_service");
        match owner.process {
            None => own.insert("service.name", "cuscope"),
            Some(id) => {
                self.catalog.process(id).into_iter().for_each(|it| add_process(&mut own, it));
                if let Some(ordinal) = owner.device {
                    own.insert("gpu.device.index", ordinal);
                    let device = self.catalog.device(id, ordinal);
                    device.into_iter().for_each(|it| add_device(&mut own, it));
                }
            }
        }
        let mut attributes = self.given.over(&own);
        attributes.insert(INSTANCE, self.instance(owner));
        let mut list = List::default();
        let dropped_attributes_count = list.extend(&attributes);
        Resource { attributes: list.decoded(), dropped_attributes_count, ..Resource::default() }
    }

    /// The `service.instance.id`. Prometheus distinguishes a service's series by this alone, so
    /// each process and GPU needs its own. An id from the user is the same for all of them, so it
    /// becomes a prefix.
    fn instance(&self, owner: Owner) -> String {
        let given = self.given.get(INSTANCE).map(|id| format!("{id}-")).unwrap_or_default();
        let device = owner.device.map(|ordinal| format!("-{ordinal}")).unwrap_or_default();
        format!("{given}{}{device}", owner.process.unwrap_or(self.exporter))
    }
}

/// The command line is left out: it may hold secrets, and a collector is often a third party's.
fn add_process(attributes: &mut Attributes, process: &Process) {
    attributes.insert("process.pid", process.pid);
    if !process.host.is_empty() {
        attributes.insert("host.name", process.host.clone());
    }
    if let Some(name) = &process.name {
        attributes.insert("service.name", name.clone());
        attributes.insert("process.executable.name", name.clone());
    }
    for (key, value) in [("job.rank", process.rank), ("job.world_size", process.world_size)] {
        value.into_iter().for_each(|value| attributes.insert(key, value));
    }
}

fn add_device(attributes: &mut Attributes, device: &Device) {
    attributes.insert("hw.type", "gpu");
    attributes.insert("hw.vendor", "NVIDIA");
    attributes.insert("hw.model", device.name.clone());
    if let Some(uuid) = device.uuid {
        attributes.insert("hw.id", uuid.to_string());
    }
    if let (major @ 1.., minor) = device.compute_capability {
        attributes.insert("gpu.compute_capability", format!("{major}.{minor}"));
    }
    if let version @ 1.. = device.driver_version {
        let version = format!("{}.{}", version / 1000, version % 1000 / 10);
        attributes.insert("gpu.cuda.driver_api_version", version);
    }
}
