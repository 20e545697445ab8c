//! The structures of the HDF5 file format, in the versions that HDF5 1.8 reads. Addresses and lengths have 8 bytes.

use cytearc_storage::DataType;

pub(super) const UNDEFINED: u64 = u64::MAX;
pub(super) const SUPERBLOCK_BYTES: usize = 48;
/// A string's length, its heap and its number there.
pub(super) const STRING_BYTES: usize = 16;
/// The children of a node of a chunk index.
pub(super) const FANOUT: usize = 64;

/// Joins little-endian numbers and slices of bytes.
macro_rules! bytes {
    ($($part:expr),* $(,)?) => { [$(bytemuck::cast_slice::<_, u8>(&$part[..])),*].concat() };
}

/// A message of an object header: its type and its body.
pub(super) type Message = (u8, Vec<u8>);

/// Bob Jenkins's lookup3, which closes every block of metadata.
fn checksum(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        let mut words = [0u32; 3];
        bytemuck::cast_slice_mut(&mut words)[..block.len()].copy_from_slice(block);
        state = [0, 1, 2].map(|at| state[at].wrapping_add(words[at]));
        if blocks.peek().is_some() {
            for (round, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let [x, y, z] = [round % 3, (round + 1) % 3, (round + 2) % 3];
                state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(turn);
                state[z] = state[z].wrapping_add(state[y]);
            }
        } else {
            for (round, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
                let [x, z] = [(round + 2) % 3, (round + 1) % 3];
                state[x] = (state[x] ^ state[z]).wrapping_sub(state[z].rotate_left(turn));
            }
        }
    }
    state[2]
}

fn checked(block: Vec<u8>) -> Vec<u8> {
    bytes![block, [checksum(&block)]]
}

pub(super) fn superblock(end: u64, root: u64) -> Vec<u8> {
    checked(bytes![b"\x89HDF\r\n\x1a\n", [2u8, 8, 8, 0], [0, UNDEFINED, end, root]])
}

/// `None` if a message passes the format's limit of 64 KiB.
pub(super) fn object_header(messages: &[Message]) -> Option<Vec<u8>> {
    let framed = |(kind, body): &Message| Some(bytes![[*kind], [u16::try_from(body.len()).ok()?], [0u8], body]);
    let body = messages.iter().map(framed).collect::<Option<Vec<_>>>()?.concat();
    Some(checked(bytes![b"OHDR", [2u8, 2], [body.len() as u32], body]))
}

/// The type of numbers as h5py writes it, or of UTF-8 strings of any length.
pub(super) fn datatype(data_type: Option<DataType>) -> Vec<u8> {
    let Some(data_type) = data_type else {
        return bytes![[0x19u8, 1, 1, 0], [STRING_BYTES as u32], datatype(Some(DataType::U8))];
    };
    let (size, bits) = (data_type.size() as u32, 8 * data_type.size() as u8);
    let exponent: u8 = match data_type {
        DataType::Bool => {
            return bytes![[0x18u8, 2, 0, 0], [1u32], datatype(Some(DataType::I8)), b"FALSE\0\0\0TRUE\0\0\0\0\0\x01"];
        }
        DataType::F16 => 5,
        DataType::F32 => 8,
        DataType::F64 => 11,
        _ => return bytes![[0x10, 8 * u8::from(data_type.is_signed()), 0, 0], [size], [0, u16::from(bits)]],
    };
    let (fraction, bias) = (bits - 1 - exponent, (1u32 << (exponent - 1)) - 1);
    bytes![[0x11, 0x20, bits - 1, 0], [size], [0, u16::from(bits)], [fraction, exponent, 0, fraction], [bias]]
}

/// The type of a record whose `fields` all have one type, of `size` bytes.
pub(super) fn compound(fields: &[String], field_type: &[u8], size: usize) -> Vec<u8> {
    let total = (fields.len() * size) as u32;
    let field = |(at, name): (usize, &String)| {
        bytes![name.as_bytes(), [0u8], (at * size).to_le_bytes()[..total.ilog2() as usize / 8 + 1], field_type]
    };
    bytes![
        [0x36u8],
        [fields.len() as u16],
        [0u8],
        [total],
        fields.iter().enumerate().flat_map(field).collect::<Vec<_>>()
    ]
}

fn dataspace(shape: &[usize]) -> Vec<u8> {
    bytes![
        [2, shape.len() as u8, 0, u8::from(!shape.is_empty())],
        shape.iter().map(|&len| len as u64).collect::<Vec<_>>()
    ]
}

