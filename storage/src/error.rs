use std::fmt::Display;

use cytearc_layout::{OverBudget, SettingError};

use crate::io::redact;

/// Why an operation failed. Each message names the place and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {place}: {source}")]
    Io { action: &'static str, place: String, source: std::io::Error },
    /// Stored bytes are not what was written.
    #[error("{place} is damaged: {problem}. Restore it from a copy, or make it again from its source")]
    Damaged { place: String, problem: String },
    /// An input or a request that cannot be used.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
    /// The output is already there.
    #[error("{} already exists: choose another name, or pass --overwrite to replace it", redact(.place))]
    Exists { place: String },
    /// Another writer holds the output.
    #[error("{place} is being written by another process: wait for it to end, or choose another name")]
    Busy { place: String },
    /// The store was replaced or rewritten while it was open.
    #[error("{place} changed while it was being read: run again")]
    Changed { place: String },
    /// A later version of the engine wrote the store.
    #[error("{place} is in store format {found}, and this version reads up to {known}: upgrade cytearc-engine")]
    NewerFormat { place: String, found: u64, known: u64 },
    /// The GPU is absent, unsuited to the job or faulty.
    #[error("cannot use the GPU: {problem}; --device cpu runs without it")]
    Gpu { problem: String },
    /// A step cannot fit the memory budget.
    #[error("{}", clean(.0))]
    OverBudget(#[from] OverBudget),
    /// A setting cannot be used.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A chunk could not be encoded.
    #[error("cannot encode a chunk: {0}")]
    Encode(#[from] cytearc_codecs::CodecError),
}

/// The result of any operation of the engine.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An input or a request that cannot be used. `problem` should end with the remedy.
    pub fn invalid(place: impl Display, problem: impl Display) -> Self {
        Self::Invalid { place: clean(place), problem: clean(problem) }
    }

    /// Stored bytes that are not what was written.
    pub fn damaged(place: impl Display, problem: impl Display) -> Self {
        Self::Damaged { place: clean(place), problem: clean(problem) }
    }

    /// A failed system call, where `action` is a verb such as "read".
    pub fn io(action: &'static str, place: impl Display, source: impl Into<std::io::Error>) -> Self {
        // A reader of a remote file passes this crate's errors on within the system's.
        source.into().downcast().unwrap_or_else(|source| Self::Io { action, place: clean(place), source })
    }

    /// The kind of the failed system call or request, if that is what it is.
    pub fn io_kind(&self) -> Option<std::io::ErrorKind> {
        if let Self::Io { source, .. } = self { Some(source.kind()) } else { None }
    }
}

fn clean(text: impl Display) -> String {
    redact(&text.to_string()).into_owned()
}

/// Up to a dozen of `names`, for a message that offers the valid choices.
pub fn choices<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect();
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
