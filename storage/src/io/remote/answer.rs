use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use object_store::UpdateVersion;

use super::failure::{Failure, Outcome};
use crate::io::Bytes;

/// What tells one content of an object from the next.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Version {
    pub len: u64,
    /// Its tag or time, if the server gives either.
    pub mark: Option<String>,
    /// What a conditional write quotes.
    pub tag: Option<UpdateVersion>,
}

/// Some of an object, as a server sent it.
pub(super) struct Answer {
    pub version: Version,
    pub body: Body,
}

pub(super) enum Body {
    /// With the offset of the first.
    Bytes(u64, Bytes),
    /// The whole object, from a server that ignores ranges.
    File(Arc<File>),
}

impl Body {
    /// Room for a body that is said to have `len` bytes.
    pub fn buffer(len: u64) -> Vec<u8> {
        Vec::with_capacity(len.min(64 << 20) as usize)
    }
}

impl Answer {
    /// The answer whose `bytes` should be this `range` of the object.
    pub fn new(version: Version, range: Range<u64>, bytes: Vec<u8>) -> Outcome<Self> {
        match range.start + bytes.len() as u64 == range.end {
            true => Ok(Self { version, body: Body::Bytes(range.start, bytes.into()) }),
            false => Err(Failure::passing("the answer was cut short")),
        }
    }

    /// These bytes of the object, if it has them in memory.
    pub fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let Body::Bytes(start, bytes) = &self.body else { return None };
        let (first, end) = (range.start.checked_sub(*start)? as usize, (range.end - start) as usize);
        (end <= bytes.len()).then(|| bytes.slice(first..end))
    }
}
