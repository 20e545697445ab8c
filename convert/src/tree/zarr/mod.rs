//! Zarr folders and archives as trees.

mod records;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::Decoder;
use cytearc_storage::zarr::{Array, Attributes, Group, Node};
use cytearc_storage::{Absent, Error, Result, Values};

use super::{Dataset, Holds, Item, Tree};
use records::Structured;

pub struct Zarr(pub Group);

impl Tree for Zarr {
    fn place(&self, path: &str) -> String {
        self.0.store().place(path)
    }

    fn item(&self, path: &str) -> Result<Option<Item>> {
        if let Some(records) = Structured::open(self.0.store(), path)? {
            return Ok(Some(Item::Records(records.members.into_iter().map(|member| member.0).collect())));
        }
        for (at, _) in path.match_indices('/') {
            if let Some(records) = Structured::open(self.0.store(), &path[..at])? {
                return Ok(records.field(&path[at + 1..]).map(|field| Item::Dataset(Arc::new(field))));
            }
        }
        Ok(match self.0.child(path)? {
            Some(Node::Group(group)) => Some(Item::Group(group.names()?)),
            Some(Node::Array(array)) => {
                Some(Item::Dataset(Arc::new(ZarrDataset { place: array.place(), array: *array })))
            }
            None => None,
        })
    }

    fn attributes(&self, path: &str) -> Result<Attributes> {
        Ok(match self.0.child(path)? {
            Some(Node::Group(group)) => group.attributes,
            Some(Node::Array(array)) => array.attributes,
            None => Attributes::new(),
        })
    }
}

struct ZarrDataset {
    place: String,
    array: Array,
}

thread_local! {
    static DECODER: RefCell<Decoder> = RefCell::default();
}

impl ZarrDataset {
    fn values(&self, region: &[Range<usize>]) -> Result<Values> {
        DECODER.with_borrow_mut(|decoder| self.array.read_with(decoder, region))
    }
}

impl Dataset for ZarrDataset {
    fn place(&self) -> &str {
        &self.place
    }

    fn shape(&self) -> &[usize] {
        &self.array.spec().shape
    }

    fn chunks(&self) -> &[usize] {
        &self.array.spec().chunks
    }

    fn holds(&self) -> Holds {
        self.array.spec().element.data_type().map_or(Holds::Text, Holds::Numbers)
    }

    fn read_numbers(&self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let Values::Numbers(numbers) = self.values(region)? else {
            return Err(Error::damaged(&self.place, "it does not hold numbers"));
        };
        out.copy_from_slice(numbers.bytes());
        Ok(())
    }

    fn read_text(&self, rows: Range<usize>) -> Result<Vec<String>> {
        self.values(&self.region_of(rows)).map(Values::into_text)
    }

    fn absent(&self) -> Result<Option<Absent>> {
        Absent::of(&self.array)
    }

    fn reader_bytes(&self) -> u64 {
        4 * self.array.spec().chunk_bytes() as u64 + self.array.stream_bytes() / 2
    }
}
