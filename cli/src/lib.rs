//! The two programs, as functions, so that the Python package can carry them too.

pub mod analyse;
mod console;
pub mod convert;
mod options;

use std::io::ErrorKind;

use clap::error::{ContextKind, ContextValue};
use cytearc_storage::io::redact;
use cytearc_storage::{Context, Error, Result};
use options::{Common, PolicyOptions, count, is_same_output};

/// Reads a command line, or exits. A complaint quotes the argument, which may be a URL with credentials.
fn parse<T: clap::Parser>(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> T {
    let arguments: Vec<_> = arguments.into_iter().collect();
    // After an option that lacks its `=`, the next argument is likely to be its value.
    let is_cut = |pair: &[std::ffi::OsString]| {
        ["--storage-option", "--source-option"].iter().any(|flag| pair[0] == *flag)
            && !pair[1].as_encoded_bytes().contains(&b'=')
    };
    if arguments.windows(2).any(is_cut) {
        let remedy = "--storage-option takes NAME=VALUE, and --source-option SOURCE:NAME=VALUE\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, remedy).exit();
    }
    T::try_parse_from(arguments).unwrap_or_else(|mut error| {
        for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
            if let Some(ContextValue::String(text)) = error.get(kind) {
                error.insert(kind, ContextValue::String(redact(text).into_owned()));
            }
        }
        error.exit()
    })
}

/// Sets up logging and limits, runs a command, and turns its error into a message and an exit code.
fn run(common: &Common, command: impl FnOnce(&Context) -> Result<()>) -> u8 {
    // Each thread keeps a few batches of files open, which passes the usual soft limit on a large machine.
    cytearc_storage::io::allow_more_files();

    let (console, opened) = console::Console::install(common);
    let result = opened.and_then(|()| common.context(console.clone())).and_then(|context| command(&context));
    console.clear();
    match result {
        Ok(()) => 0,
        // A reader such as `head` has had enough.
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            log::error!("{error}");
            1
        }
    }
}

/// Writes text to standard output, clear of any progress bar.
fn print(text: impl std::fmt::Display) -> Result<()> {
    use std::io::Write;
    Stdout.write_all(format!("{text}\n").as_bytes()).map_err(|error| Error::io("write", "standard output", error))
}

/// Prints rows of text under a header, in aligned columns.
fn print_table(header: &[&str], rows: &[Vec<String>]) -> Result<()> {
    let header = [header.iter().map(|name| name.to_string()).collect()];
    let all = || header.iter().chain(rows);
    let width =
        |column| all().filter_map(|row: &Vec<String>| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    all().try_for_each(|row| {
        let line: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:0$}  ", width.min(200))).collect();
        print(line.trim_end().replace(char::is_control, "\u{fffd}"))
    })
}

use console::Stdout;
