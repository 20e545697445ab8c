//! The variance components of Weir and Cockerham (1984) for two populations, from the diploids with both calls.

use cytearc_compute::pairs::Genotypes;
use cytearc_compute::{Calls, HaplotypeSet, Haplotypes};

/// One population at one site.
#[derive(Default, Clone)]
pub(super) struct Diploids {
    called: u64,
    /// Each allele, with its copies and its heterozygotes.
    alleles: Vec<(u64, [u64; 2])>,
}

impl Diploids {
    /// Counts the gathered set with this `number`, which holds both alleles of its samples.
    pub fn count(&mut self, haplotypes: &Haplotypes, row: usize, (number, set): (usize, &HaplotypeSet)) {
        let calls = haplotypes.calls(row, number);
        let count = |ones: &[u64]| {
            let [some, both, missing] = Genotypes::count(Calls { ones, ..calls });
            (set.samples[0].len() as u64 - missing, [some + both, some - both])
        };
        let (called, ones @ [copies, heterozygotes]) = count(calls.ones);
        self.called = called;
        self.alleles.clear();
        self.alleles.push((1, ones));
        if !haplotypes.has_others(row, number..number + 1) {
            return self.alleles.push((0, [2 * called - copies, heterozygotes]));
        }
        let mut zeros = set.everyone();
        let mut remove = |row: &[u64]| zeros.iter_mut().zip(row).for_each(|(zeros, word)| *zeros &= !word);
        remove(calls.ones);
        remove(calls.missing);
        for (allele, carriers) in haplotypes.others(row, number) {
            remove(carriers);
            self.alleles.push((allele, count(carriers).1));
        }
        self.alleles.push((0, count(&zeros).1));
    }

    fn of(&self, allele: u64) -> Option<[u64; 2]> {
        self.alleles.iter().find(|found| found.0 == allele).map(|found| found.1)
    }

    /// The component between the populations and the sum of all three, over all alleles.
    pub fn components(&self, other: &Self) -> [f64; 2] {
        let (n1, n2) = (self.called as f64, other.called as f64);
        let (total, mean) = (n1 + n2, (n1 + n2) / 2.0);
        if n1 == 0.0 || n2 == 0.0 || total < 3.0 {
            return [0.0; 2];
        }
        let corrected = total - (n1 * n1 + n2 * n2) / total;
        let only_other = other.alleles.iter().filter(|found| self.of(found.0).is_none());
        self.alleles.iter().chain(only_other).fold([0.0; 2], |[between, all], &(allele, _)| {
            let [first, second] = [self, other].map(|own| own.of(allele).unwrap_or_default().map(|count| count as f64));
            let (p, heterozygosity) = ((first[0] + second[0]) / (2.0 * total), (first[1] + second[1]) / total);
            let apart = first[0] / (2.0 * n1) - second[0] / (2.0 * n2);
            let variance = n1 * n2 / total * apart * apart / mean;
            let spread = p * (1.0 - p) - variance / 2.0;
            let a = mean / corrected * (variance - (spread - heterozygosity / 4.0) / (mean - 1.0));
            let b = mean / (mean - 1.0) * (spread - (2.0 * mean - 1.0) / (4.0 * mean) * heterozygosity);
            [between + a, all + a + b + heterozygosity / 2.0]
        })
    }
}
