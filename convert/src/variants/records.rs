//! All the records that have been read, as batches of columns.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use cytearc_storage::spill::Spool;
use cytearc_storage::vcz::Region;
use cytearc_storage::{Context, Error, Result};

use super::ImportOptions;
use super::builder::{Ascent, Batch, Seen, Shared};
use super::choice::sample_columns;
use super::header::Header;
use super::schema::Schema;
use crate::text::parse_regions;

/// Batches are kept in memory up to this many bytes, or a quarter of the budget. Spilling costs little.
const RESIDENT_BYTES: u64 = 256 << 20;

/// About what a contig takes in the schema, beside its name.
pub(super) const CONTIG_BYTES: usize = 256;

pub(super) struct Records<'a> {
    pub options: &'a ImportOptions,
    pub schema: Mutex<Schema>,
    pub spool: Spool,
    pub regions: Vec<Region>,
    /// The store's samples, once the first input has been opened.
    pub samples: Option<Vec<String>>,
    pub gathered: Gathered,
}

/// What the threads have handed in, in order.
#[derive(Default)]
pub(super) struct Gathered {
    pub batches: Vec<Batch>,
    pub seen: Vec<Seen>,
    /// The pieces of input so far, counting each header as one.
    pub pieces: usize,
    /// The memory of the batches' indexes, and the most that it may be.
    pub index_bytes: u64,
    resident_bytes: u64,
}

impl Gathered {
    pub fn add(&mut self, (batches, seen): (Vec<Batch>, Vec<Seen>), context: &Context) -> Result<()> {
        self.seen.resize(self.seen.len().max(seen.len()), Seen::default());
        self.seen.iter_mut().zip(&seen).for_each(|(all, more)| all.merge(more));
        let bytes = |batch: &Batch| {
            2 * size_of::<Batch>() + 4 * batch.bucket_count + size_of::<Ascent>() * batch.ascents.capacity()
        };
        self.index_bytes += batches.iter().map(bytes).sum::<usize>() as u64;
        self.batches.extend(batches);
        self.pieces += 1;
        // The readers have the other half.
        let step = || format!("indexing the contigs and {} batches of records", self.batches.len());
        Ok(context.resources.admit(2 * (self.resident_bytes + self.index_bytes), step)?)
    }
}

impl<'a> Records<'a> {
    pub fn new(options: &'a ImportOptions, context: &Context) -> Result<Self> {
        let resident_bytes = RESIDENT_BYTES.min(context.resources.free() / 4);
        let (spool, gathered) = (
            Spool::new(resident_bytes, 0, &context.resources)?,
            Gathered { resident_bytes, pieces: 1, ..Gathered::default() },
        );
        Ok(Self { options, schema: Mutex::new(Schema::new()), spool, regions: Vec::new(), samples: None, gathered })
    }

    /// Takes in an input's header, and returns what its readers share and where they hand in their records.
    pub fn open(&mut self, header: &Header, place: &str) -> Result<(Shared<'_>, &mut Gathered)> {
        let (options, refuse) = (self.options, |problem| Error::invalid(place, problem));
        if self.samples.is_none() {
            options.check_fields(&header.fields).map_err(refuse)?;
            for text in &options.regions {
                self.regions.extend(parse_regions(text, &header.contigs)?);
            }
        }
        let samples = self.samples.get_or_insert_with(|| {
            if options.samples.is_empty() { header.samples.clone() } else { options.samples.clone() }
        });
        if options.samples.is_empty() && samples.len() != header.samples.len() {
            return Err(refuse(format!(
                "it has {} samples and the first input {}: name those that all have with --samples",
                header.samples.len(),
                samples.len()
            )));
        }
        let columns = sample_columns(samples, &header.samples).map_err(refuse)?;

        let (schema, piece) = (self.schema.get_mut().unwrap_or_else(PoisonError::into_inner), self.gathered.pieces);
        self.gathered.pieces += 1;
        let new_contigs = header.contigs.iter().filter(|contig| !schema.contigs.contains(&contig.name));
        self.gathered.index_bytes +=
            new_contigs.map(|contig| CONTIG_BYTES + 2 * contig.name.len()).sum::<usize>() as u64;
        for (at, contig) in header.contigs.iter().enumerate() {
            let number = schema.contigs.number(&contig.name, (piece, at));
            match (&mut schema.contigs.entries[number].2, contig.length) {
                (Some(known), Some(length)) if *known != length => {
                    return Err(refuse(format!(
                        "{} has {length} bases here and {known} in an earlier input: use one reference",
                        contig.name
                    )));
                }
                (known, length) => *known = known.or(length),
            }
        }
        for (at, (name, description)) in header.filters.iter().enumerate() {
            let number = schema.filters.number(name, (piece, at));
            schema.filters.entries[number].2.get_or_insert_with(|| description.clone());
        }
        header
            .fields
            .iter()
            .filter(|field| options.keeps(field))
            .try_for_each(|field| schema.column(field.clone()).map(drop))
            .map_err(refuse)?;
        let mut known: HashSet<_> = schema.meta.iter().cloned().collect();
        let is_first = known.is_empty();
        schema.meta.extend(
            header
                .meta
                .iter()
                .filter(|&line| (is_first || line.0 != "fileformat") && known.insert(line.clone()))
                .cloned(),
        );

        let (input_samples, samples) = (header.samples.len(), samples.len());
        Ok((
            Shared {
                options,
                schema: &self.schema,
                spool: &self.spool,
                regions: &self.regions,
                input_samples,
                samples,
                columns,
            },
            &mut self.gathered,
        ))
    }
}
