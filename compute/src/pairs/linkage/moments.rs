//! Unbiased estimates of the Hill-Robertson moments (Ragsdale and Gravel 2020), for eight pairs at a time.
//!
//! Their numerators reach the fourth power of the sample size, so all is in floats.

use fearless_simd::{f64x8, prelude::*};

/// The moments of two populations, by the names and in the order of the `moments` package.
pub const MOMENTS: [&str; 15] = [
    "DD_0_0",
    "DD_0_1",
    "DD_1_1",
    "Dz_0_0_0",
    "Dz_0_0_1",
    "Dz_0_1_1",
    "Dz_1_0_0",
    "Dz_1_0_1",
    "Dz_1_1_1",
    "pi2_0_0_0_0",
    "pi2_0_0_0_1",
    "pi2_0_0_1_1",
    "pi2_0_1_0_1",
    "pi2_0_1_1_1",
    "pi2_1_1_1_1",
];

/// One over the ways to draw one, two, three and four of `n` in order, or 0 where there is no way.
#[derive(Clone, Copy)]
pub(super) struct Inverses<S: Simd>([f64x8<S>; 4]);

impl<S: Simd> Inverses<S> {
    #[inline(always)]
    pub fn new(n: f64x8<S>) -> Self {
        let (zero, one) = (f64x8::splat(n.simd, 0.0), f64x8::splat(n.simd, 1.0));
        let (mut inverses, mut ways) = ([zero; 4], one);
        for (drawn, inverse) in inverses.iter_mut().enumerate() {
            ways *= n - drawn as f64;
            *inverse = ways.simd_gt(0.0).select(one / ways, zero);
        }
        Self(inverses)
    }
}

/// One population's haplotypes at two sites.
#[derive(Clone, Copy)]
pub(super) struct Table<S: Simd> {
    /// Those with alleles 11, 10, 01 and 00.
    cells: [f64x8<S>; 4],
    /// Those with allele 1 and with allele 0, at the left site and at the right one.
    left: [f64x8<S>; 2],
    right: [f64x8<S>; 2],
    /// n² times D.
    x: f64x8<S>,
    inverses: [f64x8<S>; 4],
}

impl<S: Simd> Table<S> {
    /// From the haplotypes with allele 1 at both sites, at the left and at the right, of the `n` called at both.
    #[inline(always)]
    pub fn new([a, p, q, n]: [f64x8<S>; 4], Inverses(inverses): Inverses<S>) -> Self {
        let cells = [a, p - a, q - a, n - p - q + a];
        Self { cells, left: [p, n - p], right: [q, n - q], x: n * a - p * q, inverses }
    }

    /// r², and 1 where it is defined. Both are 0 elsewhere.
    #[inline(always)]
    pub fn r2(&self) -> [f64x8<S>; 2] {
        let (zero, variances) = (f64x8::splat(self.x.simd, 0.0), self.left_pairs() * self.right_pairs());
        let defined = variances.simd_gt(0.0);
        [defined.select(self.x * self.x / variances, zero), defined.select(zero + 1.0, zero)]
    }

    #[inline(always)]
    fn left_pairs(&self) -> f64x8<S> {
        self.left[0] * self.left[1]
    }

    #[inline(always)]
    fn right_pairs(&self) -> f64x8<S> {
        self.right[0] * self.right[1]
    }

    /// n(1 - 2p) and n(1 - 2q).
    #[inline(always)]
    fn skews(&self) -> [f64x8<S>; 2] {
        [self.left[1] - self.left[0], self.right[1] - self.right[0]]
    }

    /// The estimate of (1 - 2p)(1 - 2q), times the ways to draw two.
    #[inline(always)]
    fn z(&self) -> f64x8<S> {
        let ([a, b, c, d], [u, v]) = (self.cells, self.skews());
        u * v - (a + d - b - c)
    }

    /// DD, Dz and pi2.
    #[inline(always)]
    fn within(&self) -> [f64x8<S>; 3] {
        let ([a, b, c, d], x, inverse) = (self.cells, self.x, self.inverses[3]);
        let (ad, bc, alike, unlike) = (a * d, b * c, a + d, b + c);
        let all_pairs = self.left_pairs() * self.right_pairs();
        [
            (x * x - ad * (alike - 1.0) - bc * (unlike - 1.0)) * inverse,
            (x * self.z() + (ad + bc) * 2.0) * inverse,
            (all_pairs - ad * (alike + unlike * 3.0 - 1.0) - bc * (unlike + alike * 3.0 - 1.0)) * inverse,
        ]
    }

    /// With D from this population: Dz with one frequency from `other`, Dz with both, and pi2 with one draw from it.
    #[inline(always)]
    fn toward(&self, other: &Self) -> [f64x8<S>; 3] {
        let ([a, b, c, d], [p, not_p], [q, not_q]) = (self.cells, self.left, self.right);
        let ([u, v], [other_u, other_v], pairs) = (self.skews(), other.skews(), self.left_pairs());
        let three_and_one = self.inverses[2] * other.inverses[0] * 0.5;
        let draws =
            other.right[0] * (pairs * not_q - b * not_p - d * p) + other.right[1] * (pairs * q - a * not_p - c * p);
        [
            self.x * (u * other_v + v * other_u) * three_and_one,
            self.x * other.z() * (self.inverses[1] * other.inverses[1]),
            draws * three_and_one,
        ]
    }

    /// The ways to draw two haplotypes, one for its left allele and one for its right, for each of `cells`.
    #[inline(always)]
    fn apart(&self) -> [f64x8<S>; 4] {
        let ([a, b, c, d], [p, not_p], [q, not_q]) = (self.cells, self.left, self.right);
        [p * q - a, p * not_q - b, not_p * q - c, not_p * not_q - d]
    }
}

/// Each of [`MOMENTS`] for the tables of one or two populations.
#[inline(always)]
pub(super) fn of<S: Simd>(tables: &[Table<S>]) -> [f64x8<S>; 15] {
    let (s, zero) = (&tables[0], f64x8::splat(tables[0].x.simd, 0.0));
    let [dd_s, dz_s, pi2_s] = s.within();
    let Some(t) = tables.get(1) else {
        let mut moments = [zero; 15];
        (moments[0], moments[3], moments[9]) = (dd_s, dz_s, pi2_s);
        return moments;
    };
    let ([dd_t, dz_t, pi2_t], [dz_sst, dz_stt, pi2_ssst], [dz_tst, dz_tss, pi2_sttt]) =
        (t.within(), s.toward(t), t.toward(s));
    let (two_and_two, first, second) = (s.inverses[1] * t.inverses[1], s.apart(), t.apart());
    let dd_st = s.x * t.x * two_and_two;
    let pi2_sstt = (s.left_pairs() * t.right_pairs() + t.left_pairs() * s.right_pairs()) * two_and_two * 0.5;
    let crosswise = first[0] * second[3] + first[1] * second[2] + first[2] * second[1] + first[3] * second[0];
    let pi2_stst = crosswise * two_and_two * 0.25;
    [
        dd_s, dd_st, dd_t, dz_s, dz_sst, dz_stt, dz_tss, dz_tst, dz_t, pi2_s, pi2_ssst, pi2_sstt, pi2_stst, pi2_sttt,
        pi2_t,
    ]
}
