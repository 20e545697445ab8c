use std::ops::AddAssign;

const EMPTY: u32 = u32::MAX;

/// Sums by key, in a table that is as small as the keys at hand allow, so that it stays in the cache.
#[derive(Default)]
pub(super) struct Tally<V> {
    table: Vec<(u32, V)>,
    /// The places in use, in the order in which their keys came.
    used: Vec<u32>,
    len: usize,
}

impl<V: Copy + Default + AddAssign> Tally<V> {
    /// The memory for this many keys.
    pub fn bytes(keys: usize) -> u64 {
        (Self::places(keys) * (size_of::<(u32, V)>() + 4)) as u64
    }

    fn places(keys: usize) -> usize {
        (keys + keys / 2).max(1024).next_power_of_two()
    }

    /// Forgets all sums, and takes those of `entries`, which have at most `keys` distinct keys.
    #[inline(always)]
    pub fn count(&mut self, keys: usize, entries: impl Iterator<Item = (u32, V)>) {
        self.used[..self.len].iter().for_each(|&at| self.table[at as usize] = (EMPTY, V::default()));
        let places = Self::places(keys);
        if self.table.len() < places {
            *self = Self { table: Vec::new(), used: Vec::new(), len: 0 };
            (self.table, self.used) = (vec![(EMPTY, V::default()); places], vec![0; places]);
        }
        let (table, used, mut len) = (&mut self.table[..places], &mut self.used[..], 0);
        let shift = 32 - places.ilog2();
        entries.for_each(
            #[inline(always)]
            |(key, value)| {
                let mut at = (key.wrapping_mul(0x9E37_79B1) >> shift) as usize;
                // Whether a key is new cannot be predicted, so no branch asks that alone.
                while (table[at].0 ^ key).min(!table[at].0) != 0 {
                    at = (at + 1) & (places - 1);
                }
                used[len] = at as u32;
                len += usize::from(table[at].0 == EMPTY);
                table[at].0 = key;
                table[at].1 += value;
            },
        );
        self.len = len;
    }

    /// Each key with its sum, in the order in which they came.
    #[inline(always)]
    pub fn sums(&self) -> impl ExactSizeIterator<Item = (u32, V)> + Clone {
        self.used[..self.len].iter().map(|&at| self.table[at as usize])
    }
}
