//! scikit-allel's Zarr stores: `samples`, `variants/*` and `calldata/*`, at the root or in a group for each contig.

use std::ops::Range;

use cytearc_codecs::Decoder;
use cytearc_storage::parallel::Workers;
use cytearc_storage::vcz::Contig;
use cytearc_storage::zarr::{Array, Group};
use cytearc_storage::{Absent, Context, DataType, Element, Error, Result, Values, with_element};

use super::builder::{Builder, Slot, State};
use super::choice::Kept;
use super::column::MISSING;
use super::header::Header;
use super::numbers::{Scratch, marks};
use super::records::Records;
use super::schema::{Field, Kind, Number, fixed};

/// The fewest rows that are worth a task, where chunks are shorter.
const TASK_ROWS: usize = 4096;

pub(super) fn read(root: &Group, contig: Option<&str>, records: &mut Records, context: &Context) -> Result<()> {
    let has_variants = |group: &Group| Ok::<_, Error>(group.find_array("variants/POS")?.is_some());
    if has_variants(root)? {
        return read_group(root, root, contig, records, context);
    }
    let mut found = false;
    let mut names = root.names()?;
    // chr2 comes before chr10.
    names.sort_by_cached_key(|name| (name.trim_start_matches("chr").parse::<u64>().unwrap_or(u64::MAX), name.clone()));
    for name in names {
        if let Some(group) = root.find_group(&name)?
            && has_variants(&group)?
        {
            found = true;
            read_group(root, &group, Some(&name), records, context)?;
        }
    }
    if found {
        Ok(())
    } else {
        Err(Error::invalid(root.place(), "it is not a scikit-allel store, as it has no variants/POS: check the path"))
    }
}

/// An array of `variants` or `calldata`.
struct Source {
    name: String,
    per_sample: bool,
    array: Array,
    /// The values for each variant, or for each call.
    width: usize,
}

impl Source {
    fn filter(&self) -> Option<&str> {
        self.name
            .strip_prefix("FILTER_")
            .filter(|_| !self.per_sample && self.width == 1 && self.array.spec().element.data_type().is_some())
    }

    /// The field that it is, unless it is one of the fixed columns.
    fn field(&self) -> Option<Field> {
        let is_fixed = !self.per_sample && matches!(&self.name[..], "CHROM" | "POS" | "ID" | "REF" | "ALT" | "QUAL")
            || self.filter().is_some();
        // Early stores spell GT out.
        let field = Field::undeclared(
            if self.per_sample && self.name == "genotype" { "GT" } else { &self.name },
            self.per_sample,
        );
        let kind = match self.array.spec().element.data_type() {
            None => field.kind,
            Some(_) if field.kind == Kind::Genotype => Kind::Genotype,
            Some(DataType::Bool) if !self.per_sample && self.width == 1 => Kind::Flag,
            Some(data_type) if data_type.is_float() => Kind::Float,
            Some(_) => Kind::Integer,
        };
        (!is_fixed).then(|| Field { kind, number: Number::Fixed(0), description: Some(String::new()), ..field })
    }
}

fn sources(group: &Group, variants: usize, samples: usize) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for (name, leading) in [("variants", &[variants][..]), ("calldata", &[variants, samples])] {
        let Some(folder) = group.find_group(name)? else { continue };
        for name in folder.names()? {
            let Some(array) = folder.find_array(&name)? else { continue };
            let Some(rest) = array.spec().shape.strip_prefix(leading) else {
                return Err(Error::damaged(
                    array.place(),
                    format!("its shape {:?} does not start with {leading:?}", array.spec().shape),
                ));
            };
            if array.spec().element.data_type() == Some(DataType::F64) {
                log::warn!("{} is rounded to 32-bit floats, as VCF's are", array.place());
            }
            let (width, per_sample) = (rest.iter().product(), leading.len() == 2);
            sources.extend((width > 0).then_some(Source { name, per_sample, array, width }));
        }
    }
    Ok(sources)
}

