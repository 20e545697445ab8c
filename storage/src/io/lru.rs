use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

/// A map that lets go of what was used longest ago once its weights pass a limit. The newest entry always stays.
pub(super) struct Lru<K, V> {
    entries: HashMap<K, (V, u64)>,
    /// Each key with its weight, by the turn in which it was last used.
    order: BTreeMap<u64, (K, u64)>,
    turn: u64,
    weight: u64,
    limit: u64,
}

impl<K: Clone + Eq + Hash, V> Lru<K, V> {
    pub fn new(limit: u64) -> Self {
        Self { entries: HashMap::new(), order: BTreeMap::new(), turn: 0, weight: 0, limit }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (value, turn) = self.entries.get_mut(key)?;
        self.turn += 1;
        let moved = self.order.remove(&std::mem::replace(turn, self.turn))?;
        self.order.insert(self.turn, moved);
        Some(value)
    }

    /// Like [`get`](Self::get), but it does not count as a use.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    #[cfg(feature = "remote")]
    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }

    pub fn insert(&mut self, key: K, value: V, weight: u64) {
        self.remove(&key);
        while self.weight + weight > self.limit
            && let Some((oldest, _)) = self.order.values().next().cloned()
        {
            self.remove(&oldest);
        }
        (self.turn, self.weight) = (self.turn + 1, self.weight + weight);
        self.order.insert(self.turn, (key.clone(), weight));
        self.entries.insert(key, (value, self.turn));
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (value, turn) = self.entries.remove(key)?;
        self.weight -= self.order.remove(&turn)?.1;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let mut lru = Lru::new(10);
        (0..3).for_each(|key| lru.insert(key, key, 3));
        lru.get(&0);
        lru.insert(3, 3, 4);
        assert_eq!([0, 1, 2, 3].map(|key| lru.get(&key).is_some()), [true, false, true, true]);
        lru.insert(4, 4, 99);
        assert_eq!([3, 4].map(|key| lru.get(&key).is_some()), [false, true]);
    }
}
