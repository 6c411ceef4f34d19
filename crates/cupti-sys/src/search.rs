//! The search for `libcupti`.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use crate::{Attempt, Cupti, Driver, Error, python};

/// The major versions whose layouts are known, newest first.
const SUPPORTED: [u32; 2] = [13, 12];

/// Why a place is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// It was named by `CUSCOPE_CUPTI` or [`Search::only`].
    Chosen,
    /// The process has loaded it already.
    Loaded,
    /// It belongs to the program's Python packages or CUDA runtime.
    Program,
    /// It is under `CUDA_HOME`, `CUDA_PATH` or `CONDA_PREFIX`.
    Toolkit,
    /// It is on `LD_LIBRARY_PATH` or in one of the system's usual folders.
    System,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chosen => "chosen with CUSCOPE_CUPTI",
            Self::Loaded => "already in the process",
            Self::Program => "the program's own",
            Self::Toolkit => "the CUDA toolkit's",
            Self::System => "the system's",
        })
    }
}

/// The places where CUPTI is looked for, in the order of [`Place`].
///
/// The order matters because the loader reuses the first `libcupti.so.N` that a process loads for
/// every later request of that name. For example, loading the system's older copy before PyTorch
/// loads its own breaks `import torch`. A copy whose major version is newer than the driver's is
/// skipped.
#[derive(Clone, Debug)]
pub struct Search {
    /// Files and folders.
    places: Vec<(PathBuf, Place)>,
}

impl Search {
    /// The search for this process.
    pub fn this_process() -> Self {
        Self::with_default_places(|| {
            let mapped = mapped_files();
            let loaded = mapped.iter().filter(|file| is_library(file, "libcupti"));
            let mut search = Self { places: Vec::new() };
            search.add(Place::Loaded, loaded.cloned());
            // If two releases are installed, the CUPTI beside the loaded CUDA runtime is the one
            // that matches it.
            let runtimes = mapped.iter().filter(|file| is_library(file, "libcudart"));
            for folder in runtimes.filter_map(|file| file.parent()) {
                let beside = [folder.to_owned(), folder.join("../../cuda_cupti/lib")];
                search
                    .add(Place::Program, beside.into_iter().filter_map(|f| f.canonicalize().ok()));
            }
            search.add_wheels(mapped.iter().filter_map(|file| python::site_packages_of(file)));
            search
        })
    }

    /// The search that `program` is expected to make once it runs.
    ///
    /// If it is Python or a Python script, its interpreter is run to ask for the module path.
    pub fn for_program(program: impl AsRef<OsStr>) -> Self {
        Self::with_default_places(|| {
            let mut search = Self { places: Vec::new() };
            search.add_wheels(python::module_path(program.as_ref()));
            search
        })
    }

    /// A search of one file or folder.
    pub fn only(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // `dlopen` would look for a bare name everywhere but in the current folder.
        Self { places: vec![(std::path::absolute(&path).unwrap_or(path), Place::Chosen)] }
    }

    /// The first library that is compatible with `driver`, and the kind of place where it was
    /// found. Nothing is loaded.
    pub fn find(&self, driver: Option<&Driver>) -> Result<(PathBuf, Place), Error> {
        self.first(driver, |path, place| Ok((path.to_owned(), place)))
    }

    /// Loads the first library that suits `driver`. See [`Cupti::load_for_host_api`] about `None`.
    pub fn load(&self, driver: Option<&Driver>) -> Result<Cupti, Error> {
        self.first(driver, |path, _| Cupti::open(path, driver))
    }

    fn first<T>(
        &self,
        driver: Option<&Driver>,
        take: impl Fn(&Path, Place) -> Result<T, Attempt>,
    ) -> Result<T, Error> {
        let mut tried = Vec::new();
        for (path, place) in &self.places {
            let files = libraries_at(path);
            if files.is_empty() && path.exists() {
                tried.push(Attempt::new(path, "it holds no libcupti.so"));
            } else if files.is_empty() && *place != Place::Program {
                tried.push(Attempt::new(path, "it does not exist"));
            }
            for file in files {
                match check_compatible(&file, driver).and_then(|()| take(&file, *place)) {
                    Ok(found) => return Ok(found),
                    Err(attempt) => tried.push(attempt),
                }
            }
        }
        Err(Error::NoCupti { tried })
    }

