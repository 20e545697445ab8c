use std::ops::Range;
use std::path::Path;

use cytearc_codecs::{Decoder, EntryReader};
use cytearc_layout::DataType;

use crate::zarr::{Array, Group};
use crate::{Context, Error, Result};

/// A reference sequence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contig {
    /// Its name.
    pub name: String,
    /// Its length in bases, if that is known.
    pub length: Option<u64>,
}

/// A named set of samples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Population {
    /// Its name.
    pub name: String,
    /// The indices of its samples.
    pub samples: Vec<usize>,
}

/// A VCZ that is open for reading.
pub struct Vcz {
    /// Its root group, which holds every field.
    pub root: Group,
    /// Its contigs.
    pub contigs: Vec<Contig>,
    /// `variant_position`: each variant's POS, counted from 1.
    pub positions: Array,
    /// `variant_contig`: each variant's index into `contigs`.
    pub variant_contigs: Array,
    calls: Option<Array>,
}

impl Vcz {
    /// Opens the store at a path or a URL.
    pub fn open(path: impl AsRef<Path>, context: &Context) -> Result<Self> {
        Self::new(Group::open_path(path, context)?)
    }

    /// Whether `root` looks like a VCZ.
    pub fn is_at(root: &Group) -> Result<bool> {
        let has = |name: &str| match root.names() {
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::Unsupported) => Ok(root.child(name)?.is_some()),
            names => names.map(|names| names.iter().any(|found| found == name)),
        };
        Ok(root.attributes.contains_key("vcf_zarr_version") || has("variant_position")? || has("call_genotype")?)
    }

    /// Opens the store whose root this is.
    pub fn new(root: Group) -> Result<Self> {
        root.expect(["variant_position", "variant_contig", "call_genotype", "contig_id", "contig_length", "sample_id"]);
        if !Self::is_at(&root)? {
            return Err(Error::invalid(
                root.place(),
                "it is not a VCZ, as it has no variant_position: make one with `cytearc-convert vcf`",
            ));
        }
        let (positions, variant_contigs) = (root.array("variant_position")?, root.array("variant_contig")?);
        let calls = root.find_array("call_genotype")?;
        let variants = positions.spec().shape.first().copied();
        for (array, axes) in [(&positions, 1), (&variant_contigs, 1)].into_iter().chain(calls.iter().zip([3])) {
            let spec = array.spec();
            let is_whole =
                spec.element.data_type().is_some_and(|data_type| data_type.is_signed() || data_type.is_unsigned());
            if spec.shape.len() != axes || spec.shape.first().copied() != variants || !is_whole {
                let problem = format!("it must be {axes}-dimensional, of whole numbers, with a row for each variant");
                return Err(Error::damaged(array.place(), problem));
            }
        }
        let (names, lengths) = (root.array("contig_id")?, root.find_array("contig_length")?);
        [&positions, &variant_contigs].into_iter().chain(&lengths).for_each(|array| array.expect_rows(0..1));
        let names = names.read_all()?.into_text();
        let lengths = lengths.map(|array| array.read_integers(0..names.len())).transpose()?;
        let length = |at: usize| {
            lengths.as_ref().map(|lengths| lengths[at]).filter(|&length| length > 0).map(i64::cast_unsigned)
        };
        let contigs = names.into_iter().enumerate().map(|(at, name)| Contig { name, length: length(at) }).collect();
        Ok(Self { root, contigs, positions, variant_contigs, calls })
    }

    /// The number of variants.
    pub fn variants(&self) -> usize {
        self.positions.spec().shape[0]
    }

    /// `call_genotype`: variants by samples by ploidy. A missing allele is -1, and one that a call does not have is -2.
    pub fn calls(&self) -> Result<&Array> {
        let problem = "it has no genotypes (call_genotype): convert a VCF that has the GT field";
        self.calls.as_ref().ok_or_else(|| Error::invalid(self.root.place(), problem))
    }

    /// The names of its samples.
    pub fn sample_ids(&self) -> Result<Vec<String>> {
        let array = self.root.array("sample_id")?;
        match self.calls.as_ref().map(|calls| calls.spec().shape[1]) {
            Some(samples) if array.spec().shape != [samples] => {
                Err(Error::damaged(array.place(), format!("it does not name the {samples} samples of call_genotype")))
            }
            _ => Ok(array.read_all()?.into_text()),
        }
    }

    /// The alleles of some variants and samples, in C order with the ploidy last.
    pub fn read_genotypes(&self, variants: Range<usize>, samples: Range<usize>) -> Result<Vec<i16>> {
        let calls = self.calls()?;
        let spec = calls.spec();
        let (ploidy, data_type) = (spec.shape[2], spec.element.data_type().unwrap_or(DataType::I8));
        let region = [variants.clone(), samples.clone(), 0..ploidy];
        let chunks = calls.stream_region(&region)?;
        let (mut decoder, mut reader) = (Decoder::default(), EntryReader::default());
        let mut alleles = vec![0; variants.len() * samples.len() * ploidy];
        let row_len = spec.chunks[1] * spec.chunks[2];
        for chunk in chunks {
            let chunk = chunk?;
            let origin = [0, 1, 2].map(|axis| chunk.at[axis] * spec.chunks[axis]);
            let rows = variants.start.saturating_sub(origin[0]) * row_len..(variants.end - origin[0]) * row_len;
            calls.for_each_block(&mut decoder, &chunk, &[rows], |block| {
                let (places, patterns) = reader.entries(block);
                for (&place, &pattern) in places.iter().zip(patterns) {
                    let element = block.elements().start + place as usize;
                    let variant = origin[0] + element / row_len;
                    let (sample, slot) =
                        (origin[1] + element % row_len / spec.chunks[2], origin[2] + element % spec.chunks[2]);
                    if variants.contains(&variant) && samples.contains(&sample) && slot < ploidy {
                        let at = ((variant - variants.start) * samples.len() + sample - samples.start) * ploidy + slot;
                        alleles[at] = if data_type == DataType::I8 { (pattern as i8).into() } else { pattern as i16 };
                    }
                }
            })?;
        }
        calls.check_unchanged().map(|()| alleles)
    }
}
