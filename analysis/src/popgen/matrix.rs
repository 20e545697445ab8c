//! Some haplotypes of a region, held in memory.

use cytearc_compute::{Classes, HaplotypeSet};
use cytearc_storage::codecs::simd::set_bits;
use cytearc_storage::layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Device, Numbers, Result, Values};

use super::cohort::numbered;
use super::pass::{Band, Counted, Needs, Pass, Site};
use super::r2::{Collector, site_fields};
use super::{Cohort, Garud, R2, R2Options};

/// The alleles of chosen haplotypes at a cohort's variants, in a bit each, and in no room where all are REF.
///
/// With N samples in the store, haplotype `h` is allele `h / N` of sample `h % N`.
pub struct HaplotypeMatrix<'a> {
    cohort: &'a Cohort<'a>,
    haplotypes: Vec<usize>,
    set: HaplotypeSet,
    /// The column of each bit of a row.
    columns: Vec<usize>,
    bands: Vec<Band>,
    bytes: u64,
}

impl<'a> Cohort<'a> {
    /// The haplotypes of some ascending samples, in the order that [`materialize`](Self::materialize) numbers
    /// them: all first alleles, then all second ones.
    pub fn haplotypes_of(&self, samples: &[usize]) -> Result<Vec<usize>> {
        let all = self.vcz.calls()?.spec().shape[1];
        Ok([0, all].into_iter().flat_map(|slot| samples.iter().map(move |sample| slot + sample)).collect())
    }

    /// Keeps the chunks that hold its calls in memory, still compressed, for as long as its store is open.
    /// Any cohort of that store with [`Streaming::Always`](super::Streaming::Always) then reads them from there.
    pub fn hold(&self, context: &Context) -> Result<()> {
        let mut needs = Needs::default();
        needs.counted = Counted::Populations;
        Pass::new(self, needs, "loading calls")?.load_if(0, |_| true, context).map(drop)
    }

    /// The row in the store and the POS of each variant that counts. No call is read, unless only complete ones do.
    pub fn sites(&self, context: &Context) -> Result<(Vec<i64>, Vec<i64>)> {
        let (held, mut sites) = (32 * self.variants() as u64, <(Vec<_>, Vec<_>)>::default());
        let pass = Pass::new(self, Needs::default(), "reading positions")?;
        pass.admit(held, context)?;
        let kept = |band: Band| {
            let site =
                |(_, row): (usize, usize)| ((band.counts.rows.start + row) as i64, band.sites[row].position as i64);
            band.kept().map(site).collect::<Vec<_>>()
        };
        pass.run(held, &Context { device: Device::Cpu, ..context.clone() }, kept, |own| {
            sites.extend(own);
            Ok(())
        })?;
        Ok(sites)
    }

    /// Reads these haplotypes, in this order, from only the chunks that hold them.
    pub fn materialize(&'a self, haplotypes: &[usize], context: &Context) -> Result<HaplotypeMatrix<'a>> {
        if self.fields.polarises() {
            return Err(self.invalid("haplotypes keep the store's own numbers of alleles: leave out --ancestral"));
        }
        let (set, mut order) = (numbered(self.vcz, haplotypes)?, Vec::from_iter(0..haplotypes.len()));
        order.sort_by_key(|&column| haplotypes[column]);
        let slots = order.split_at(set.samples[0].len());
        let mut columns = vec![0; 64 * set.words()];
        for (slot, own) in [slots.0, slots.1].into_iter().enumerate() {
            columns[set.bit(slot, 0)..][..own.len()].copy_from_slice(own);
        }

        let mut needs = Needs::default();
        needs.gather(&set);
        let pass = Pass::new(self, needs, "gathering haplotypes")?;
        pass.admit(0, context).map_err(|over| self.blame_mask(over))?;
        let (room, mut bands, mut bytes) = (pass.room(0, context), Vec::new(), 0);
        let shrunk =
            |mut band: Band| (band.counts.haplotypes.shrink() + (band.sites.len() * size_of::<Site>()) as u64, band);
        pass.run(room.resources.free(), context, shrunk, |(own, band)| {
            let (span, _) = band.runs[0];
            let step = || {
                format!(
                    "holding {} haplotypes up to {}:{}",
                    haplotypes.len(),
                    self.contig(span),
                    band.sites[0].position
                )
            };
            bytes += own;
            let remedy = Some("choose a smaller region or fewer haplotypes".into());
            room.resources.admit(bytes, step).map_err(|over| OverBudget { remedy, ..over })?;
            bands.push(band);
            Ok(())
        })?;
        Ok(HaplotypeMatrix { cohort: self, haplotypes: haplotypes.into(), set, columns, bands, bytes })
    }
}

impl HaplotypeMatrix<'_> {
    /// Its memory.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The haplotype in each column.
    pub fn haplotypes(&self) -> &[usize] {
        &self.haplotypes
    }

