use cytearc_codecs::Compressor;
use cytearc_layout::DataType;

use super::{Axis, Contig, Layout, RegionIndex};
use crate::zarr::{Appender, Attributes, ElementType};
use crate::{Draft, Error, Numbers, Result, Values};

/// What is fixed before the first variant.
#[derive(Debug, Clone)]
pub struct Header {
    /// The names of the samples.
    pub samples: Vec<String>,
    /// The contigs.
    pub contigs: Vec<Contig>,
    /// The alleles in a call.
    pub ploidy: usize,
    /// The most alleles that a variant has, with the reference.
    pub max_alleles: usize,
    /// The chunks and the compression. It cannot have shards.
    pub layout: Layout,
}

impl Header {
    /// A header for diploid calls with up to four alleles, in bio2zarr's chunks.
    pub fn new(samples: Vec<String>, contigs: Vec<Contig>) -> Self {
        Self { samples, contigs, ploidy: 2, max_alleles: 4, layout: Layout::default() }
    }
}

/// Consecutive variants of one contig.
#[derive(Debug, Clone, Copy)]
pub struct Variants<'a> {
    /// The index of the contig.
    pub contig: usize,
    /// The POS of each, ascending.
    pub positions: &'a [u32],
    /// The alleles of each, with the reference first.
    pub alleles: &'a [&'a [&'a str]],
    /// Variants by samples by ploidy: an allele's index, -1 if it is missing, or -2 in a shorter call.
    pub genotypes: &'a [i8],
    /// Whether the calls are phased.
    pub phased: bool,
}

/// Writes a VCZ of genotypes, in order of contig and position. It holds one row of chunks in memory.
pub struct VczWriter {
    header: Header,
    compressor: Compressor,
    /// In the order that `push` fills them.
    arrays: Vec<Appender>,
    index: RegionIndex,
    last: (usize, u32),
    /// Dropped last, when no write is in flight any more.
    draft: Draft,
}

impl VczWriter {
    /// Starts a store.
    pub fn new(mut draft: Draft, header: Header) -> Result<Self> {
        let compressor = header.layout.apply(&mut draft)?;
        // Their number is not known yet, and must not shrink their chunk.
        let (variants, samples) = (("variants", header.layout.variant_chunk()), ("samples", header.samples.len()));
        let (ploidy, alleles) = (("ploidy", header.ploidy), ("alleles", header.max_alleles));
        let number = ElementType::Number;
        let arrays: [(_, _, &[_]); 7] = [
            ("variant_contig", number(DataType::I32), &[variants]),
            ("variant_position", number(DataType::I32), &[variants]),
            ("variant_length", number(DataType::I32), &[variants]),
            ("variant_allele", ElementType::Utf8, &[variants, alleles]),
            ("call_genotype", number(DataType::I8), &[variants, samples, ploidy]),
            ("call_genotype_mask", number(DataType::Bool), &[variants, samples, ploidy]),
            ("call_genotype_phased", number(DataType::Bool), &[variants, samples]),
        ];
        let start = |(name, element, axes): (&str, ElementType, &[Axis])| {
            Appender::new(&draft, name, header.layout.spec(axes, element), compressor)
        };
        let arrays = arrays.into_iter().map(start).collect::<Result<_>>()?;
        Ok(Self {
            index: RegionIndex::new(header.layout.variant_chunk()),
            header,
            compressor,
            arrays,
            last: (0, 0),
            draft,
        })
    }

    /// Adds the next variants.
    pub fn push(&mut self, variants: &Variants) -> Result<()> {
        self.check(variants).map_err(|problem| Error::invalid(self.draft.store().location(), problem))?;
        let (count, width) = (variants.positions.len(), self.header.max_alleles);
        let lengths: Vec<i32> = variants.alleles.iter().map(|alleles| alleles[0].len() as i32).collect();
        for (&position, &length) in variants.positions.iter().zip(&lengths) {
            self.index.push(variants.contig as i64, position.into(), length.into());
            self.last = (variants.contig, position);
        }
        let padded =
            variants.alleles.iter().flat_map(|alleles| (0..width).map(|at| alleles.get(at).unwrap_or(&"").to_string()));
        let missing: Vec<bool> = variants.genotypes.iter().map(|&allele| allele < 0).collect();
        let values = [
            Values::from(vec![variants.contig as i32; count]),
            Values::from(variants.positions.iter().map(|&position| position as i32).collect::<Vec<_>>()),
            Values::from(lengths),
            Values::Text(padded.collect()),
            Values::Numbers(Numbers::from_slice(variants.genotypes)),
            Values::Numbers(Numbers::from_bools(&missing)),
            Values::Numbers(Numbers::from_bools(&vec![variants.phased; count * self.header.samples.len()])),
        ];
        self.arrays.iter_mut().zip(values).try_for_each(|(array, values)| array.push(&values))
    }

    fn check(&self, variants: &Variants) -> std::result::Result<(), String> {
        let Header { samples, contigs, ploidy, max_alleles, .. } = &self.header;
        let (count, row_len) = (variants.positions.len(), samples.len() * ploidy);
        if variants.contig >= contigs.len()
            || variants.alleles.len() != count
            || variants.genotypes.len() != count * row_len
        {
            return Err(format!(
                "{count} variants need a known contig, {count} lists of alleles and {row_len} alleles each"
            ));
        }
        let mut last = self.last;
        for ((&position, alleles), calls) in
            variants.positions.iter().zip(variants.alleles).zip(variants.genotypes.chunks(row_len))
        {
            let variant = || format!("the variant at {}:{position}", contigs[variants.contig].name);
            if (variants.contig, position) < last || position > i32::MAX as u32 {
                return Err(format!("{} is out of order, or past 2^31: sort by contig and position", variant()));
            }
            let (lowest, highest) =
                calls.iter().fold((0, 0), |(low, high), &allele| (allele.min(low), allele.max(high)));
            if alleles.len() > *max_alleles || lowest < -2 || highest as usize >= alleles.len() {
                return Err(format!(
                    "{} has more than {max_alleles} alleles, or a call of one that it does not list",
                    variant()
                ));
            }
            last = (variants.contig, position);
        }
        Ok(())
    }

    /// Writes the rest and commits the store.
    pub fn finish(self) -> Result<()> {
        let Header { samples, contigs, layout, .. } = self.header;
        self.arrays.into_iter().try_for_each(|array| array.finish(Attributes::new()))?;
        self.index.write(&self.draft, self.compressor)?;
        layout.commit(self.draft, samples, &contigs, &[("PASS".into(), "All filters passed".into())], Attributes::new())
    }
}
