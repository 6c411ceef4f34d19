//! The environment variables of the injected library: what to trace, and where to write it.
//!
//! Every variable that this crate reads is named here. To add a setting, add a line to the table in
//! `settings!`, which gives both the reading and the printing (`--print-env`) of its variable.
//!
//! The crates below this one read a few more variables. Those describe the machine or the job, are
//! inherited unchanged, and so are not settings: `CUSCOPE_CUPTI`, `CUSCOPE_LIBCUDA` and the search
//! paths in `cupti-sys`, and the rank and `TRACEPARENT` in `cupti-safe`.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cupti_safe::{Activity, GraphNodes, Session, SessionBuilder, Stacks, UuidPrefix};
use cupti_spool::Spool;
use regex_lite::Regex;

/// The variable from which the CUDA driver takes the path of this library.
pub(crate) const CUDA_INJECTION: &str = Settings::LIBRARY_VARIABLES[0];
// The variables of the table below that other code needs by name.
pub(crate) const OUTPUT: &str = "CUSCOPE_OUTPUT";
pub(crate) const STALLS: &str = "CUSCOPE_STALLS";
const RUN: &str = "CUSCOPE_RUN";
const REPLAY_KERNEL: &str = "CUSCOPE_REPLAY_KERNEL";

/// The part of a program to trace. Outside it, tracing is paused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capture {
    /// From `cudaProfilerStart` to `cudaProfilerStop`.
    Profiler,
    /// While an NVTX range of this name is open.
    Range(String),
}

/// An environment variable has an invalid value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{variable} is {value:?}, and should be {expected}")]
pub struct SettingsError {
    variable: &'static str,
    value: OsString,
    expected: &'static str,
}

/// Declares [`Settings`] with both directions of its mapping to variables.
macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $variable:literal => $field:ident: $type:ty $(as $syntax:ty)? = $default:expr,
    )+) => {
        /// How a process is traced. Child processes inherit it with the environment.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$doc])* #[doc = concat!("\n\nVariable: `", $variable, "`.")] pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl Settings {
            /// The variables for these settings, with `None` for one that must be unset.
            ///
            /// The [counters' variables](Self::COUNTER_VARIABLES) are listed only if they have a value,
            /// so that applying this list does not undo [`Replay::apply`](crate::Replay::apply) or
            /// [`sample_stalls`](crate::sample_stalls).
            pub fn variables(&self) -> Vec<(&'static str, Option<OsString>)> {
                let default = Self::default();
                let mut all = vec![$({
                    let show = || <$type as Variable<$($syntax)?>>::show(&self.$field);
                    ($variable, (self.$field != default.$field).then(show))
                },)+];
                all.retain(|(name, value)| value.is_some() || !Self::COUNTER_VARIABLES.contains(name));
                all
            }

            /// Reads the settings from the variables that `lookup` gives, such as
            /// [`std::env::var_os`]. An empty variable counts as unset.
            pub fn from_variables(
                lookup: impl Fn(&'static str) -> Option<OsString>,
            ) -> Result<Self, SettingsError> {
                let mut settings = Self::default();
                $(if let Some(value) = lookup($variable).filter(|value| !value.is_empty()) {
                    let expected = <$type as Variable<$($syntax)?>>::EXPECTED;
                    settings.$field = <$type as Variable<$($syntax)?>>::parse(&value)
                        .ok_or(SettingsError { variable: $variable, value, expected })?;
                })+
                Ok(settings)
            }
        }
    };
}

