//! The blocks of a frame, found from their headers.

use std::ops::Range;

pub(super) const MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// The most bytes that a block decodes to.
pub(super) const MAX_BLOCK: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Raw = 0,
    Run = 1,
    Compressed = 2,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Block {
    pub kind: Kind,
    /// The decoded length of a raw or run-length block.
    pub len: usize,
    /// Its bytes in the frame, after its three-byte header.
    pub body: Range<usize>,
}

/// Calls `visit` with each block of a frame of `size` bytes that has no checksum and no dictionary.
/// Returns `None` for anything else, or if `visit` does.
#[inline(always)]
pub(super) fn for_each_block(frame: &[u8], size: usize, mut visit: impl FnMut(Block) -> Option<()>) -> Option<()> {
    let descriptor = *frame.strip_prefix(&MAGIC)?.first().filter(|&descriptor| descriptor & 0x0F == 0)?;
    let single_segment = usize::from(descriptor >> 5 & 1);
    let stated = frame.get(6 - single_segment..)?.get(..[single_segment, 2, 4, 8][usize::from(descriptor >> 6)])?;
    let stated_size =
        stated.iter().rfold(0, |size, &byte| size << 8 | usize::from(byte)) + if stated.len() == 2 { 256 } else { 0 };
    if !stated.is_empty() && stated_size != size {
        return None;
    }
    let mut at = 6 - single_segment + stated.len();
    loop {
        let &[a, b, c] = frame.get(at..)?.first_chunk()?;
        let header = u32::from_le_bytes([a, b, c, 0]) as usize;
        let (kind, len) = (*[Kind::Raw, Kind::Run, Kind::Compressed].get(header >> 1 & 3)?, header >> 3);
        let body = at + 3..at + 3 + if kind == Kind::Run { 1 } else { len };
        at = body.end;
        (at <= frame.len() && len <= MAX_BLOCK).then_some(())?;
        visit(Block { kind, len, body })?;
        if header & 1 == 1 {
            return (at == frame.len()).then_some(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: [u8; 15] = [
        0x28, 0xB5, 0x2F, 0xFD, 0x20, 7, // one segment of seven bytes
        0x10, 0, 0, 9, 8, // two raw bytes
        0x2B, 0, 0, 0, // last, five zeros
    ];

    #[test]
    fn finds_blocks_and_refuses_a_wrong_length() {
        let mut blocks = Vec::new();
        let keep = |block: Block| {
            blocks.push((block.kind, block.len, block.body));
            Some(())
        };
        assert_eq!(for_each_block(&FRAME, 7, keep), Some(()));
        assert_eq!(blocks, [(Kind::Raw, 2, 9..11), (Kind::Run, 5, 14..15)]);
        assert_eq!(
            [(&FRAME[..14], 7), (&FRAME[..], 8)].map(|(frame, size)| for_each_block(frame, size, |_| Some(()))),
            [None; 2]
        );
    }
}
