//! Describes the running process: its host, its place in a distributed job, its command line.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cupti_records::{Name, Process, ProcessId, TraceContext, now_ns};

/// Each launcher's variables for the rank and the job's size. Launchers nest (`srun torchrun …`), so
/// the inner ones come first.
const LAUNCHERS: &[(&str, &str)] = &[
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// This process, under a fresh id.
///
/// The rank comes from the variables of torchrun, Horovod, MPI or Slurm, and the trace context from
/// `TRACEPARENT`. Nothing else of the environment is recorded.
pub fn this_process() -> Process {
    let pid = std::process::id().into();
    let mut process = Process::new(ProcessId::random(), crate::os::host_name(), pid, now_ns());
    (process.rank, process.world_size) = rank_and_size(|name| env::var(name).ok());
    process.trace = env::var("TRACEPARENT").ok().and_then(|text| TraceContext::parse(&text));
    process.tracer = Some(concat!("cuscope ", env!("CARGO_PKG_VERSION")).into());

    process.created_ns = age_ns().map(|age_ns| process.start_ns - age_ns);

    let words: Vec<_> = env::args_os().collect();
    let program = words.first().and_then(|word| Path::new(word).file_name());
    process.name = program.map(|name| Name::from_bytes(name.as_bytes()));
    let words: Vec<_> =
        words.iter().map(|word| quote(&Name::from_bytes(word.as_bytes()))).collect();
    process.command = program.map(|_| words.join(" ").into());
    process
}

/// How long ago the system created this process.
fn age_ns() -> Option<i64> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    // Some sandboxes give 0.
    let ticks = after_name.split_whitespace().nth(19)?.parse::<i64>().ok().filter(|it| *it > 0)?;
    let mut since_boot = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live struct.
    let ticks_per_second = unsafe {
        libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut since_boot);
        libc::sysconf(libc::_SC_CLK_TCK)
    };
    let created_ns = ticks.checked_mul(1_000_000_000i64.checked_div(ticks_per_second)?)?;
    Some(since_boot.tv_sec * 1_000_000_000 + since_boot.tv_nsec - created_ns).filter(|it| *it >= 0)
}

fn rank_and_size(variable: impl Fn(&str) -> Option<String>) -> (Option<u32>, Option<u32>) {
    let number = |name| variable(name)?.trim().parse().ok();
    let found = LAUNCHERS.iter().find_map(|(rank, size)| Some((Some(number(rank)?), number(size))));
    found.unwrap_or_default()
}

/// Quotes a word as a shell would need it.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_with(variables: &[(&str, &str)]) -> (Option<u32>, Option<u32>) {
        rank_and_size(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn the_inner_launcher_gives_the_rank() {
        let slurm = [("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")];
        assert_eq!(rank_with(&slurm), (Some(1), Some(2)));
        assert_eq!(rank_with(&[slurm[0], slurm[1], ("RANK", "11")]), (Some(11), None));
        assert_eq!(rank_with(&[slurm[0], ("RANK", "-1")]), (Some(1), None));
        assert_eq!(rank_with(&[]), (None, None));
    }

    #[test]
    fn a_command_line_can_be_pasted_into_a_shell() {
        assert_eq!(["--lr=0.1", "", "it's $x"].map(quote), ["--lr=0.1", "''", r"'it'\''s $x'"]);
    }
}
