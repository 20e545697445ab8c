//! Numbers, sparse rows and columns, to and from NumPy. Numbers leave without a copy.

use std::any::Any;

use cytearc_storage::table::{Column, ColumnSource};
use cytearc_storage::zarr::Attributes;
use cytearc_storage::{DataType, Element, Numbers, SparseRows, Values};
use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// What keeps the memory of an array alive.
#[pyclass(frozen)]
struct Owner(#[allow(dead_code)] Box<dyn Any + Send + Sync>);

/// A writable array over the memory that `bytes` finds in `owner`, which is dropped with the last view of it.
#[allow(unsafe_code)]
pub fn lend<'py, O: Send + Sync + 'static>(
    py: Python<'py>,
    owner: O,
    data_type: DataType,
    bytes: impl FnOnce(&mut O) -> &mut [u8],
) -> PyResult<Bound<'py, PyAny>> {
    let mut owner = std::sync::Arc::new(owner);
    let bytes = bytes(std::sync::Arc::get_mut(&mut owner).expect("it is new"));
    let (start, len) = (bytes.as_mut_ptr(), bytes.len());
    let owner = Bound::new(py, Owner(Box::new(owner)))?.into_any();
    // SAFETY: the bytes belong to the owner, which is on the heap, is the array's base, and is next touched
    // when it is dropped.
    let array = unsafe { PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(len, start), owner) };
    array.call_method1("view", (data_type.name(),))
}

/// Numbers as a flat array.
pub fn numbers(py: Python<'_>, numbers: Numbers) -> PyResult<Bound<'_, PyAny>> {
    let data_type = numbers.data_type();
    lend(py, numbers, data_type, Numbers::bytes_mut)
}

/// A vector as a flat array.
pub fn vector<T: Element>(py: Python<'_>, values: Vec<T>) -> PyResult<Bound<'_, PyAny>> {
    lend(py, values, T::DATA_TYPE, |values| bytemuck::cast_slice_mut(values))
}

/// Numbers as a flat array, and text as a list.
pub fn values(py: Python<'_>, values: Values) -> PyResult<Bound<'_, PyAny>> {
    match values {
        Values::Numbers(values) => numbers(py, values),
        Values::Text(text) => text.into_pyobject(py),
    }
}

/// A SciPy `csr_matrix` of these rows.
pub fn csr_matrix(py: Python<'_>, rows: SparseRows, width: usize) -> PyResult<Bound<'_, PyAny>> {
    let indptr = vector(py, rows.indptr.iter().map(|&at| at as i64).collect())?;
    let parts = (numbers(py, rows.values)?, vector(py, rows.columns)?, indptr, width);
    py.import("cytearc_engine._tables")?.call_method1("csr_matrix", parts)
}

/// A column as pandas holds it: an array, a nullable array or, if its attributes list `levels`, a categorical.
pub fn column<'py>(py: Python<'py>, column: Column, attributes: &Attributes) -> PyResult<Bound<'py, PyAny>> {
    let missing = column.missing.map(|missing| PyArray1::from_vec(py, missing));
    let levels = attributes.get("levels").map(ToString::to_string);
    let ordered = attributes.get("ordered").is_some_and(|ordered| *ordered == true);
    py.import("cytearc_engine._tables")?.call_method1("column", (values(py, column.values)?, missing, levels, ordered))
}

/// A flat, contiguous NumPy array of numbers, borrowed.
pub struct Borrowed<'py> {
    pub data_type: DataType,
    bytes: PyReadonlyArray1<'py, u8>,
}

impl<'py> FromPyObject<'_, 'py> for Borrowed<'py> {
    type Error = PyErr;

    fn extract(array: pyo3::Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array = array.py().import("cytearc_engine._tables")?.call_method1("flat", (array,))?;
        let name: String = array.getattr("dtype")?.getattr("name")?.extract()?;
        let data_type = DataType::from_name(&name).ok_or_else(|| {
            PyValueError::new_err(format!("an array of {name} cannot be stored: give numbers or text"))
        })?;
        Ok(Self { data_type, bytes: array.call_method1("view", ("uint8",))?.extract()? })
    }
}

impl Borrowed<'_> {
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_slice().expect("it was made contiguous")
    }

    pub fn to_numbers(&self) -> Numbers {
        Numbers::from_bytes(self.data_type, self.bytes())
    }

    /// The same bytes, for threads that outlive the call.
    pub fn keep(self) -> Kept {
        let (start, len) = (self.bytes().as_ptr().expose_provenance(), self.bytes().len());
        Kept { _array: self.bytes.as_any().clone().unbind(), start, len }
    }
}

/// The bytes of a NumPy array, which is kept alive.
pub struct Kept {
    _array: Py<PyAny>,
    start: usize,
    len: usize,
}

impl AsRef<[u8]> for Kept {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: NumPy neither frees nor moves the memory of an array that has a view, as this is.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.start), self.len) }
    }
}

/// The Python class `_tables.Column`, which is what `_tables.columns` makes of a data frame.
#[derive(FromPyObject)]
pub struct GivenColumn<'py> {
    name: String,
    numbers: Option<Borrowed<'py>>,
    text: Option<Vec<String>>,
    missing: Option<PyReadonlyArray1<'py, bool>>,
    attributes: String,
}

impl GivenColumn<'_> {
    pub fn into_source(self) -> PyResult<ColumnSource> {
        let values = match self.numbers {
            Some(numbers) => Values::Numbers(numbers.to_numbers()),
            None => Values::Text(self.text.unwrap_or_default()),
        };
        let missing = self.missing.map(|missing| missing.as_array().to_vec());
        let mut source = ColumnSource::from_values(&self.name, Column { values, missing });
        source.attributes =
            serde_json::from_str(&self.attributes).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(source)
    }
}
