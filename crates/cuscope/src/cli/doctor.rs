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

/// Check that this machine can record, and say how to mend what cannot
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program to be traced, since a Python has a CUPTI of its own
    #[arg(default_value = "python3")]
    program: OsString,
}

/// The findings so far.
struct Checkup<W> {
    out: W,
    can_trace: bool,
}

impl<W: Write> Checkup<W> {
    /// Reports something that tracing needs.
    fn need(&mut self, subject: &str, finding: Result<String, impl Display>) -> io::Result<()> {
        self.can_trace &= finding.is_ok();
        self.line(subject, finding, "FAIL")
    }

    /// Reports something that tracing can do without.
    fn want(&mut self, subject: &str, finding: Result<String, impl Display>) -> io::Result<()> {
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

/// Asks on another thread, since NVML can block for good on a GPU that has failed.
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
    let mut checkup = Checkup { out: io::stdout().lock(), can_trace: true };
    let driver = Driver::load();
    let describe = |it: &&Driver| format!("CUDA {}, {}", it.version(), it.path().display());
    checkup.need("driver", driver.as_ref().map(describe))?;

    let (search, driver) = (Search::for_program(&args.program), driver.ok());
    let cupti = search.find(driver).and_then(|(path, place)| {
        // Some versions crash if they are asked anything without a driver.
        let version = driver.map(|_| search.load(driver)).transpose()?;
        let version = version.map_or(String::new(), |cupti| format!("{}, ", cupti.version()));
        Ok(format!("{version}{} ({place})", path.display()))
    });
    checkup.need("CUPTI", cupti)?;
    checkup.need("tracer", recording::injected_library().map(|path| path.display().to_string()))?;
    if checkup.can_trace {
        // Only a try shows both the permission and whether another profiler holds the counters.
        let sampler =
            Sampler::builder().start().map_err(|error| format!("{:#}", anyhow::Error::new(error)));
        checkup.want("counters", sampler.map(|_| "this user can read them".into()))?;
    }
    checkup.want("health", check_health())?;
    if let Some(tool) = std::env::var_os("CUDA_INJECTION64_PATH") {
        let advice = format!("CUDA_INJECTION64_PATH is {tool:?}; `record` leaves that tool out");
        checkup.want("variables", Err(advice))?;
    }
    Ok(if checkup.can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