    /// The contig and the POS of each variant.
    pub fn sites(&self) -> impl Iterator<Item = (&str, u64)> {
        self.bands
            .iter()
            .flat_map(|band| band.kept().map(|(span, row)| (self.cohort.contig(span), band.sites[row].position)))
    }

    /// The columns of [`labels`](Self::labels).
    pub fn fields(&self) -> [Field; 3] {
        site_fields()
    }

    /// The [`sites`](Self::sites), in batches of columns.
    pub fn labels(&self) -> impl Iterator<Item = [Values; 3]> {
        self.bands.iter().map(|band| {
            let site =
                |(span, row): (usize, usize)| (self.cohort.contig(span).to_owned(), band.sites[row].position as i64);
            let (contigs, positions): (_, Vec<_>) = band.kept().map(site).unzip();
            let variants: Vec<_> = band.kept().map(|(_, row)| (band.counts.rows.start + row) as i64).collect();
            [Values::Text(contigs), positions.into(), variants.into()]
        })
    }

    /// Each population of the cohort, with its columns here.
    pub fn sample_sets(&self) -> Result<Vec<(&str, Vec<usize>)>> {
        let all = self.cohort.vcz.calls()?.spec().shape[1];
        let columns = |set: &HaplotypeSet| {
            let is_in = |haplotype: usize| set.samples[haplotype / all].binary_search(&(haplotype % all)).is_ok();
            (0..self.haplotypes.len()).filter(|&column| is_in(self.haplotypes[column])).collect()
        };
        let populations = self.cohort.populations.iter().zip(&self.cohort.sets);
        Ok(populations.map(|(population, set)| (&population.name[..], columns(set))).collect())
    }

    /// The store's samples that have both their haplotypes here, in ascending order.
    pub fn individuals(&self) -> Vec<usize> {
        self.set.individuals()
    }

    /// Calls `visit` with the alleles of up to `variants` at a time, in C order as `i8`. One that is not called is -1.
    pub fn for_each_batch(&self, variants: usize, mut visit: impl FnMut(&Numbers) -> Result<()>) -> Result<()> {
        let width = self.haplotypes.len();
        for band in &self.bands {
            for sites in band.kept().collect::<Vec<_>>().chunks(variants.max(1)) {
                let mut batch = Numbers::zeros(DataType::I8, sites.len() * width);
                for (alleles, &site) in batch.as_mut_slice().chunks_mut(width).zip(sites) {
                    self.expand(band, site, alleles)?;
                }
                visit(&batch)?;
            }
        }
        Ok(())
    }

    fn expand(&self, band: &Band, (span, row): (usize, usize), alleles: &mut [i8]) -> Result<()> {
        let calls = band.counts.haplotypes.calls(row, 0);
        let others =
            band.counts.haplotypes.others(row, 0).map(|(allele, carriers)| (i8::try_from(allele).ok(), carriers));
        for (allele, carriers) in [(Some(1), calls.ones), (Some(-1), calls.missing)].into_iter().chain(others) {
            let place = || format!("{}:{}", self.cohort.contig(span), band.sites[row].position);
            let allele =
                allele.ok_or_else(|| self.cohort.invalid(format!("{} has an allele above 127: mask it", place())))?;
            for (columns, &word) in self.columns.chunks(64).zip(carriers) {
                set_bits(word).for_each(|bit| alleles[columns[bit]] = allele);
            }
        }
        Ok(())
    }

