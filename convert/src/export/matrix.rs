//! Matrices of results, written a tile at a time.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cytearc_storage::io::write_behind;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Error, Numbers, Result, Values};

use super::{OutputFile, TableWriter, npy};

/// The bytes of whole rows after which they are sent on to the disk.
const BEHIND_BYTES: usize = 16 << 20;

/// A NumPy array of one or two axes, whose parts may come in any order.
pub struct ArrayFile {
    file: OutputFile,
    header_bytes: usize,
    width: usize,
    data_type: DataType,
}

impl ArrayFile {
    /// Starts an array of this type and shape in `file`.
    pub fn new(file: OutputFile, data_type: DataType, shape: &[usize]) -> Result<Self> {
        let lens: String = shape.iter().map(|len| format!("{len},")).collect();
        let header = npy::header(&format!("'{}'", data_type.code()), &format!("({lens})"));
        file.file().write_all(&header).map_err(|error| file.failed(error))?;
        Ok(Self { file, header_bytes: header.len(), width: shape.last().copied().unwrap_or(1), data_type })
    }

    /// Writes the elements of `columns`, in the rows from `first_row` on.
    pub fn put(&self, first_row: usize, columns: Range<usize>, elements: &[u8]) -> Result<()> {
        let size = self.data_type.size();
        let run = if columns.len() == self.width { elements.len() } else { size * columns.len() };
        for (bytes, row) in elements.chunks(run.max(1)).zip(first_row..) {
            let at = self.header_bytes + size * (row * self.width + columns.start);
            self.file.file().write_all_at(bytes, at as u64).map_err(|error| self.file.failed(error))?;
        }
        let written = |rows: usize| rows * self.width * size / BEHIND_BYTES;
        if columns.len() == self.width
            && written(first_row) != written(first_row + elements.len() / size / self.width.max(1))
        {
            write_behind(self.file.file());
        }
        Ok(())
    }

    /// Completes the file.
    pub fn finish(self) -> Result<()> {
        self.file.finish()
    }
}

/// Columns that say what each row of a matrix is.
pub type Labels = Vec<(Field, Values)>;

/// A symmetric matrix with labelled rows. The tiles that hold its lower triangle must come in row order.
pub struct SquareWriter(Square);

enum Square {
    NumPy { array: ArrayFile, labels: TableWriter },
    Gcta { values: OutputFile, counts: OutputFile, ids: OutputFile, len: usize },
    Pairs { table: TableWriter, labels: Labels },
}

/// Starts the table `NAME.ids.tsv`, which says what each row of the array `NAME.npy` is.
pub fn labels_beside(array: &Path, fields: &[Field], overwrite: bool, context: &Context) -> Result<TableWriter> {
    TableWriter::create(&super::with_extension(array, "ids.tsv"), fields, 0, overwrite, context)
}

impl SquareWriter {
    /// A NumPy array of 32-bit or 64-bit floats, with its labels beside it.
    pub fn numpy(path: &Path, labels: Labels, data_type: DataType, overwrite: bool, context: &Context) -> Result<Self> {
        let array = ArrayFile::new(OutputFile::create(path, overwrite, context)?, data_type, &[labels[0].1.len(); 2])?;
        let (fields, columns): (Vec<_>, Vec<_>) = labels.into_iter().unzip();
        let mut labels = labels_beside(path, &fields, overwrite, context)?;
        labels.push(&columns).map(|()| Self(Square::NumPy { array, labels }))
    }