/// What every dataset has: its shape, its type and that it has no fill value.
pub(super) fn dataset(shape: &[usize], datatype: Vec<u8>, is_chunked: bool) -> Vec<Message> {
    vec![(0x01, dataspace(shape)), (0x03, datatype), (0x05, vec![3, if is_chunked { 0x0B } else { 0x0A }])]
}

pub(super) fn contiguous(address: u64, len: u64) -> Message {
    (0x08, bytes![[3u8, 1], [address, len]])
}

pub(super) fn chunked(index: u64, chunks: &[usize], size: usize) -> Message {
    let lengths: Vec<u32> = chunks.iter().chain([&size]).map(|&len| len as u32).collect();
    (0x08, bytes![[3, 2, lengths.len() as u8], [index], lengths])
}

pub(super) fn shuffle_and_deflate(size: usize, level: u32) -> Message {
    (0x0B, bytes![[2u8, 2], [2u16, 1, 1], [size as u32], [1u16, 1, 1], [level]])
}

pub(super) fn attribute(name: &str, data_type: Option<DataType>, shape: &[usize], data: &[u8]) -> Message {
    let (datatype, dataspace) = (datatype(data_type), dataspace(shape));
    let sizes = [name.len() + 1, datatype.len(), dataspace.len()].map(|len| len as u16);
    (0x0C, bytes![[3u8, 0], sizes, [1u8], name.as_bytes(), [0u8], datatype, dataspace, data])
}

/// What makes an object a group whose links are in its own header.
pub(super) fn group() -> Vec<Message> {
    vec![(0x02, bytes![[0u8, 0], [UNDEFINED; 2]]), (0x0A, vec![0, 0])]
}

pub(super) fn link(name: &str, address: u64) -> Message {
    (0x06, bytes![[1u8, 0x11, 1], [name.len() as u16], name.as_bytes(), [address]])
}

/// A global heap of fewer than 65,536 strings, and the references to them once it is at `address`.
pub(super) fn heap(text: &[String], address: u64) -> (Vec<u8>, Vec<u8>) {
    const SMALLEST: usize = 4096;
    let (mut heap, mut references) = (bytes![b"GCOL\x01\0\0\0", [0u64]], Vec::with_capacity(STRING_BYTES * text.len()));
    for (string, number) in text.iter().zip(1u64..) {
        heap.extend_from_slice(bytemuck::cast_slice(&[number, string.len() as u64]));
        heap.extend_from_slice(string.as_bytes());
        heap.resize(heap.len().next_multiple_of(8), 0);
        references.extend_from_slice(bytemuck::cast_slice(&[
            string.len() as u32,
            address as u32,
            (address >> 32) as u32,
            number as u32,
        ]));
    }
    // Object 0 is the free space, with its own header.
    let size = SMALLEST.max(heap.len() + 16);
    heap.extend_from_slice(bytemuck::cast_slice(&[0, (size - heap.len()) as u64]));
    heap.resize(size, 0);
    heap[8..16].copy_from_slice(&(size as u64).to_le_bytes());
    (heap, references)
}

/// A chunk, or a node of the index of chunks.
#[derive(Clone, Copy)]
pub(super) struct Child {
    pub address: u64,
    /// The first row and the bytes of its first chunk.
    pub row: u64,
    pub len: u32,
}

/// The bytes of every node of the index of an array with this many `axes`.
pub(super) fn index_node_bytes(axes: usize) -> usize {
    24 + 8 * FANOUT + (FANOUT + 1) * (16 + 8 * axes)
}

/// A node of a B-tree over `children`, which reach up to row `end`.
pub(super) fn index_node(level: u8, siblings: [u64; 2], children: &[Child], end: u64, axes: usize) -> Vec<u8> {
    let key = |len: u32, row: u64| bytes![[len, 0], [row], vec![0u64; axes]];
    let entries: Vec<u8> = children.iter().flat_map(|own| bytes![key(own.len, own.row), [own.address]]).collect();
    let mut node = bytes![b"TREE", [1, level], [children.len() as u16], siblings, entries, key(0, end)];
    node.resize(index_node_bytes(axes), 0);
    node
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checksum_is_lookup3() {
        assert_eq!(super::checksum(b"Four score and seven years ago"), 0x1777_0551);
    }
}