settings! {
    /// The trace folder.
    "CUSCOPE_OUTPUT" => output: PathBuf = PathBuf::new(),
    /// Which of that folder's spools to write to: letters, digits, `-` and `_`.
    "CUSCOPE_RUN" => run: String as RunName = "unwrapped".into(),
    /// Activities to trace beyond the default ones.
    "CUSCOPE_ENABLE" => enable: Vec<Activity> = Vec::new(),
    /// Default activities not to trace.
    "CUSCOPE_DISABLE" => disable: Vec<Activity> = Vec::new(),
    /// The share of each graph's launches whose nodes are traced. By default it is all of them.
    "CUSCOPE_GRAPH_NODES" => graph_nodes: Option<GraphNodes> = None,
    /// The devices to trace, by their ordinals in each traced process. With none here and none in
    /// `device_uuids`, all are traced.
    "CUSCOPE_DEVICES" => devices: Vec<u32> = Vec::new(),
    /// More devices to trace, by UUID, which does not depend on `CUDA_VISIBLE_DEVICES`.
    "CUSCOPE_DEVICE_UUIDS" => device_uuids: Vec<UuidPrefix> = Vec::new(),
    /// Starts paused, until `cuscope ctl start`.
    "CUSCOPE_PAUSED" => paused: bool = false,
    /// Starts tracing after this long.
    "CUSCOPE_DELAY" => delay: Option<Duration> = None,
    /// Stops tracing this long after the delay has ended.
    "CUSCOPE_DURATION" => duration: Option<Duration> = None,
    /// When the delay begins, in nanoseconds since 1970. By default it begins when each process
    /// first uses CUDA or NVTX.
    "CUSCOPE_EPOCH_NS" => epoch_ns: Option<u64> = None,
    /// Traces only part of the program.
    "CUSCOPE_CAPTURE" => capture: Option<Capture> = None,
    /// Names the unfinished kernels once no GPU work has finished for this long.
    "CUSCOPE_HANG_TIMEOUT" => hang_timeout: Option<Duration> = None,
    /// Records the command line.
    "CUSCOPE_COMMAND_LINE" => command_line: bool = true,
    /// Which call stacks to record.
    "CUSCOPE_STACKS" => stacks: Stacks = Stacks::Python,
    /// Records the text of the source lines in call stacks. It has no effect without
    /// `command_line`.
    "CUSCOPE_SOURCE" => source: bool = true,
    /// Saves the last records on `_exit`, `exec` and fatal signals.
    "CUSCOPE_EXIT_HOOKS" => exit_hooks: bool = true,
    /// How often finished work goes to the spool, which bounds what `SIGKILL` can lose.
    "CUSCOPE_FLUSH_INTERVAL" => flush_interval: Duration = Duration::from_millis(250),
    /// The size of CUPTI's buffers. CUPTI delivers a buffer only when all the work in it has
    /// finished, so this bounds how many records one unfinished kernel can hold back.
    "CUSCOPE_BUFFER_BYTES" => buffer_bytes: u64 = 2 << 20,
    /// How many bytes a process may have waiting in the spool.
    "CUSCOPE_SPOOL_LIMIT" => spool_limit_bytes: u64 = 2 << 30,
    /// Samples the program counter, to show where kernels stall. Kernels then run one at a time.
    /// It has no effect if `replay_metrics` asks for kernel replay.
    "CUSCOPE_STALLS" => pc_sampling: bool as AnyNumber = false,
    /// The metrics to measure by kernel replay: presets, short names or NVIDIA's names. If the list
    /// is empty, no kernel is replayed.
    "CUSCOPE_REPLAY_METRICS" => replay_metrics: Vec<String> = Vec::new(),
    /// Replays only the kernels whose demangled names match this regular expression.
    "CUSCOPE_REPLAY_KERNEL" => replay_kernel: Option<String> = None,
    /// How many matching launches each process skips before it replays any.
    "CUSCOPE_REPLAY_SKIP" => replay_skip: u64 = 0,
    /// How many launches each process replays. By default there is no limit.
    "CUSCOPE_REPLAY_COUNT" => replay_count: Option<u64> = None,
}

impl Settings {
    /// The variables that must hold the path of this library: the CUDA driver's, and NVTX's.
    pub const LIBRARY_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

    /// The variables that ask for PC sampling or kernel replay. Unset those that
    /// [`variables`](Self::variables) does not list, if a job must not inherit them.
    pub const COUNTER_VARIABLES: &[&str] = &[
        STALLS,
        "CUSCOPE_REPLAY_METRICS",
        REPLAY_KERNEL,
        "CUSCOPE_REPLAY_SKIP",
        "CUSCOPE_REPLAY_COUNT",
    ];

