//! Moves a record in time.

use super::*;

impl Record {
    /// Adds `offset_ns` to all of the record's times, for example to correct a machine's clock.
    pub fn shift(&mut self, offset_ns: i64) {
        let moved = |time_ns: i64| time_ns.saturating_add(offset_ns).max(1);
        if let Some(launch) = self.origin_mut().and_then(|origin| origin.launch.as_mut()) {
            launch.time_ns = moved(launch.time_ns);
        }
        match self {
            Self::Kernel(Kernel { work: Work { span, .. }, .. })
            | Self::Memcpy(Memcpy { work: Work { span, .. }, .. })
            | Self::Memset(Memset { work: Work { span, .. }, .. })
            | Self::GraphRun(GraphRun { work: Work { span, .. }, .. })
            | Self::DeviceSpan(DeviceSpan { span, .. })
            | Self::UnifiedMemory(UnifiedMemory { span, .. })
            | Self::ApiCall(ApiCall { span, .. })
            | Self::Synchronization(Synchronization { span, .. })
            | Self::RangeOpened(Range { span, .. })
            | Self::Range(Range { span, .. })
            | Self::Overhead(Overhead { span, .. })
            | Self::HostSample(HostSample { span, .. })
            | Self::HealthSample(HealthSample { span, .. })
            | Self::CounterSample(CounterSample { span, .. }) => {
                *span = Span::between(moved(span.start_ns()), moved(span.end_ns()));
            }
            Self::ProcessEnd(ProcessEnd { time_ns, .. })
            | Self::Allocation(Allocation { time_ns, .. })
            | Self::RangeEnd(RangeEnd { time_ns, .. })
            | Self::CounterValue(CounterValue { time_ns, .. })
            | Self::StallSample(StallSample { time_ns, .. })
            | Self::Unfinished(Unfinished { time_ns, .. })
            | Self::Loss(Loss { time_ns, .. })
            | Self::CollectiveCall(CollectiveCall { time_ns, .. })
            | Self::GpuError(GpuError { time_ns, .. })
            | Self::Other(OtherActivity { time_ns, .. }) => *time_ns = moved(*time_ns),
            Self::Process(process) => {
                process.start_ns = moved(process.start_ns);
                process.created_ns = process.created_ns.map(moved);
            }
            Self::Thread(_)
            | Self::Device(_)
            | Self::Context(_)
            | Self::Stream(_)
            | Self::Metric(_)
            | Self::Communicator(_)
            | Self::Frame(_)
            | Self::Stack(_) => {}
        }
    }
}
