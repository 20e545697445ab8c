use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};
use cytearc_convert::export::TableWriter;
use cytearc_storage::io::IoMode;
use cytearc_storage::layout::{SettingError, parse_count};
use cytearc_storage::table::Field;
use cytearc_storage::{Context, Device, Policy, Profile, Progress, Result};

/// The options of every command.
#[derive(Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The cap on memory: 512M, 8G, or a fraction such as 0.6 [default: CYTEARC_MEM_BUDGET, else 75% of memory]
    #[arg(long, global = true, value_name = "SIZE")]
    mem_budget: Option<String>,
    /// The most worker threads [default: CYTEARC_WORKERS, else every core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<usize>,
    /// Where kernels run: auto, cpu or gpu
    #[arg(long, global = true, default_value = "auto")]
    device: Device,
    /// Where to spill what does not fit the budget [default: TMPDIR]
    #[arg(long, global = true, value_name = "FOLDER")]
    tmp_dir: Option<PathBuf>,
    /// How files are read and written: uring, plain or mmap [default: CYTEARC_IO, else uring where it is allowed]
    #[arg(long, global = true, value_name = "MODE")]
    io: Option<IoMode>,
    /// A setting of a remote service, such as endpoint=URL, region=NAME or anonymous=true. May be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    storage_option: Vec<String>,
    /// The like for one source of a composite, which then takes no --storage-option. May be repeated
    #[arg(long, global = true, value_name = "SOURCE:NAME=VALUE")]
    source_option: Vec<String>,
    /// Keep what mounts and composites download in this folder, for later runs
    #[arg(long, global = true, value_name = "FOLDER")]
    local_cache: Option<PathBuf>,
    /// The compression of a new store: fast_local or cloud [default: CYTEARC_ZARR_PROFILE, else cloud for a URL]
    #[arg(long, global = true)]
    pub profile: Option<Profile>,
    /// Replace an output that exists, in one step once the new one is whole
    #[arg(long, global = true)]
    pub overwrite: bool,
    /// Draw no progress bars
    #[arg(long, global = true)]
    pub(crate) no_progress: bool,
    /// Start each log line with the time, in UTC
    #[arg(long, global = true)]
    pub(crate) timestamps: bool,
    /// The least severe messages to log
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub(crate) log_level: LogLevel,
    /// Also append the log to this file
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) log_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum LogLevel {
    #[value(alias = "critical")]
    Error,
    #[value(alias = "warn")]
    Warning,
    Info,
    #[value(alias = "trace")]
    Debug,
}

impl Common {
    pub(crate) fn context(&self, progress: Arc<dyn Progress>) -> Result<Context> {
        let mut context = Context::with_limits(self.mem_budget.as_deref(), self.threads)?;
        context.resources.tmp_dir = self.tmp_dir.clone().unwrap_or(context.resources.tmp_dir);
        // The text is not repeated, as it may be a secret.
        let malformed = || SettingError("--storage-option takes NAME=VALUE".into());
        let options = self.storage_option.iter().map(|option| option.split_once('=').ok_or_else(malformed));
        context.storage_options = options.collect::<std::result::Result<_, _>>()?;
        for option in &self.source_option {
            let parts = option.split_once('=').and_then(|(key, value)| Some((key.rsplit_once(':')?, value)));
            let ((source, name), value) =
                parts.ok_or(SettingError("--source-option takes SOURCE:NAME=VALUE".into()))?;
            context.source_options.entry(source.into()).or_default().0.insert(name.into(), value.into());
        }
        context.local_cache = self.local_cache.clone();
        let context = Context { io: self.io.unwrap_or(context.io), device: self.device, progress, ..context };
        log::debug!(
            "{:?}, {:?} I/O, {}",
            context.resources,
            context.io.effective(),
            cytearc_storage::codecs::simd::chosen().0
        );
        Ok(context)
    }

    /// A writer of a table of up to about `rows` rows to `path`, or to standard output.
    pub fn table(&self, path: Option<&Path>, fields: &[Field], rows: u64, context: &Context) -> Result<TableWriter> {
        match path.filter(|path| !is_stdout(path)) {
            Some(path) => TableWriter::create(path, fields, rows, self.overwrite, context),
            None => Ok(TableWriter::to_writer(crate::Stdout, "standard output", fields)),
        }
    }
}

fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name)
}

/// Whether two outputs, whose files and folders need not exist yet, are the same.
pub fn is_same_output(one: &Path, other: &Path) -> bool {
    let step = |mut resolved: PathBuf, part: Component| {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        resolved.canonicalize().unwrap_or(resolved)
    };
    let resolve = |path: &Path| {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        (!is_stdout(path)).then(|| absolute.components().fold(PathBuf::new(), step))
    };
    resolve(one) == resolve(other)
}

/// Reads a number such as `100k` or `100_000`.
pub fn count(text: &str) -> std::result::Result<usize, SettingError> {
    parse_count(text).map(|count| count as usize)
}

/// The layout of a count store.
#[derive(Debug, Args)]
pub struct PolicyOptions {
    /// For counts, about the decoded bytes in a shard [default: 128M, which is 128,000,000]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    unit_bytes: Option<u64>,
    /// For counts, about the decoded bytes in a chunk [default: 1/32 of a shard]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    chunk_bytes: Option<u64>,
}

impl PolicyOptions {
    /// The policy that was asked for, if any was.
    pub fn policy(&self) -> Result<Option<Policy>> {
        Ok(Policy::given(self.unit_bytes, self.chunk_bytes)?)
    }
}
