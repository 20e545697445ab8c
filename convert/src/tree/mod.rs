//! A file of nested groups and datasets, whatever holds it.

mod field;
mod hdf5;
mod heap;
mod zarr;

use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::io::join;
use cytearc_storage::zarr::Attributes;
use cytearc_storage::{Absent, DataType, Error, Numbers, Result, Values};
pub use hdf5::Hdf5;
pub use zarr::Zarr;

/// What lies at a path of a tree.
pub enum Item {
    /// A group, with the names of its children.
    Group(Vec<String>),
    /// A dataset of records, with the names of its fields in order. Each is a child.
    Records(Vec<String>),
    Dataset(Arc<dyn Dataset>),
}

pub trait Tree {
    /// The place of `path`, for messages.
    fn place(&self, path: &str) -> String;

    /// The item at `path`, if there is one. The root is `""`.
    fn item(&self, path: &str) -> Result<Option<Item>>;

    /// The attributes of the item at `path`.
    fn attributes(&self, path: &str) -> Result<Attributes>;

    fn find_dataset(&self, path: &str) -> Result<Option<Arc<dyn Dataset>>> {
        Ok(if let Some(Item::Dataset(dataset)) = self.item(path)? { Some(dataset) } else { None })
    }

    /// The dataset at `path`, which the file must have.
    fn dataset(&self, path: &str) -> Result<Arc<dyn Dataset>> {
        self.find_dataset(path)?.ok_or_else(|| Error::damaged(self.place(""), format!("it has no dataset '{path}'")))
    }

    /// The names of the children of `path`, which are none unless it is a group or holds records.
    fn children(&self, path: &str) -> Result<Vec<String>> {
        Ok(if let Some(Item::Group(names) | Item::Records(names)) = self.item(path)? { names } else { Vec::new() })
    }

    /// The paths of the children of all these groups.
    fn paths_in(&self, groups: &[&str]) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for group in groups {
            paths.extend(self.children(group)?.iter().map(|name| join(group, name)));
        }
        Ok(paths)
    }
}

/// What a dataset holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Numbers(DataType),
    Text,
    /// References or anything else that is not read.
    Other,
}

pub trait Dataset: Send + Sync {
    /// Where it is, for messages.
    fn place(&self) -> &str;

    fn shape(&self) -> &[usize];

    /// The shape that is decoded at a time.
    fn chunks(&self) -> &[usize];

    fn holds(&self) -> Holds;

    /// Fills `out` with the little-endian numbers of `region`, in C order.
    fn read_numbers(&self, region: &[Range<usize>], out: &mut [u8]) -> Result<()>;

    /// Some rows of text.
    fn read_text(&self, rows: Range<usize>) -> Result<Vec<String>>;

    /// The length of the first axis.
    fn rows(&self) -> usize {
        self.shape().first().copied().unwrap_or(1)
    }

    /// The type of its numbers, which it must hold.
    fn data_type(&self) -> Result<DataType> {
        match self.holds() {
            Holds::Numbers(data_type) => Ok(data_type),
            _ => Err(Error::damaged(self.place(), "it does not hold numbers")),
        }
    }

    /// The memory that a read holds besides its result.
    fn reader_bytes(&self) -> u64 {
        3 * (self.chunks().iter().product::<usize>() * self.data_type().map_or(8, DataType::size)) as u64
    }

    /// The memory that it holds while it is open.
    fn index_bytes(&self) -> u64 {
        0
    }

    /// The chunks that are not stored, where its format cannot tell whether they were left out or lost.
    fn absent(&self) -> Result<Option<Absent>> {
        Ok(None)
    }

    /// The region of some whole rows.
    fn region_of(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        let mut region: Vec<_> = self.shape().iter().map(|&len| 0..len).collect();
        region.splice(..region.len().min(1), [rows]);
        region
    }

    /// Sets `out` to some rows of numbers.
    fn read_into(&self, rows: Range<usize>, out: &mut Numbers) -> Result<()> {
        let region = self.region_of(rows);
        self.read_numbers(&region, out.reuse(self.data_type()?, region.iter().map(Range::len).product()))
    }

    /// Some rows of numbers or text.
    fn read(&self, rows: Range<usize>) -> Result<Values> {
        if self.holds() == Holds::Text {
            return self.read_text(rows).map(Values::Text);
        }
        let mut numbers = Numbers::default();
        self.read_into(rows, &mut numbers).map(|()| Values::Numbers(numbers))
    }

    /// Some rows of whole numbers.
    fn read_integers(&self, rows: Range<usize>) -> Result<Vec<i64>> {
        let mut numbers = Numbers::default();
        self.read_into(rows, &mut numbers).map(|()| numbers.to_i64())
    }
}
