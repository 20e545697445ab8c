//! An AnnData object as an input. Its rows are fetched from Python as they are needed.

use std::ops::Range;
use std::path::PathBuf;

use cytearc_convert::counts::{Frame, Given, GivenMatrix, RowArray};
use cytearc_storage::counts::RowSource;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{DataType, Error, Result, SparseRows};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::arrays::{Borrowed, GivenColumn};
use crate::errors::raised;

/// The Python class `_given.Given`.
#[derive(FromPyObject)]
pub struct GivenAnnData<'py> {
    name: String,
    obs: GivenFrame,
    var: GivenFrame,
    raw_var: Option<GivenFrame>,
    matrices: Vec<(String, Matrix<'py>)>,
    arrays: Vec<(String, Vec<usize>, Py<PyAny>)>,
    frames: Vec<(String, GivenFrame)>,
    left_out: Vec<String>,
}

#[derive(FromPyObject)]
struct GivenFrame {
    index_name: String,
    rows: usize,
    /// For the index and each column, what returns a range of its rows.
    readers: Vec<Py<PyAny>>,
}

#[derive(FromPyObject)]
enum Matrix<'py> {
    Stored { file: PathBuf, path: String },
    Rows { shape: [usize; 2], dense: bool, starts: Option<PyReadonlyArray1<'py, u64>>, read: Py<PyAny> },
}

impl GivenAnnData<'_> {
    pub fn into_given(self, py: Python<'_>) -> PyResult<Given> {
        let Self { name, obs, var, raw_var, matrices, arrays, frames, left_out } = self;
        let matrix =
            |(path, matrix): (String, Matrix)| Ok((path.clone(), matrix.open(py, format!("{name} ({path})"))?));
        let array = |(name, shape, read): (String, Vec<usize>, Py<PyAny>)| {
            (name, RowArray::new(shape, move |rows| Ok(band(&read, rows)?.read_all()?.values)))
        };
        Ok(Given {
            obs: obs.open(py)?,
            var: var.open(py)?,
            raw_var: raw_var.map(|frame| frame.open(py)).transpose()?,
            matrices: matrices.into_iter().map(matrix).collect::<PyResult<_>>()?,
            arrays: arrays.into_iter().map(array).collect(),
            frames: frames.into_iter().map(|(name, frame)| Ok((name, frame.open(py)?))).collect::<PyResult<_>>()?,
            left_out,
            name,
        })
    }
}

fn call_for_column(py: Python<'_>, read: &Py<PyAny>, rows: Range<usize>) -> PyResult<ColumnSource> {
    read.bind(py).call1((rows.start, rows.end))?.extract::<GivenColumn>()?.into_source()
}

fn band(read: &Py<PyAny>, rows: Range<usize>) -> Result<ColumnSource> {
    Python::attach(|py| call_for_column(py, read, rows)).map_err(raised)
}

impl GivenFrame {
    fn open(self, py: Python<'_>) -> PyResult<Frame> {
        let column = |read: Py<PyAny>| {
            let empty = call_for_column(py, &read, 0..0)?;
            let mut column = ColumnSource::new(&empty.name, self.rows, move |rows| band(&read, rows)?.read_all());
            column.attributes = empty.attributes;
            Ok(column)
        };
        Ok(Frame {
            index_name: self.index_name,
            columns: self.readers.into_iter().map(column).collect::<PyResult<_>>()?,
        })
    }
}

impl Matrix<'_> {
    fn open(self, py: Python<'_>, place: String) -> PyResult<GivenMatrix> {
        Ok(match self {
            Self::Stored { file, path } => GivenMatrix::Stored { file, path },
            Self::Rows { shape, dense, starts, read } => {
                let mut empty = SparseRows::default();
                call_for_rows(py, &read, 0..0, &mut empty)?;
                let (data_type, starts) = (empty.values.data_type(), starts.map(|starts| starts.as_array().to_vec()));
                GivenMatrix::Rows { rows: Box::new(Rows { place, shape, data_type, starts, read }), dense }
            }
        })
    }
}

struct Rows {
    place: String,
    shape: [usize; 2],
    data_type: DataType,
    /// The entries before each row, if they are known.
    starts: Option<Vec<u64>>,
    read: Py<PyAny>,
}

fn call_for_rows(py: Python<'_>, read: &Py<PyAny>, rows: Range<usize>, out: &mut SparseRows) -> PyResult<()> {
    let (values, columns, indptr): (Borrowed, PyReadonlyArray1<u32>, PyReadonlyArray1<usize>) =
        read.bind(py).call1((rows.start, rows.end))?.extract()?;
    out.values.reuse(values.data_type, values.bytes().len() / values.data_type.size()).copy_from_slice(values.bytes());
    columns.as_slice()?.clone_into(&mut out.columns);
    indptr.as_slice()?.clone_into(&mut out.indptr);
    Ok(())
}

impl RowSource for Rows {
    fn place(&self) -> String {
        self.place.clone()
    }

    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts.as_ref().map_or(row as u64 * self.shape[1] as u64, |starts| starts[row])
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        Python::attach(|py| call_for_rows(py, &self.read, rows.clone(), out)).map_err(raised)?;
        let ends = [out.indptr.last().copied(), Some(out.values.len())];
        if out.rows() == rows.len() && out.indptr.is_sorted() && ends == [Some(out.columns.len()); 2] {
            return Ok(());
        }
        Err(Error::invalid(&self.place, format!("its rows {rows:?} are not a valid sparse matrix")))
    }
}
