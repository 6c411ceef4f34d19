//! `cuscope doctor`.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cupti_counters::Sampler;
use cupti_sys::{Driver, Search};
use cuscope::recording;

/// Check that this machine can record, and show how to fix each problem
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program that you will trace. A Python environment may have its own CUPTI, which is then
    /// the one to check
    #[arg(default_value = "python3")]
    program: OsString,
}

/// Prints the result of each check, and remembers whether a required one has failed.
struct Checks<W> {
    out: W,
    can_trace: bool,
}

impl<W: Write> Checks<W> {
    /// Reports something that tracing needs.
    fn required(&mut self, subject: &str, finding: Result<String, impl Display>) -> io::Result<()> {
        self.can_trace &= finding.is_ok();
        self.line(subject, finding, "FAIL")
    }

    /// Reports something that tracing can do without.
    fn optional(&mut self, subject: &str, finding: Result<String, impl Display>) -> io::Result<()> {
        self.line(subject, finding, "warn")
    }

    fn line(
        &mut self,
        subject: &str,
        finding: Result<String, impl Display>,
        bad: &str,
    ) -> io::Result<()> {
        let (verdict, text) =
            finding.map_or_else(|why| (bad, why.to_string()), |text| ("ok", text));
        let text = text.replace('\n', &format!("\n{:16}", ""));
        writeln!(self.out, "{verdict:6}{subject:10}{text}")
    }
}

/// Queries NVML on another thread, because NVML can block for ever on a GPU that has failed.
fn check_health() -> Result<String, String> {
    let (answer, answers) = mpsc::channel();
    thread::spawn(move || answer.send(cupti_health::check()));
    match answers.recv_timeout(Duration::from_secs(10)) {
        Ok(Ok(version)) => Ok(format!("NVML of driver {version}")),
        Ok(Err(why)) => Err(why.to_string()),
        Err(_) => Err("NVML has not answered in 10 s; see what `nvidia-smi` says".into()),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut checks = Checks { out: io::stdout().lock(), can_trace: true };
    let driver = Driver::load();
    let describe = |it: &&Driver| format!("CUDA {}, {}", it.version(), it.path().display());
    checks.required("driver", driver.as_ref().map(describe))?;

    let (search, driver) = (Search::for_program(&args.program), driver.ok());
    let cupti = search.find(driver).and_then(|(path, place)| {
        // Some versions crash if they are asked anything without a driver.
        let version = driver.map(|_| search.load(driver)).transpose()?;
        let version = version.map_or(String::new(), |cupti| format!("{}, ", cupti.version()));
        Ok(format!("{version}{} ({place})", path.display()))
    });
    checks.required("CUPTI", cupti)?;
    checks
        .required("tracer", recording::injected_library().map(|path| path.display().to_string()))?;
    if checks.can_trace {
        // Start a sampler: nothing else shows both whether we have permission and whether another
        // profiler holds the counters.
        let sampler =
            Sampler::builder().start().map_err(|error| format!("{:#}", anyhow::Error::new(error)));
        checks.optional("counters", sampler.map(|_| "this user can read them".into()))?;
    }
    checks.optional("health", check_health())?;
    if let Some(tool) = std::env::var_os("CUDA_INJECTION64_PATH") {
        let advice = format!("CUDA_INJECTION64_PATH is {tool:?}; `record` leaves that tool out");
        checks.optional("variables", Err(advice))?;
    }
    Ok(if checks.can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
