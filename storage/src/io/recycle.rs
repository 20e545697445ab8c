//! Read buffers that a thread uses again. The allocator would hand their pages back, and fault them in anew.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::Bytes;

/// The allocator keeps smaller ones by itself.
const SMALLEST: usize = 16 << 10;

thread_local! {
    /// The latest comes last. It is `None` unless the thread is recycling.
    static SPARE: RefCell<Option<Vec<Vec<u8>>>> = const { RefCell::new(None) };
}

/// While it lives, the thread that made it keeps the buffers of its local reads.
pub(crate) struct Recycling(PhantomData<*const ()>);

impl Recycling {
    /// The most that is kept.
    pub const BYTES: usize = 2 << 20;
}

impl Default for Recycling {
    fn default() -> Self {
        SPARE.set(Some(Vec::new()));
        Self(PhantomData)
    }
}

impl Drop for Recycling {
    fn drop(&mut self) {
        SPARE.set(None);
    }
}

/// `len` bytes to read into.
pub(super) fn take(len: usize) -> Vec<u8> {
    let reused = SPARE.with_borrow_mut(|spare| {
        let spare = spare.as_mut().filter(|_| len >= SMALLEST)?;
        let fit = spare.iter().rposition(|buffer| (len..=len + len / 2).contains(&buffer.capacity()));
        let mut buffer = fit.map_or_else(|| Vec::with_capacity(len + len / 8), |fit| spare.remove(fit));
        buffer.resize(len, 0);
        Some(buffer)
    });
    reused.unwrap_or_else(|| vec![0; len])
}

/// The bytes of a buffer that has been filled.
pub(super) fn share(buffer: Vec<u8>) -> Bytes {
    match buffer.len() >= SMALLEST && SPARE.with_borrow(Option::is_some) {
        true => Bytes::from_owner(Lent(buffer)),
        false => buffer.into(),
    }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // A thread that is ending has nowhere to keep it.
        let _ = SPARE.try_with(|spare| {
            let Some(spare) = &mut *spare.borrow_mut() else { return };
            spare.push(std::mem::take(&mut self.0));
            while spare.iter().map(Vec::capacity).sum::<usize>() > Recycling::BYTES {
                spare.remove(0);
            }
        });
    }
}