    /// Its sites that pass the filter, ready for r².
    pub fn r2(&self, options: &R2Options, context: &Context) -> Result<R2> {
        let (picker, mut sites) = Collector::new(self.cohort, &self.set, options, &mut Needs::default())?;
        self.bands.iter().try_for_each(|band| sites.add(picker.part(band, |_, _| true), context))?;
        sites.finish().filled(self.cohort)
    }

    /// Garud's statistics over all its variants.
    pub fn garud(&self) -> Garud {
        let mut classes = Classes::new(self.set.words());
        for band in &self.bands {
            band.kept().for_each(|(_, row)| classes.add_site(&band.counts.haplotypes, row, 0));
        }
        Garud::new(&classes.sizes(&self.set.everyone()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use cytearc_storage::Draft;
    use cytearc_storage::io::MemoryStore;
    use cytearc_storage::vcz::{Contig, Header, Population, Variants, Vcz, VczWriter};
    use cytearc_storage::zarr::Group;

    use super::*;
    use crate::popgen::Selection;

    #[test]
    fn a_subset_keeps_its_order_its_populations_and_its_real_individuals() -> Result<()> {
        let (store, context) = (Arc::new(MemoryStore::default()), Context::new()?);
        let header =
            Header::new(["a", "b", "c", "d"].map(String::from).into(), vec![Contig { name: "1".into(), length: None }]);
        let mut writer = VczWriter::new(Draft::in_store(store.clone())?, header)?;
        let genotypes = [[0, 1, 1, 1, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0, 1, 0], [0, -1, 2, 0, 1, 0, 0, 0]].concat();
        writer.push(&Variants {
            contig: 0,
            positions: &[5, 6, 7],
            alleles: &[&["A", "C", "G"][..]; 3],
            genotypes: &genotypes,
            phased: true,
        })?;
        writer.finish()?;
        let vcz = Vcz::new(Group::open_root(store)?)?;
        let populations = [("odd", vec![1, 3]), ("even", vec![0, 2])]
            .map(|(name, samples)| Population { name: name.into(), samples });
        let cohort = Cohort::new(&vcz, Selection { populations: populations.into(), ..Default::default() }, &context)?;
        assert_eq!(cohort.haplotypes_of(&[1, 3])?, [1, 3, 5, 7]);

        let (matrix, mut alleles) = (cohort.materialize(&[7, 4, 1, 3, 6], &context)?, Vec::new());
        matrix.for_each_batch(2, |batch| {
            alleles.extend_from_slice(batch.as_slice::<i8>());
            Ok(())
        })?;
        assert_eq!(alleles, [[0, 1, 1, 1, 0], [0, 1, 0, 1, 0], [0, -1, 2, 0, 0]].concat());
        assert_eq!(matrix.sample_sets()?, [("odd", vec![0, 2, 3]), ("even", vec![1, 4])]);
        assert_eq!(matrix.individuals(), [3]);
        assert_eq!(
            matrix.garud(),
            Garud { h1: 7.0 / 25.0, h12: 11.0 / 25.0, h123: 17.0 / 25.0, h2_h1: 3.0 / 7.0, count: 4 }
        );
        let mut r2 = Vec::new();
        matrix.r2(&R2Options::default(), &context)?.run(true, &context, |_, _, values| {
            r2.extend_from_slice(values);
            Ok(())
        })?;
        assert_eq!(r2, [0.0, 4.0 / 9.0, 4.0 / 9.0, 0.0]);
        assert!(matrix.r2(&R2Options { dosages: true, ..Default::default() }, &context).is_err());
        assert!([&[8][..], &[1, 1], &[]].iter().all(|bad| cohort.materialize(bad, &context).is_err()));
        Ok(())
    }
}
