//! The named sets of metrics, and the short names and labels of their members.

/// A named set of metrics. Its name is accepted wherever a metric's name is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Preset {
    /// Its name, such as `memory`.
    pub name: &'static str,
    /// The question that it answers.
    pub description: &'static str,
    pub(crate) members: &'static [PresetMember],
}

/// A metric that a preset holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PresetMember {
    pub label: &'static str,
    pub short_name: Option<&'static str>,
    /// NVIDIA's names for it: chips differ, and the first that a chip has is taken.
    pub names: &'static [&'static str],
}

const fn known(label: &'static str, names: &'static [&'static str]) -> PresetMember {
    PresetMember { label, short_name: None, names }
}

const fn short(
    name: &'static str,
    label: &'static str,
    names: &'static [&'static str],
) -> PresetMember {
    PresetMember { label, short_name: Some(name), names }
}

const DURATION: PresetMember = known("Duration", &["gpu__time_duration.sum"]);
const DRAM_READ: PresetMember =
    known("DRAM read", &["dram__bytes_read.sum", "dram__bytes_op_read.sum"]);
const DRAM_WRITTEN: PresetMember =
    known("DRAM written", &["dram__bytes_write.sum", "dram__bytes_op_write.sum"]);
const SM_ACTIVE: PresetMember =
    known("SMs active", &["sm__cycles_active.avg.pct_of_peak_sustained_elapsed"]);

const DEFAULT: &[PresetMember] = &[
    short(
        "gpu_memory_peak_pct",
        "Memory throughput",
        &["gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"],
    ),
    short(
        "gpu_l2_peak_pct",
        "L2 throughput",
        &["lts__throughput.avg.pct_of_peak_sustained_elapsed"],
    ),
    short(
        "gpu_sm_peak_pct",
        "SM throughput",
        &["sm__throughput.avg.pct_of_peak_sustained_elapsed"],
    ),
    short(
        "gpu_tensor_active_pct",
        "Tensor pipe active",
        &["sm__inst_executed_pipe_tensor.avg.pct_of_peak_sustained_active"],
    ),
];

const MEMORY: &[PresetMember] = &[
    DURATION,
    DRAM_READ,
    DRAM_WRITTEN,
    known("DRAM throughput", &["gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"]),
    known("L2 traffic", &["lts__t_bytes.sum"]),
    known("L2 hit rate", &["lts__t_sector_hit_rate.pct"]),
    known("L1 hit rate", &["l1tex__t_sector_hit_rate.pct"]),
];

const OCCUPANCY: &[PresetMember] = &[
    known("Achieved occupancy", &["sm__warps_active.avg.pct_of_peak_sustained_active"]),
    SM_ACTIVE,
    known("Eligible warps a cycle", &["smsp__warps_eligible.avg.per_cycle_active"]),
    known("Issue slots busy", &["smsp__issue_active.avg.pct_of_peak_sustained_active"]),
    known(
        "Threads an instruction",
        &[
            "smsp__average_thread_inst_executed_per_inst_executed.ratio",
            "smsp__thread_inst_executed_per_inst_executed.ratio",
        ],
    ),
];

const ROOFLINE: &[PresetMember] = &[
    DURATION,
    known("DRAM traffic", &["dram__bytes.sum"]),
    known("FP16 add", &["smsp__sass_thread_inst_executed_op_hadd_pred_on.sum"]),
    known("FP16 multiply", &["smsp__sass_thread_inst_executed_op_hmul_pred_on.sum"]),
    known("FP16 FMA", &["smsp__sass_thread_inst_executed_op_hfma_pred_on.sum"]),
    known("FP32 add", &["smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"]),
    known("FP32 multiply", &["smsp__sass_thread_inst_executed_op_fmul_pred_on.sum"]),
    known("FP32 FMA", &["smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"]),
    known("FP64 add", &["smsp__sass_thread_inst_executed_op_dadd_pred_on.sum"]),
    known("FP64 multiply", &["smsp__sass_thread_inst_executed_op_dmul_pred_on.sum"]),
    known("FP64 FMA", &["smsp__sass_thread_inst_executed_op_dfma_pred_on.sum"]),
    known("Tensor instructions", &["sm__inst_executed_pipe_tensor.sum"]),
];

/// In order of priority. Sampling has a single pass, and a metric is left out if it does not fit
/// that pass together with those before it.
const SAMPLED: &[PresetMember] = &[
    DRAM_READ,
    DRAM_WRITTEN,
    SM_ACTIVE,
    known(
        "Tensor cores active",
        &[
            "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
            "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
        ],
    ),
    known("Instructions issued", &["sm__inst_executed_realtime.avg.pct_of_peak_sustained_elapsed"]),
    known("PCIe read", &["pcie__read_bytes.sum"]),
    known("PCIe written", &["pcie__write_bytes.sum"]),
];

impl Preset {
    /// Every preset.
    pub const ALL: &[Self] = &[
        Self::new("default", "How near is it to the card's limits?", DEFAULT),
        Self::new("memory", "How much does it move, and through which cache?", MEMORY),
        Self::new("occupancy", "Does it keep the SMs supplied with warps?", OCCUPANCY),
        Self::new("roofline", "How many operations does it do for each byte?", ROOFLINE),
        Self::SAMPLED,
    ];

    pub(crate) const SAMPLED: Self =
        Self::new("sampled", "What does sampling read from a live run?", SAMPLED);

    /// The short names of the presets' members, such as `gpu_sm_peak_pct`.
    pub fn short_names() -> impl Iterator<Item = &'static str> {
        Self::ALL.iter().flat_map(|preset| preset.members).filter_map(|known| known.short_name)
    }

    const fn new(
        name: &'static str,
        description: &'static str,
        members: &'static [PresetMember],
    ) -> Self {
        Self { name, description, members }
    }
}

impl PresetMember {
    /// The metric with this short name or NVIDIA name, if a preset holds it.
    pub fn find(name: &str) -> Option<&'static Self> {
        let mut all = Preset::ALL.iter().flat_map(|preset| preset.members);
        all.find(|known| known.short_name == Some(name) || known.names.contains(&name))
    }
}
