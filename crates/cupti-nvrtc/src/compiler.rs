//! The compiler, and its cache of compiled programs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::CudaContext;

use crate::nvrtc::{self, Nvrtc};
use crate::{Architecture, Error, Module, Source};

/// NVRTC with a cache. Threads can share one, and compile side by side.
#[derive(Debug)]
pub struct Compiler {
    nvrtc: Nvrtc,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    programs: HashMap<Key, Arc<Compiled>>,
    hits: u64,
    misses: u64,
}

/// All that decides the compiler's output. The source holds the options and headers.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    source: Source,
    target: Architecture,
    nvrtc_version: (u32, u32),
}

/// The hit and miss counts of a [`Compiler`]'s cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Requests answered from the cache.
    pub hits: u64,
    /// Requests that ran NVRTC, whether or not it succeeded.
    pub misses: u64,
    /// Programs held.
    pub entries: usize,
}

/// Machine code for one architecture.
#[derive(Debug)]
pub struct Compiled {
    pub(crate) cubin: Vec<u8>,
    pub(crate) log: String,
    pub(crate) symbols: HashMap<String, String>,
}

impl Compiled {
    /// The ELF image that the driver loads.
    pub fn cubin(&self) -> &[u8] {
        &self.cubin
    }

    /// The compiler's warnings.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The symbol of a kernel that was named with [`Source::kernel`].
    pub fn symbol(&self, kernel: &str) -> Option<&str> {
        self.symbols.get(kernel).map(String::as_str)
    }
}

impl Compiler {
    /// Loads the NVRTC that `CUSCOPE_NVRTC` names, or else one from the loader's path, `CUDA_HOME`,
    /// `CUDA_PATH` or `/usr/local/cuda`. It needs no driver.
    pub fn new() -> Result<Self, Error> {
        Nvrtc::load(&nvrtc::candidates()).map(Self::with_empty_cache)
    }

    /// Loads the NVRTC at `path`.
    pub fn from_library(path: impl AsRef<Path>) -> Result<Self, Error> {
        Nvrtc::load(&[path.as_ref().into()]).map(Self::with_empty_cache)
    }

    fn with_empty_cache(nvrtc: Nvrtc) -> Self {
        Self { nvrtc, cache: Mutex::default() }
    }

    /// NVRTC's major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.nvrtc.version()
    }

    /// Compiles `source` for `target`, unless that has been done. A failure is not cached.
    pub fn compile(&self, source: &Source, target: Architecture) -> Result<Arc<Compiled>, Error> {
        let key = Key { source: source.clone(), target, nvrtc_version: self.version() };
        {
            let mut cache = self.cache();
            if let Some(compiled) = cache.programs.get(&key).cloned() {
                cache.hits += 1;
                return Ok(compiled);
            }
            cache.misses += 1;
        }
        let compiled = Arc::new(self.nvrtc.compile(source, target)?);
        Ok(self.cache().programs.entry(key).or_insert(compiled).clone())
    }

    /// Compiles `source` for the device of `context`, and loads it there.
    pub fn load(&self, source: &Source, context: &Arc<CudaContext>) -> Result<Module, Error> {
        Module::load(self.compile(source, Architecture::of(context)?)?, context)
    }

    /// The cache's hits, misses and entries so far.
    pub fn stats(&self) -> CacheStats {
        let cache = self.cache();
        CacheStats { hits: cache.hits, misses: cache.misses, entries: cache.programs.len() }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
