//! Logs and progress bars, which share standard error.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use cytearc_storage::{Error, Progress, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use log::{Level, LevelFilter};

use crate::Common;
use crate::options::LogLevel;

static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta:>4} left").expect("the template is valid");
    ProgressBar::hidden().with_style(style)
});

pub(crate) struct Console {
    progress: bool,
    timestamps: bool,
    file: Option<File>,
}

impl Console {
    /// Becomes the logger. The result says whether the log file could be opened.
    pub fn install(common: &Common) -> (Arc<Self>, Result<()>) {
        let open = |path| {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .map_err(|error| Error::io("open", std::path::Path::display(path), error))
        };
        let (file, opened) = match common.log_file.as_deref().map(open).transpose() {
            Ok(file) => (file, Ok(())),
            Err(error) => (None, Err(error)),
        };
        let console = Arc::new(Self { progress: !common.no_progress, timestamps: common.timestamps, file });
        log::set_boxed_logger(Box::new(console.clone())).expect("it is the first logger");
        log::set_max_level(match common.log_level {
            LogLevel::Error => LevelFilter::Error,
            LogLevel::Warning => LevelFilter::Warn,
            LogLevel::Info => LevelFilter::Info,
            LogLevel::Debug => LevelFilter::Debug,
        });
        (console, opened)
    }

    pub fn clear(&self) {
        BAR.finish_and_clear();
    }
}

impl Progress for Console {
    fn begin(&self, step: &str, total: u64) {
        log::debug!("{step}");
        if self.progress {
            BAR.finish_and_clear();
            BAR.set_draw_target(ProgressDrawTarget::hidden());
            BAR.reset();
            BAR.set_length(total);
            BAR.set_message(step.to_owned());
            // It draws nothing unless standard error is a terminal.
            BAR.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn advance(&self, units: u64) {
        BAR.inc(units);
        if Some(BAR.position()) >= BAR.length() && self.progress {
            BAR.finish_and_clear();
        }
    }
}

impl log::Log for Console {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("cytearc")
    }

    fn log(&self, record: &log::Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let time = if self.timestamps { format!("{:.3} ", jiff::Timestamp::now()) } else { String::new() };
        let level =
            if record.level() == Level::Warn { "warning".into() } else { record.level().as_str().to_lowercase() };
        // Names from files must not be able to steer the terminal.
        let message = cytearc_storage::io::redact(&record.args().to_string()).replace(char::is_control, "\u{fffd}");
        let line = format!("{time}{level}: {message}\n");
        let _ = BAR.suspend(|| io::stderr().write_all(line.as_bytes()));
        let _ = self.file.as_ref().map(|mut file| file.write_all(line.as_bytes()));
    }

    fn flush(&self) {}
}

/// Standard output, which steps around the progress bar.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stdout().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
