/// The Mersenne Twister as NumPy's `RandomState` seeds and uses it, so that control genes are the ones that
/// CyteArc and Scanpy draw.
pub struct Twister {
    state: [u32; WORDS],
    next: usize,
}

const WORDS: usize = 624;

impl Twister {
    pub fn new(seed: u32) -> Self {
        let mut state = [seed; WORDS];
        for at in 1..WORDS {
            state[at] = (state[at - 1] ^ state[at - 1] >> 30).wrapping_mul(1_812_433_253).wrapping_add(at as u32);
        }
        Self { state, next: 0 }
    }

    fn word(&mut self) -> u32 {
        let ahead = |by: usize| self.state[(self.next + by) % WORDS];
        let joined = ahead(0) & 1 << 31 | ahead(1) & u32::MAX >> 1;
        let mut word = ahead(397) ^ joined >> 1 ^ ((joined & 1) * 0x9908_B0DF);
        (self.state[self.next], self.next) = (word, (self.next + 1) % WORDS);
        word ^= word >> 11;
        word ^= word << 7 & 0x9D2C_5680;
        word ^= word << 15 & 0xEFC6_0000;
        word ^ word >> 18
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            let mask = u32::MAX >> (last as u32).leading_zeros();
            let mut draws = std::iter::repeat_with(|| (self.word() & mask) as usize);
            items.swap(last, draws.find(|&drawn| drawn <= last).unwrap_or(last));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_shuffles_as_numpy_does() {
        let mut items: Vec<u32> = (0..10).collect();
        super::Twister::new(0).shuffle(&mut items);
        assert_eq!(items, [2, 8, 4, 9, 1, 6, 7, 3, 0, 5]);
    }
}
