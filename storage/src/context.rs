use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use cytearc_layout::{Resources, SettingError, from_environment};

use crate::Result;
use crate::cluster::Cluster;
use crate::io::{IoMode, StorageOptions};

/// Where long operations say how far they are. The library itself never prints.
///
/// To stop an operation, unwind from either method with [`std::panic::resume_unwind`]: its unfinished outputs are removed.
pub trait Progress: Send + Sync {
    /// A step of `total` units begins, and the one before it is over.
    fn begin(&self, step: &str, total: u64);
    /// `units` more are done.
    fn advance(&self, units: u64);
}

impl Progress for () {
    fn begin(&self, _: &str, _: u64) {}
    fn advance(&self, _: u64) {}
}

/// Where kernels run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Device {
    /// On whichever is known to be faster for the job, and on the CPU if the GPU cannot be used.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On the GPU, or not at all.
    Gpu,
}

impl FromStr for Device {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "gpu" | "cuda" => Ok(Self::Gpu),
            _ => Err(SettingError(format!("'{text}' is not a device: choose auto, cpu or gpu"))),
        }
    }
}

/// The limits and the surroundings of an operation. None of them changes a result.
#[derive(Clone)]
pub struct Context {
    /// Memory, threads and the spill folder.
    pub resources: Resources,
    /// How local files are read and written.
    pub io: IoMode,
    /// The settings of remote services.
    pub storage_options: StorageOptions,
    /// Those for the named sources of a composite, in place of the others.
    pub source_options: BTreeMap<String, StorageOptions>,
    /// The folder in which the source cache is kept between runs. Without one, it lasts as long as the process.
    pub local_cache: Option<PathBuf>,
    /// Where kernels run.
    pub device: Device,
    /// The most rows that a thread of a scan takes at a time, if the scan is not to choose.
    pub band_rows: Option<usize>,
    /// The bands whose reads each thread of a scan starts ahead of the one that it works on.
    pub prefetch: usize,
    /// The workers among which long passes are shared, if this process is not to do them alone.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Where progress is reported.
    pub progress: Arc<dyn Progress>,
}

impl Context {
    /// The limits in the environment or, where it sets none, the machine's.
    pub fn new() -> Result<Self> {
        Self::with_limits(None, None)
    }

    /// Like [`new`](Self::new), with a memory budget such as `"8G"` or a thread count.
    pub fn with_limits(memory: Option<&str>, threads: Option<usize>) -> Result<Self> {
        let io = from_environment("CYTEARC_IO", str::parse)?.unwrap_or_default();
        Ok(Self {
            resources: Resources::resolve(memory, threads)?,
            io,
            storage_options: StorageOptions::default(),
            source_options: BTreeMap::new(),
            local_cache: None,
            device: Device::Auto,
            band_rows: None,
            prefetch: 1,
            cluster: None,
            progress: Arc::new(()),
        })
    }

    /// The context in which the source of this name is opened.
    pub(crate) fn for_source(&self, name: &str) -> Self {
        let storage_options = self.source_options.get(name).unwrap_or(&self.storage_options).clone();
        Self { storage_options, ..self.clone() }
    }

    /// The context of a step that runs while its caller holds `bytes`.
    pub fn holding(&self, bytes: u64) -> Self {
        let mut context = self.clone();
        context.resources.held += bytes;
        context
    }
}
