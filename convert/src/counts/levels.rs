//! The levels of categoricals, held within the budget.

use cytearc_storage::spill::{Buckets, Spool, sizes_to_offsets};
use cytearc_storage::table::{BAND_ROWS, ColumnSource, bands};
use cytearc_storage::{Context, Result, Values};

/// CyteArc lists a categorical's levels only up to this many.
const MAX_LISTED: usize = 10_000;
/// About the memory of a listed level besides its text, and the copies that there are of it.
const LISTED_BYTES: usize = 48;
const LISTED_COPIES: usize = 3;

pub(crate) enum Levels {
    Plain(Values),
    /// Too much text to list: for each band of levels, a bucket of bytes for each.
    Packed {
        bands: Vec<Buckets<u8>>,
        len: usize,
    },
}

/// Holds the levels of all of a file's columns.
pub(crate) struct LevelKeeper<'a> {
    context: &'a Context,
    spool: Spool,
    held: u64,
}

impl<'a> LevelKeeper<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        // The matrix needs most of the budget.
        Ok(Self { context, spool: Spool::new(context.resources.free() / 32, 0, &context.resources)?, held: 0 })
    }

    /// The memory that the levels so far take.
    pub fn bytes(&self) -> u64 {
        self.held + self.spool.resident()
    }

    /// Reads the levels of the column at `place`.
    pub fn keep(&mut self, source: &ColumnSource, place: &str) -> Result<Levels> {
        let len = source.rows();
        let mut hold = |bytes: usize| {
            self.held += bytes as u64;
            let step = || format!("holding the {len} categories of {place}, and those of the columns before it,");
            self.context.resources.admit(self.held + self.spool.resident(), step)
        };
        let data_type = source.read(0..0)?.values.data_type();
        hold(len * data_type.map_or(size_of::<u32>(), |data_type| data_type.size()))?;
        if len <= MAX_LISTED {
            let values = source.read_all()?.values;
            let text = if let Values::Text(text) = &values { text.iter().map(String::len).sum() } else { 0 };
            hold(LISTED_COPIES * (LISTED_BYTES * len + text))?;
            return Ok(Levels::Plain(values));
        } else if data_type.is_some() {
            return Ok(Levels::Plain(source.read_all()?.values));
        }
        let pack = |rows| {
            let text = source.read(rows)?.values.into_text();
            let sizes: Vec<u32> = text.iter().map(|level| level.len() as u32).collect();
            self.spool.keep(sizes_to_offsets(&sizes), text.concat().into_bytes())
        };
        Ok(Levels::Packed { bands: bands(len).map(pack).collect::<Result<_>>()?, len })
    }
}

impl Levels {
    pub fn len(&self) -> usize {
        match self {
            Self::Plain(values) => values.len(),
            Self::Packed { len, .. } => *len,
        }
    }

    /// All of them, if they are few enough to list.
    pub fn listed(&self) -> Option<&Values> {
        match self {
            Self::Plain(values) if values.len() <= MAX_LISTED => Some(values),
            _ => None,
        }
    }

    /// The level of each code, with zero or an empty string for each `None`.
    pub fn take(&self, codes: &[Option<usize>]) -> Result<Values> {
        let bands = match self {
            Self::Plain(values) => return Ok(values.take(codes.iter().copied())),
            Self::Packed { bands, .. } => bands,
        };
        let mut buffer = Vec::new();
        let level = |code: &Option<usize>| {
            let Some((band, at)) = code.map(|code| (&bands[code / BAND_ROWS], code % BAND_ROWS)) else {
                return Ok(String::new());
            };
            band.load(at..at + 1, &mut buffer)?;
            Ok(String::from_utf8_lossy(band.get(at, &(at..at + 1), &buffer)).into_owned())
        };
        codes.iter().map(level).collect::<Result<_>>().map(Values::Text)
    }
}
