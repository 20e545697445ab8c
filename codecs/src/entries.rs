/// Elements in each block of a chunk that is encoded from entries. One byte of each fits the L2 cache.
pub const BLOCK_LEN: usize = 1 << 17;

/// One non-zero byte of one element of a block: the sparse input of the encoder.
///
/// Nearly every count fits one byte, so a count of any type travels in four bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct ByteEntry(u32);

impl ByteEntry {
    /// Byte number `lane` (0 is the lowest) of the element at `position` in its block.
    #[inline(always)]
    pub fn new(position: usize, lane: usize, byte: u8) -> Self {
        debug_assert!(position < BLOCK_LEN && lane < 8);
        Self(((lane * BLOCK_LEN + position) as u32) << 8 | u32::from(byte))
    }

    /// The place of the byte when each lane has [`BLOCK_LEN`] bytes to itself.
    #[inline(always)]
    pub(crate) fn place_by_lane(self) -> usize {
        (self.0 >> 8) as usize % (8 * BLOCK_LEN)
    }

    /// The place of the byte among whole elements.
    #[inline(always)]
    pub(crate) fn place_by_element(self, item_size: usize) -> usize {
        self.place_by_lane() % BLOCK_LEN * item_size + self.lane()
    }

    #[inline(always)]
    pub(crate) fn lane(self) -> usize {
        self.place_by_lane() / BLOCK_LEN
    }

    #[inline(always)]
    pub(crate) fn byte(self) -> u8 {
        self.0 as u8
    }
}