    /// The default settings, with `output` as the trace folder.
    pub fn new(output: impl Into<PathBuf>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    /// The settings in this process's environment.
    pub(crate) fn from_environment() -> Result<Self, SettingsError> {
        Self::from_variables(env::var_os)
    }

    /// Compiles [`replay_kernel`](Self::replay_kernel).
    pub(crate) fn replay_kernel_regex(&self) -> Result<Option<Regex>, String> {
        let compile = |pattern: &String| {
            Regex::new(pattern).map_err(|error| format!("{REPLAY_KERNEL} is {pattern:?}: {error}"))
        };
        self.replay_kernel.as_ref().map(compile).transpose()
    }

    /// The folder that holds a trace's spools, one for each run.
    pub fn spools_of(trace: &Path) -> PathBuf {
        trace.join(".spool")
    }

    /// The spool that these settings write to.
    pub fn spool(&self) -> Spool {
        Spool::at(Self::spools_of(&self.output).join(&self.run))
    }

    /// A session that traces what these settings ask for.
    pub(crate) fn session(&self) -> SessionBuilder {
        let mut builder = Session::builder()
            .buffer_bytes(self.buffer_bytes as usize)
            .flush_interval(self.flush_interval)
            .stacks(self.stacks)
            .source_text(self.source && self.command_line);
        builder = self.enable.iter().fold(builder, |builder, it| builder.enable(*it));
        builder = self.disable.iter().fold(builder, |builder, it| builder.disable(*it));
        if let Some(share) = self.graph_nodes {
            builder = builder.graph_nodes(share);
        }
        if !self.devices.is_empty() {
            builder = builder.devices(self.devices.iter().copied());
        }
        if !self.device_uuids.is_empty() {
            builder = builder.device_uuids(self.device_uuids.iter().cloned());
        }
        builder
    }
}

/// The run's name as the environment has it, for reporting that another variable is invalid.
pub(crate) fn unchecked_run_name() -> Option<String> {
    env::var(RUN).ok()
}

/// The path of the library that the CUDA driver will load into this process, if there is one.
pub(crate) fn injected_library_path() -> Option<OsString> {
    env::var_os(CUDA_INJECTION).filter(|path| !path.is_empty())
}

/// Whether a child process must inherit the variable `name` to be traced as this one is.
pub(crate) fn is_our_variable(name: &[u8]) -> bool {
    name.starts_with(b"CUSCOPE_") || Settings::LIBRARY_VARIABLES.map(str::as_bytes).contains(&name)
}

/// The syntax of a variable whose entry in the table has no `as`.
enum Usual {}
/// The syntax of a string that is safe as the name of a folder.
enum RunName {}
/// The syntax of a flag that any number but 0 switches on.
enum AnyNumber {}

/// A value that an environment variable can hold.
trait Variable<Syntax = Usual>: Sized {
    const EXPECTED: &'static str;

    fn show(&self) -> OsString;
    fn parse(value: &OsString) -> Option<Self>;
}

macro_rules! variable {
    ($type:ty $(as $syntax:ty)?: $expected:literal, $show:expr, $parse:expr) => {
        impl Variable<$($syntax)?> for $type {
            const EXPECTED: &'static str = $expected;

            fn show(&self) -> OsString {
                let show: fn(&Self) -> String = $show;
                show(self).into()
            }

            fn parse(value: &OsString) -> Option<Self> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(value.to_str()?)
            }
        }
    };
}

variable!(u64: "a whole number", u64::to_string, |text| text.parse().ok());
variable!(bool: "0 or 1", |flag| u8::from(*flag).to_string(), |text| match text {
    "0" | "false" => Some(false),
    "1" | "true" => Some(true),
    _ => None,
});
variable!(bool as AnyNumber: "0 or 1",
    |flag| u8::from(*flag).to_string(),
    |text| text.parse().ok().or_else(|| Some(text.parse::<u8>().ok()? != 0)));
variable!(String: "text in UTF-8", String::clone, |text| Some(text.into()));
variable!(Vec<String>: "a list such as default,memory",
    |items| items.join(","),
    |text| Some(text.split(',').map(String::from).collect()));
variable!(String as RunName: "made of letters, digits, - and _", String::clone, |text| {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    text.chars().all(plain).then(|| text.into())
});
variable!(Duration: "a time such as 30s",
    |time| humantime::format_duration(*time).to_string(),
    |text| humantime::parse_duration(text).ok());
variable!(Vec<u32>: "a list such as 0,1",
    |ordinals| join(ordinals),
    |text| text.split(',').map(|item| item.trim().parse().ok()).collect());
variable!(Vec<UuidPrefix>: "a list such as GPU-8932f937,GPU-16a1c0de",
    |uuids| join(uuids),
    |text| text.split(',').map(|item| UuidPrefix::parse(item.trim())).collect());
variable!(Vec<Activity>: "a list of the activities that `cuscope record --help` names",
    |activities| join(activities),
    |text| text.split(',').map(|item| item.trim().parse().ok()).collect());
