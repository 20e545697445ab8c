//! Products of standardised dosages, by table.

use fearless_simd::{f64x8, prelude::*, u64x8};

use super::dosages::Scores;
use super::products::STRIP;
use super::related::{CommonSites, Rows};

/// The rows that are summed together.
pub(super) const LANES: usize = 16;
/// The strips of columns that are summed together.
const COLUMN_STRIPS: usize = 80;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Lanes([[f64; 8]; LANES / 8]);

/// Each site has its own weight, which rules out counting bits. Instead, a table holds what four sites add to
/// sixteen rows for every state of a column there, so that one addition does the work of four multiplications.
#[derive(Default)]
pub(super) struct Lookups {
    tables: Vec<[Lanes; 256]>,
    sums: Vec<[Lanes; STRIP]>,
}

impl Lookups {
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, sites: &CommonSites, rows: Rows<f64>) {
        const ZERO: Lanes = Lanes([[0.0; 8]; LANES / 8]);
        let own = rows.first / STRIP;
        self.tables.resize(4, [ZERO; 256]);
        for (number, strips) in sites.strips[..=own].chunks(COLUMN_STRIPS).enumerate() {
            self.sums.clear();
            self.sums.resize(strips.len(), [ZERO; STRIP]);
            for (half, scores) in sites.scores.chunks(16).enumerate() {
                let (word, shift) = (half / 2, half as u32 % 2 * 32);
                let part = rows.first % STRIP / LANES * (LANES / 8);
                let tables: &mut [[Lanes; 256]; 4] = self.tables.first_chunk_mut().expect("there are four");
                for (group, table) in tables.iter_mut().enumerate() {
                    let scores = [0, 1, 2, 3].map(|at| scores.get(4 * group + at).copied().unwrap_or_default());
                    for lanes in 0..LANES / 8 {
                        let states = sites.strips[own][word].load(simd, part + lanes) >> (shift + 8 * group as u32);
                        fill(simd, table, lanes, states, &scores, sites.has_missing);
                    }
                }
                for (sums, strip) in self.sums.iter_mut().zip(strips) {
                    for (sum, states) in sums.iter_mut().zip(&strip[word].0) {
                        let [a, b, c, d] = ((states >> shift) as u32).to_le_bytes().map(usize::from);
                        for (lanes, sum) in sum.0.iter_mut().enumerate() {
                            let load =
                                |table: usize, at: usize| f64x8::load_array_ref(simd, &tables[table][at].0[lanes]);
                            (f64x8::load_array_ref(simd, sum)
                                + ((load(0, a) + load(1, b)) + (load(2, c) + load(3, d))))
                            .store_slice(sum);
                        }
                    }
                }
            }
            for (strip, sums) in self.sums.iter().enumerate() {
                for (cells, row) in rows.cells.iter_mut().zip(rows.first..) {
                    let cells = cells.iter_mut().skip((number * COLUMN_STRIPS + strip) * STRIP);
                    cells.zip(sums).for_each(|(cell, sum)| *cell += sum.0.as_flattened()[row % LANES]);
                }
            }
        }
    }
}

/// Fills eight lanes of a table, for rows whose states at four sites are the low byte of `states`.
#[inline(always)]
fn fill<S: Simd>(
    simd: S,
    table: &mut [Lanes; 256],
    lanes: usize,
    states: u64x8<S>,
    scores: &[Scores; 4],
    has_missing: bool,
) {
    let mut terms = [[f64x8::splat(simd, 0.0); 4]; 4];
    for (site, (terms, scores)) in terms.iter_mut().zip(scores).enumerate() {
        let states = states >> (2 * site as u32) & 3;
        let mut own = f64x8::splat(simd, 0.0);
        for state in [0, 1, 3] {
            own = states.simd_eq(state as u64).select(f64x8::splat(simd, scores[state]), own);
        }
        terms.iter_mut().zip(scores).for_each(|(term, &score)| *term = own * score);
    }
    const ALL: [usize; 16] = [0, 1, 3, 4, 5, 7, 12, 13, 15, 2, 6, 8, 9, 10, 11, 14];
    // The first nine are the pairs of states without a missing call.
    let pairs = &ALL[..if has_missing { 16 } else { 9 }];
    let mut low = [terms[0][0]; 16];
    for &pair in pairs {
        low[pair] = terms[0][pair % 4] + terms[1][pair / 4];
    }
    for &high in pairs {
        let upper = terms[2][high % 4] + terms[3][high / 4];
        for &pair in pairs {
            (low[pair] + upper).store_slice(&mut table[16 * high + pair].0[lanes]);
        }
    }
}
