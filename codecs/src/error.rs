/// Why a chunk could not be decoded or encoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    /// The bytes differ from those that were written.
    #[error("its crc32c checksum is {found:08x}, but {stored:08x} was written")]
    Checksum {
        /// The checksum after the chunk.
        stored: u32,
        /// The checksum of the bytes as they are now.
        found: u32,
    },
    /// The bytes end inside the named part.
    #[error("it ends inside its {0}")]
    Truncated(&'static str),
    /// The chunk decodes to another size than its array's metadata gives.
    #[error("it holds {found} bytes where {expected} were expected")]
    Size {
        /// The size by the metadata.
        expected: usize,
        /// The size by the chunk.
        found: usize,
    },
    /// A compressor rejected its input.
    #[error("its {format} data is invalid: {detail}")]
    Invalid {
        /// The compressor or container.
        format: &'static str,
        /// What was wrong.
        detail: String,
    },
}

/// The result of a codec.
pub type Result<T> = std::result::Result<T, CodecError>;

impl CodecError {
    pub(crate) fn invalid(format: &'static str, detail: impl ToString) -> Self {
        Self::Invalid { format, detail: detail.to_string() }
    }
}

pub(crate) fn expect_size(expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(CodecError::Size { expected, found }) }
}