fn read_group(
    root: &Group,
    group: &Group,
    contig: Option<&str>,
    records: &mut Records,
    context: &Context,
) -> Result<()> {
    let samples = group.find_array("samples")?.or(root.find_array("samples")?).map(|ids| ids.read_all()).transpose()?;
    let (samples, positions) = (samples.map(Values::into_text).unwrap_or_default(), group.array("variants/POS")?);
    let variants = positions.spec().shape.first().copied().unwrap_or(0);
    let mut sources = sources(group, variants, samples.len())?;
    let has_chrom = sources.iter().any(|source| !source.per_sample && source.name == "CHROM");
    let Some(contig) = contig.or(has_chrom.then_some("")) else {
        return Err(Error::invalid(group.place(), "it has no variants/CHROM: name its contig with --contig"));
    };
    let is_grouped = group.path() != root.path();
    let header = Header {
        contigs: (is_grouped || !has_chrom).then(|| Contig { name: contig.into(), length: None }).into_iter().collect(),
        filters: sources
            .iter()
            .filter_map(Source::filter)
            .filter(|name| *name != "PASS")
            .map(|name| (name.into(), String::new()))
            .collect(),
        fields: sources.iter().filter_map(Source::field).collect(),
        samples,
        ..Header::default()
    };
    let (shared, gathered) = records.open(&header, &group.place())?;
    if is_grouped && Kept::new(shared.regions, contig).is_empty() {
        return Ok(());
    }
    sources.retain(|source| {
        source.field().is_none_or(|field| shared.options.keeps(&field)) && !(is_grouped && source.name == "CHROM")
    });
    // Only calls are unlikely to fill a whole chunk with one value.
    let absent =
        sources.iter().filter(|source| source.per_sample).filter_map(|source| Absent::of(&source.array).transpose());
    Absent::warn(&absent.collect::<Result<Vec<_>>>()?);
    // Variants are read before calls, of which only the wanted rows are.
    let (site_sources, call_sources) = sources.split_at(sources.partition_point(|source| !source.per_sample));

    let row_bytes = |source: &Source| {
        source.array.spec().chunk_bytes() / source.array.spec().chunk_len()
            * source.width
            * if source.per_sample { header.samples.len() } else { 1 }
    };
    let (row, chunk) = (
        2 * sources.iter().map(row_bytes).sum::<usize>(),
        sources.iter().map(|source| source.array.spec().chunk_bytes()).max().unwrap_or(0),
    );
    let (half, fixed) = (context.holding(context.resources.free() / 2), (3 * chunk + (8 << 20)) as u64);
    let workers = half.resources.workers_for(0, fixed + 64 * row as u64, || format!("reading {}", group.place()))?;
    // Whole chunks if they fit, and otherwise equal parts of one, each of which decodes it again.
    let tallest = sources.last().map_or(1, |source| source.array.spec().chunks[0]);
    let (whole, fitting) =
        (TASK_ROWS.next_multiple_of(tallest), (half.resources.free() / workers as u64 - fixed) as usize / row.max(1));
    let step = whole.div_ceil(whole.div_ceil(fitting));

    context.progress.begin(&format!("reading {}", group.place()), variants as u64);
    let work = |(state, decoder, scratch): &mut (State, Decoder, Scratch), (start, piece): (usize, usize)| {
        let (rows, mut builder) = (start..variants.min(start + step), Builder::new(&shared, state, piece));
        let mut read = |sources: &[Source], rows: Range<usize>| -> Result<Vec<Values>> {
            let region = |source: &Source| {
                [rows.clone()].into_iter().chain(source.array.spec().all().into_iter().skip(1)).collect::<Vec<_>>()
            };
            sources.iter().map(|source| source.array.read_with(decoder, &region(source))).collect()
        };
        let sites = read(site_sources, rows.clone())?;
        let band = Band { sources: site_sources, values: &sites };
        let contig_of = |row: usize| band.text("CHROM", row).map_or(contig, |text| &text[0]);
        let position_of = |row: usize| band.number("POS", row).map_or(-1, |position| position as i64);
        let is_wanted = |row: &usize| {
            shared.regions.is_empty() || Kept::new(shared.regions, contig_of(*row)).contains(position_of(*row))
        };
        let wanted =
            (0..rows.len()).find(is_wanted).unwrap_or(0)..(0..rows.len()).rfind(is_wanted).map_or(0, |last| last + 1);
        let calls = read(call_sources, start + wanted.start..start + wanted.end)?;
        for row in 0..rows.len() {
            let refuse = |problem| Error::invalid(group.place(), format!("variant {}: {problem}", start + row));
            if position_of(row) < 0 {
                return Err(refuse("it has no POS: remove it".into()));
            } else if !builder.begin(contig_of(row).as_bytes(), position_of(row))? {
                continue;
            }
            band.put_fixed(row, position_of(row), &mut builder, scratch);
            let site_fields = site_sources.iter().zip(&sites).map(|(source, values)| (source, values, row));
            for (source, values, row) in site_fields
                .chain(call_sources.iter().zip(&calls).map(|(source, values)| (source, values, row - wanted.start)))
            {
                put_field(source, values, row, &mut builder, scratch).map_err(refuse)?;
            }
        }
        context.progress.advance(rows.len() as u64);
        builder.finish()
    };
    Workers::new(workers)
        .map((0..variants).step_by(step).zip(gathered.pieces..), work, |batches| gathered.add(batches, context))
}

/// Some rows of the arrays of `variants`.
struct Band<'a> {
    sources: &'a [Source],
    values: &'a [Values],
}

impl<'a> Band<'a> {
    fn find(&self, name: &str) -> Option<(usize, &'a Values)> {
        self.sources
            .iter()
            .zip(self.values)
            .find(|(source, _)| source.name == name)
            .map(|(source, values)| (source.width, values))
    }

