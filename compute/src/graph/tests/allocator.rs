//! An allocator that counts what each thread holds.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static HELD_AND_PEAK: Cell<(isize, isize)> = const { Cell::new((0, 0)) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (held, peak) = HELD_AND_PEAK.get();
    HELD_AND_PEAK.set((held + change, peak.max(held + change)));
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The system's allocator keeps a header with each.
        count(layout.size() as isize + 16);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize) - 16);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `step` returns, and the most that this thread allocated meanwhile.
pub fn with_peak<T>(step: impl FnOnce() -> T) -> (T, u64) {
    HELD_AND_PEAK.set((0, 0));
    (step(), HELD_AND_PEAK.get().1 as u64)
}

/// The most that this thread has allocated since it started, or since [`with_peak`] last did.
#[allow(dead_code)]
pub fn peak() -> u64 {
    HELD_AND_PEAK.get().1 as u64
}
