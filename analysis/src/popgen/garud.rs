/// The statistics of Garud and others (2015), from the frequencies of the distinct haplotypes.
///
/// A missing call is one more allele, and a haplotype without any call is left out. With none left, the count
/// is 0 and the others are NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Garud {
    /// The chance that two haplotypes, drawn with replacement, are the same.
    pub h1: f64,
    /// That with the two commonest taken as one.
    pub h12: f64,
    /// That with the three commonest taken as one.
    pub h123: f64,
    /// The share of H1 that is not from the commonest.
    pub h2_h1: f64,
    /// The distinct haplotypes.
    pub count: usize,
}

impl Garud {
    /// From the copies of each, in falling order.
    pub(super) fn new(sizes: &[u32]) -> Self {
        let size = |rank: usize| sizes.get(rank).map_or(0, |&size| u64::from(size));
        let (total, h1) = (0..sizes.len()).map(size).fold((0, 0), |(total, h1), size| (total + size, h1 + size * size));
        let h12 = h1 + 2 * size(0) * size(1);
        let h123 = h12 + 2 * size(2) * (size(0) + size(1));
        let [h1_share, h12, h123] = [h1, h12, h123].map(|pairs| pairs as f64 / (total * total) as f64);
        Self { h1: h1_share, h12, h123, h2_h1: (h1 - size(0) * size(0)) as f64 / h1 as f64, count: sizes.len() }
    }
}
