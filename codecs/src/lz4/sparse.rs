use fearless_simd::prelude::*;

use super::decode::length;
use super::{MIN_MATCH, MORE};
use crate::canvas::Brush;

/// Paints a block on a canvas. Returns `None` if it is damaged.
#[inline(always)]
pub(crate) fn paint<S: Simd>(block: &[u8], padded: &mut Vec<u8>, brush: &mut Brush<S>) -> Option<()> {
    padded.clear();
    padded.extend_from_slice(block);
    padded.extend([0; 64]);
    let mut read = 0;
    loop {
        let token = usize::from(*block.get(read)?);
        read += 1;
        let literals = length(token >> 4, block, &mut read).ok()?;
        brush.literals(&padded[read..], literals)?;
        read += literals;
        if read == block.len() {
            return brush.is_done().then_some(());
        }
        let distance = u16::from_le_bytes(*block.get(read..)?.first_chunk()?);
        read += 2;
        brush.repeat(distance.into(), length(token & MORE, block, &mut read).ok()? + MIN_MATCH)?;
    }
}