variable!(GraphNodes: "a percentage such as 2%", GraphNodes::to_string, |text| text.parse().ok());
variable!(Stacks: "python, native or none", Stacks::to_string, |text| text.parse().ok());
variable!(Capture: "`profiler` or `range:NAME`",
|capture| match capture {
    Self::Profiler => "profiler".into(),
    Self::Range(name) => format!("range:{name}"),
},
|text| match text {
    "profiler" => Some(Self::Profiler),
    _ => text.strip_prefix("range:").map(|name| Self::Range(name.into())),
});

fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

impl Variable for PathBuf {
    const EXPECTED: &'static str = "a path";

    fn show(&self) -> OsString {
        self.into()
    }

    /// Makes the path absolute, because the program may change its working directory later.
    fn parse(value: &OsString) -> Option<Self> {
        std::path::absolute(value).ok()
    }
}

impl<T: Variable> Variable for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn show(&self) -> OsString {
        self.as_ref().map(T::show).unwrap_or_default()
    }

    fn parse(value: &OsString) -> Option<Self> {
        T::parse(value).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(name: &str, value: &str) -> Result<Settings, SettingsError> {
        Settings::from_variables(|wanted| (wanted == name).then(|| value.into()))
    }

    #[test]
    fn every_setting_survives_the_environment() {
        let settings = Settings {
            output: "/a trace".into(),
            run: "run-1".into(),
            enable: Activity::DEFAULT.into(),
            disable: vec![Activity::Calls, Activity::Other(42)],
            graph_nodes: GraphNodes::percent(0.25),
            devices: vec![0, 3],
            device_uuids: ["GPU-8932f937-d", "GPU-1"]
                .map(|it| UuidPrefix::parse(it).unwrap())
                .into(),
            paused: true,
            delay: Some(Duration::from_millis(1500)),
            duration: Some(Duration::from_secs(90)),
            epoch_ns: Some(17),
            capture: Some(Capture::Range("step: 1, \"a\"".into())),
            hang_timeout: Some(Duration::from_secs(60)),
            command_line: false,
            stacks: Stacks::Native,
            source: false,
            exit_hooks: false,
            flush_interval: Duration::from_millis(10),
            buffer_bytes: 8192,
            spool_limit_bytes: 4096,
            pc_sampling: true,
            replay_metrics: vec!["memory".into(), "dram__bytes_read.sum".into()],
            replay_kernel: Some(r"^copy\(a{1,2}|'b'".into()),
            replay_skip: 3,
            replay_count: Some(0),
        };
        let variables = std::collections::HashMap::<_, _>::from_iter(settings.variables());
        assert_eq!(Settings::from_variables(|name| variables[name].clone()).unwrap(), settings);

        let always_listed = Settings::default().variables();
        let is_optional = |name: &&str| always_listed.iter().all(|(listed, _)| listed != name);
        let optional =
            std::collections::BTreeSet::from_iter(variables.into_keys().filter(is_optional));
        assert_eq!(optional, Settings::COUNTER_VARIABLES.iter().copied().collect());
    }

    #[test]
    fn the_constants_name_the_variables_of_the_table() {
        assert_eq!(only(OUTPUT, "/trace").unwrap().output, Path::new("/trace"));
        assert_eq!(only(RUN, "first").unwrap().run, "first");
        let is_sampling = |value| only(STALLS, value).unwrap().pc_sampling;
        assert_eq!(["0", "1", "2", "true"].map(is_sampling), [false, true, true, true]);
        let error = only(REPLAY_KERNEL, "(").unwrap().replay_kernel_regex().unwrap_err();
        assert!(error.starts_with(r#"CUSCOPE_REPLAY_KERNEL is "(": "#), "{error}");
        let variables = Settings::default().variables();
        assert!(variables.iter().all(|(name, _)| is_our_variable(name.as_bytes())));
    }

    #[test]
    fn an_invalid_value_gives_an_error_that_names_its_variable() {
        let error = only("CUSCOPE_DELAY", "soon").unwrap_err().to_string();
        assert_eq!(error, r#"CUSCOPE_DELAY is "soon", and should be a time such as 30s"#);
        assert!(only("CUSCOPE_RUN", "../elsewhere").is_err());
        assert_eq!(only("CUSCOPE_DELAY", "").unwrap(), Settings::default());
    }
}