    /// Searches only `CUSCOPE_CUPTI` if that is set. Otherwise searches the program's own places,
    /// and then the environment's and the system's.
    fn with_default_places(program: impl FnOnce() -> Self) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let Some(path) = variable("CUSCOPE_CUPTI") {
            return Self::only(path);
        }
        let mut search = program();
        search.add_wheels(python::packages_in_environment());
        for root in ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable) {
            search.add(Place::Toolkit, toolkit_folders(root.as_ref()));
        }
        search.add(Place::System, variable("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
        let mut toolkits: Vec<_> = entries(Path::new("/usr/local"))
            .filter(|dir| dir.as_os_str().as_bytes().starts_with(b"/usr/local/cuda-"))
            .collect();
        toolkits.extend(["/opt/cuda".into(), "/usr/local/cuda".into()]);
        search.add(Place::System, toolkits.iter().rev().flat_map(|root| toolkit_folders(root)));
        let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
        search.add(Place::System, [&multiarch, "/usr/lib64", "/usr/local/lib"].map(PathBuf::from));
        search
    }

    fn add_wheels(&mut self, packages: impl IntoIterator<Item = impl AsRef<Path>>) {
        for folder in packages {
            let wheels = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
            self.add(Place::Program, wheels.map(|wheel| folder.as_ref().join(wheel)));
        }
    }

    fn add(&mut self, place: Place, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if path.is_absolute() && self.places.iter().all(|(known, _)| *known != path) {
                self.places.push((path, place));
            }
        }
    }
}

/// The library folders of the toolkit at `root`, or `root` itself if it has none, for the error.
fn toolkit_folders(root: &Path) -> Vec<PathBuf> {
    let mut folders = ["extras/CUPTI/lib64", "lib64", "lib"].map(|dir| root.join(dir)).to_vec();
    folders.retain(|folder| folder.is_dir());
    if folders.is_empty() { vec![root.to_owned()] } else { folders }
}

/// Checks that the file's major version is supported by this crate and by the driver. The version
/// comes from the file's name, because a library cannot be unloaded safely once it is loaded.
fn check_compatible(file: &Path, driver: Option<&Driver>) -> Result<(), Attempt> {
    match (major_version(file), driver.map(Driver::version)) {
        (Some(major), _) if !SUPPORTED.contains(&major) => {
            Err(Attempt::new(file, format!("it is CUPTI {major}; 12 and 13 are supported")))
        }
        (Some(major), Some(driver)) if major > driver.major => {
            Err(Attempt::new(file, format!("it needs a CUDA {major} driver, and this is {driver}")))
        }
        _ => Ok(()),
    }
}

/// The `N` of `libcupti.so.N`, in the file's name or in that of a link beside it.
///
/// A toolkit's real file is named after its year, as in `libcupti.so.2025.3.1`.
pub(crate) fn major_version(file: &Path) -> Option<u32> {
    let in_name = |file: &Path| {
        let (_, version) = file.file_name()?.to_str()?.split_once(".so.")?;
        version.split('.').next()?.parse().ok().filter(|major| *major < 2000)
    };
    in_name(file).or_else(|| {
        let real = file.canonicalize().ok()?;
        entries(real.parent()?)
            .filter(|link| is_library(link, "libcupti"))
            .filter(|link| link.canonicalize().is_ok_and(|target| target == real))
            .find_map(|link| in_name(&link))
    })
}

/// `path` if it is a file, or else the copies of CUPTI in it: newest first, and each once.
fn libraries_at(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let mut files: Vec<_> = entries(path).filter(|file| is_library(file, "libcupti")).collect();
    files.sort_by_cached_key(|file| Reverse(major_version(file)));
    files.dedup_by_key(|file| file.canonicalize().ok());
    files
}

/// Whether the file is `stem.so…`, or `stem-1a2b3c.so…` as some wheels rename it.
fn is_library(file: &Path, stem: &str) -> bool {
    let rest = file.file_name().and_then(|name| name.to_str()?.strip_prefix(stem));
    rest.is_some_and(|rest| {
        rest.starts_with(".so") || rest.starts_with('-') && rest.contains(".so")
    })
}

/// What a folder holds, in order of name; nothing if it cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}

fn mapped_files() -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let paths = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let start = line.iter().position(|&byte| byte == b'/')?;
        Some(PathBuf::from(OsStr::from_bytes(&line[start..])))
    });
    let mut files: Vec<_> = paths.collect();
    files.dedup();
    files
}