    fn text(&self, name: &str, row: usize) -> Option<&'a [String]> {
        if let (width, Values::Text(text)) = self.find(name)? { Some(&text[row * width..][..width]) } else { None }
    }

    fn number(&self, name: &str, row: usize) -> Option<f64> {
        let (width, Values::Numbers(numbers)) = self.find(name)? else { return None };
        Some(with_element!(numbers.data_type(), T => numbers.as_slice::<T>()[row * width].to_f64()))
    }

    fn put_fixed(&self, row: usize, position: i64, builder: &mut Builder, scratch: &mut Scratch) {
        let reference = self.text("REF", row).map_or("N", |text| &text[0]);
        let alternates =
            self.text("ALT", row).unwrap_or_default().iter().filter(|allele| !matches!(&allele[..], "" | "."));
        builder.put_text(
            fixed::ALLELES,
            alternates.fold(reference.to_owned(), |alleles, allele| alleles + "," + allele).as_bytes(),
        );
        builder.put_text(fixed::ID, self.text("ID", row).map_or(".", |text| &text[0]).as_bytes());
        let end = self.number("END", row).map(|end| end as i64).filter(|&end| end >= position);
        builder.put_integers(fixed::LENGTH, &[end.map_or(reference.len() as i64, |end| end - position + 1)]);
        if let Some(quality) = self.number("QUAL", row).filter(|quality| !quality.is_nan()) {
            builder.put_numbers(
                Slot { column: fixed::QUALITY, kind: Kind::Float },
                &[(quality as f32).to_bits().into()],
                None,
            );
        }
        let set = self
            .sources
            .iter()
            .filter(|source| source.filter().is_some() && self.number(&source.name, row) != Some(0.0));
        scratch.values.clear();
        scratch.values.extend(set.filter_map(Source::filter).map(|name| builder.filter(name.as_bytes())));
        // By default scikit-allel keeps only whether a variant passed.
        if scratch.values.is_empty() && self.sources.iter().filter_map(Source::filter).eq(["PASS"]) {
            scratch.values.push(builder.filter(b"not_PASS"));
        }
        builder.put_integers(fixed::FILTERS, &scratch.values);
    }
}

/// scikit-allel marks missing values and padding alike: -1, NaN or an empty string. Those at the end are padding.
fn put_field(
    source: &Source,
    values: &Values,
    row: usize,
    builder: &mut Builder,
    scratch: &mut Scratch,
) -> std::result::Result<(), String> {
    let Some(slot) =
        source.field().map(|field| builder.field(field.name.as_bytes(), field.per_sample)).transpose()?.flatten()
    else {
        return Ok(());
    };
    let (width, samples) = (source.width, if source.per_sample { builder.shared.input_samples } else { 1 });
    let span = row * width * samples..(row + 1) * width * samples;
    let numbers = match values {
        Values::Numbers(numbers) => numbers,
        Values::Text(_) if slot.kind == Kind::Genotype => return Err("GT holds text: store it as numbers".into()),
        Values::Text(text) => {
            let joined: Vec<String> =
                text[span].chunks(width).map(|values| values.join(",").trim_end_matches(',').to_owned()).collect();
            match source.per_sample {
                true => builder.put_texts(slot.column, |sample| joined[sample].as_bytes()),
                false if joined[0].is_empty() => {}
                false => builder.put_text(slot.column, joined[0].as_bytes()),
            }
            return Ok(());
        }
    };
    let Scratch { values, calls, .. } = scratch;
    if slot.kind == Kind::Genotype {
        // The phase is not in the store.
        calls.phased.clear();
        calls.phased.resize(samples, 0);
        if numbers.data_type() == DataType::I8 && width < 256 {
            (calls.size, calls.ploidy) = (1, width);
            numbers.bytes()[span].clone_into(&mut calls.alleles);
            builder.put_calls(slot.column, calls);
            return Ok(());
        }
    }
    let (missing, padding) = marks(slot.kind);
    values.clear();
    with_element!(numbers.data_type(), T => values.extend(numbers.as_slice::<T>()[span].iter().map(|value| match slot.kind {
        Kind::Float if value.to_f64().is_nan() => missing,
        Kind::Float => (value.to_f64() as f32).to_bits().into(),
        Kind::Genotype => (value.to_i128() as i64).max(MISSING),
        _ => value.to_i128() as i64,
    })));
    match slot.kind {
        Kind::Genotype => calls.set(values, width).map(|()| builder.put_calls(slot.column, calls))?,
        Kind::Flag if values[0] != 0 => builder.put_flag(slot.column),
        Kind::Flag => {}
        _ if source.per_sample => {
            values.chunks_mut(width).for_each(|own| {
                own[1..].iter_mut().rev().take_while(|value| **value == missing).for_each(|value| *value = padding)
            });
            builder.put_numbers(slot, values, Some(width));
        }
        _ => builder.put_numbers(
            slot,
            &values[..values.iter().rposition(|&value| value != missing).map_or(0, |last| last + 1)],
            None,
        ),
    }
    Ok(())
}
