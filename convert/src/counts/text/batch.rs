//! The entries of a text file, gathered block by block on all threads.

use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};

use super::file::{Block, STEP, TextFile};
use crate::counts::Rows;
use crate::counts::regroup::{Form, Regrouped, Runs, Sorter};

const LARGEST_BLOCK: u64 = 4 << 20;
/// The most memory that a byte of a block takes on its way into a run: two can make an entry.
const BYTE_COST: u64 = 24;
/// The same for each value of a line that is longer than a block, and the text that such a value may take.
const VALUE_COST: u64 = 2 * BYTE_COST + VALUE_TEXT;
const VALUE_TEXT: u64 = 32;

/// The entries of one block, by the file's rows and columns.
#[derive(Default)]
pub(super) struct Batch {
    rows: Vec<u32>,
    columns: Vec<u32>,
    /// Whole numbers or, once there is any other value, the bits of `f64`s.
    values: Vec<u64>,
    is_wide: bool,
}

impl Batch {
    #[inline(always)]
    pub fn push_whole(&mut self, row: u32, column: u32, value: u32) {
        if value != 0 {
            self.push_bits(row, column, if self.is_wide { f64::from(value).to_bits() } else { value.into() });
        }
    }

    pub fn push(&mut self, row: u32, column: u32, value: f64) {
        if f64::from(value as u32) == value {
            return self.push_whole(row, column, value as u32);
        }
        if !std::mem::replace(&mut self.is_wide, true) {
            self.values.iter_mut().for_each(|whole| *whole = (*whole as f64).to_bits());
        }
        self.push_bits(row, column, value.to_bits());
    }

    #[inline(always)]
    fn push_bits(&mut self, row: u32, column: u32, bits: u64) {
        self.rows.push(row);
        self.columns.push(column);
        self.values.push(bits);
    }
}

/// What is known of a file before its entries are read.
pub(super) struct Expected {
    pub rows: Rows,
    pub entries: Option<u64>,
    pub values_in_line: usize,
}

/// Where the rows of a block start, and the memory that the caller holds for all blocks so far.
pub(super) struct Placed {
    pub first_row: usize,
    pub bytes: u64,
}

/// The entries of a whole file.
pub(super) struct Gathered(Runs, Sorter);

impl Gathered {
    /// Reads the rest of `file`. Each block goes to `parse`, and what that returns to `place`, in the file's order.
    pub fn read<T: Send>(
        file: &mut TextFile,
        expected: Expected,
        parse: impl Fn(&Block, &mut Batch) -> Result<T> + Sync,
        mut place: impl FnMut(T) -> Result<Placed> + Send,
        context: &Context,
    ) -> Result<Self> {
        let sorter = Sorter::new(expected.entries.map(|entries| (entries, Form::Whole)), context)?;
        let (context, name) = (context.holding(sorter.allowance), file.name.clone());
        // Half of what is left is for blocks, and half for labels and the index, which grow.
        let (half, line) = (context.resources.free() / 2, VALUE_COST * expected.values_in_line as u64);
        let step = || format!("reading {name}");
        let workers = context.resources.workers_for(half, line + BYTE_COST * STEP as u64, step)?;
        let len = ((half / workers as u64).saturating_sub(line) / BYTE_COST).clamp(STEP as u64, LARGEST_BLOCK);
        let longest = (len + VALUE_TEXT * expected.values_in_line as u64) as usize;

        context.progress.begin("reading", file.len);
        let (mut runs, mut failed) = (Runs::default(), false);
        let blocks = std::iter::from_fn(|| {
            let block = if failed { None } else { file.next_block(len as usize, longest).transpose() };
            failed = matches!(block, Some(Err(_)));
            context.progress.advance(file.advance());
            block
        });
        Workers::new(workers).backlog(workers, |_| 1).map(
            blocks,
            |batch: &mut Batch, block| {
                let parsed = parse(&block?, batch)?;
                let Batch { rows, columns, values, is_wide } = batch;
                let (cells, features) = if expected.rows == Rows::Cells { (rows, columns) } else { (columns, rows) };
                let entries = cells.iter().zip(&*features).zip(&*values).map(|((&a, &b), &value)| (a, b, value));
                let form = if std::mem::take(is_wide) { Form::Wide } else { Form::Whole };
                let sorted = sorter.sort(cells.clone(), entries, form)?;
                cells.clear();
                features.clear();
                values.clear();
                Ok((parsed, sorted))
            },
            |(parsed, sorted)| {
                let Placed { first_row, bytes } = place(parsed)?;
                runs.push(sorted, if expected.rows == Rows::Cells { [first_row, 0] } else { [0, first_row] });
                Ok(context.resources.admit(workers as u64 * (line + BYTE_COST * len) + bytes + runs.bytes(), step)?)
            },
        )?;
        Ok(Self(runs, sorter))
    }

    /// The matrix of so many cells and features.
    pub fn finish(self, place: String, shape: [usize; 2]) -> Regrouped {
        let data_type = self.0.number_type();
        self.0.finish(self.1, place, shape, data_type)
    }
}