    /// GCTA's binary GRM: `path`, which ends in `.grm.bin`, with its `.grm.N.bin` and `.grm.id`.
    pub fn gcta(path: &Path, samples: &[String], overwrite: bool, context: &Context) -> Result<Self> {
        if let Some(name) = samples.iter().find(|name| name.is_empty() || name.contains(char::is_whitespace)) {
            let problem =
                format!("GCTA's list of ids cannot hold the sample '{name}', as spaces end an id: write .npy");
            return Err(Error::invalid(path.display(), problem));
        }
        let create = |extension| OutputFile::create(&super::with_extension(path, extension), overwrite, context);
        let (values, counts, ids) = (OutputFile::create(path, overwrite, context)?, create("N.bin")?, create("id")?);
        let lines: String = samples.iter().map(|name| format!("{name}\t{name}\n")).collect();
        ids.file().write_all(lines.as_bytes()).map_err(|error| ids.failed(error))?;
        Ok(Self(Square::Gcta { values, counts, ids, len: samples.len() }))
    }

    /// A table with a line for each pair in the lower triangle, which `open` starts from its fields and its rows.
    pub fn pairs(labels: Labels, name: &str, open: impl FnOnce(&[Field], u64) -> Result<TableWriter>) -> Result<Self> {
        let side = |side| {
            labels.iter().map(move |(field, _)| Field { name: format!("{}_{side}", field.name), ..field.clone() })
        };
        let fields: Vec<_> = side("a").chain(side("b")).chain([Field::number(name, DataType::F64)]).collect();
        let len = labels[0].1.len() as u64;
        Ok(Self(Square::Pairs { table: open(&fields, len * (len + 1) / 2)?, labels }))
    }

    /// The memory that it takes beyond small buffers and a copy of a tile.
    pub fn bytes(&self) -> u64 {
        if let Square::Pairs { table, .. } = &self.0 { table.bytes() } else { 0 }
    }

    /// Whether it needs the tiles above the diagonal too.
    pub fn is_full(&self) -> bool {
        matches!(self.0, Square::NumPy { .. })
    }

    /// Adds the `values` of some rows and columns, in C order.
    pub fn put(&mut self, rows: Range<usize>, columns: Range<usize>, values: &[f64]) -> Result<()> {
        let narrowed = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
        let lower = rows.clone().zip(values.chunks(columns.len().max(1))).filter(|_| columns.start == 0);
        let mut lower = lower.map(|(row, values)| (row, &values[..values.len().min(row + 1)]));
        match &mut self.0 {
            Square::NumPy { array, .. } if array.data_type == DataType::F32 => {
                array.put(rows.start, columns, bytemuck::cast_slice(&narrowed(values)))
            }
            Square::NumPy { array, .. } => array.put(rows.start, columns, bytemuck::cast_slice(values)),
            Square::Gcta { values: file, .. } => {
                let triangle: Vec<f32> = lower.flat_map(|(_, values)| narrowed(values)).collect();
                file.file().write_all(bytemuck::cast_slice(&triangle)).map_err(|error| file.failed(error))
            }
            Square::Pairs { table, labels } => lower.try_for_each(|(row, values)| {
                let earlier = labels.iter().map(|(_, column)| column.slice(0..values.len()));
                let own = labels.iter().map(|(_, column)| column.take(std::iter::repeat_n(Some(row), values.len())));
                table
                    .push(&earlier.chain(own).chain([Values::Numbers(Numbers::from_slice(values))]).collect::<Vec<_>>())
            }),
        }
    }

    /// Completes the files, the matrix last. `sites` is the number that each value is a mean over.
    pub fn finish(self, sites: u64) -> Result<()> {
        match self.0 {
            Square::NumPy { array, labels } => labels.finish().and_then(|()| array.finish()),
            Square::Pairs { table, .. } => table.finish(),
            Square::Gcta { values, counts, ids, len } => {
                let (run, cells) = (vec![sites as f32; 1 << 16], len * (len + 1) / 2);
                for done in (0..cells).step_by(run.len()) {
                    let bytes = bytemuck::cast_slice(&run[..run.len().min(cells - done)]);
                    counts.file().write_all(bytes).map_err(|error| counts.failed(error))?;
                }
                [ids, counts, values].into_iter().try_for_each(OutputFile::finish)
            }
        }
    }
}
