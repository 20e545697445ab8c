//! HDF5's global heap, which holds text of any length. The library follows it only for whole datasets of text.

use std::collections::HashMap;
use std::ops::Range;

use cytearc_storage::io::InputFile;

/// The bytes of a reference: the text's length, its collection's address and its number there.
pub const REFERENCE_BYTES: usize = 16;
/// The bytes before a collection's objects, and before each object.
const HEADER: usize = 16;
const MAX_COLLECTION: u64 = 16 << 20;

/// Keeps the last collection, as neighbouring rows nearly always share one.
#[derive(Default)]
pub struct Heap {
    address: Option<u64>,
    bytes: Vec<u8>,
    objects: HashMap<u64, Range<usize>>,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Heap {
    /// The bytes that `reference` points at, or `None` if they are not there.
    pub fn get(&mut self, file: &InputFile, reference: &[u8]) -> Option<&[u8]> {
        let (len, address) = (number(&reference[..4]), number(&reference[4..12]));
        if len == 0 {
            return Some(&[]);
        }
        if self.address != Some(address) {
            self.load(file, address)?;
        }
        self.bytes.get(self.objects.get(&number(&reference[12..]))?.clone())
    }

    fn load(&mut self, file: &InputFile, address: u64) -> Option<()> {
        let mut header = [0; HEADER];
        self.address = None;
        file.read_exact_at(&mut header, address).ok()?;
        let len = Some(number(&header[8..])).filter(|&len| header.starts_with(b"GCOL") && len <= MAX_COLLECTION)?;
        self.bytes.resize(len as usize, 0);
        file.read_exact_at(&mut self.bytes, address).ok()?;
        self.objects.clear();
        let mut at = HEADER;
        // Object 0 is the free space at the end.
        while let Some(header) = self.bytes.get(at..at + HEADER).filter(|header| header[..2] != [0, 0]) {
            let (start, size) = (at + HEADER, number(&header[8..]).min(len) as usize);
            self.objects.insert(number(&header[..2]), start..start + size);
            at = start + size.next_multiple_of(8);
        }
        self.address = Some(address);
        Some(())
    }
}
