//! A folder as Cell Ranger 3 writes it, with the cell table beside it. Each file is a series of gzip members.

use std::io::Write as _;
use std::path::Path;

use cytearc_storage::counts::RowSource;
use cytearc_storage::table::{ColumnSource, Field, bands};
use cytearc_storage::{Context, Element, Error, Profile, Result, SparseRows, Staged, with_element};
use libdeflater::{CompressionLvl, Compressor};

use super::file::FileWriter;
use super::matrix::for_each_slab;
use super::{Source, make_way};
use crate::counts::feature_type;
use crate::export::TableWriter;
use crate::reshape::as_labels;

const FILES: [&str; 4] = ["matrix.mtx.gz", "barcodes.tsv.gz", "features.tsv.gz", "metadata.tsv"];
/// About the text in a gzip member.
const MEMBER_BYTES: usize = 1 << 20;
/// The values of the cell table that are held at a time.
const TABLE_VALUES: usize = 1 << 18;

pub(super) fn write(
    source: &Source,
    matrix: &dyn RowSource,
    input: &Path,
    output: &Path,
    overwrite: bool,
    profile: Profile,
    context: &Context,
) -> Result<()> {
    let listed =
        std::fs::read_dir(output).map(|entries| entries.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>());
    let is_empty = listed.as_ref().is_ok_and(Vec::is_empty);
    if output.exists() && !listed.is_ok_and(|names| names.iter().all(|name| FILES.iter().any(|own| name == own))) {
        return Err(Error::invalid(
            output.display(),
            "it is not a folder of only these files, so it is never replaced: choose another name",
        ));
    }
    let staged = Staged::new(output, overwrite || is_empty, context)?;
    let folder = staged.path();
    std::fs::create_dir(&folder).map_err(|error| Error::io("create", output.display(), error))?;
    staged.limit_access_to(input)?;
    let create = |name: &str| FileWriter::create(&folder.join(name), &output.join(name), context);
    let level = CompressionLvl::new(if profile == Profile::Cloud { 6 } else { 1 }).unwrap_or_default();

    let (features, kind) = (&source.assay.features, feature_type(&source.assay.name, &source.assay.kind));
    let kinds = ColumnSource::from_text("type", vec![kind; features.rows()]);
    write_lines(create(FILES[1])?, &source.obs[..1], level)?;
    write_lines(create(FILES[2])?, &[features.column("ids")?, features.column("names")?, kinds], level)?;
    write_table(&folder.join(FILES[3]), source.obs.clone(), context)?;
    write_matrix(create(FILES[0])?, matrix, level, context)?;
    staged.publish(&folder)
}

#[derive(Default)]
struct Gzip {
    compressor: Option<Compressor>,
    out: Vec<u8>,
}

impl Gzip {
    fn member(&mut self, text: &[u8], level: CompressionLvl) -> &[u8] {
        let compressor = self.compressor.get_or_insert_with(|| Compressor::new(level));
        self.out.resize(self.out.len().max(compressor.gzip_compress_bound(text.len())), 0);
        let len = compressor.gzip_compress(text, &mut self.out).expect("it has room for the worst case");
        &self.out[..len]
    }
}

fn write_lines(mut file: FileWriter, columns: &[ColumnSource], level: CompressionLvl) -> Result<()> {
    let mut gzip = Gzip::default();
    for rows in bands(columns[0].rows()) {
        let read = |column: &ColumnSource| Ok(column.read(rows.clone())?.values.into_text());
        let (columns, mut text) = (columns.iter().map(read).collect::<Result<Vec<_>>>()?, Vec::new());
        if let Some(label) = columns.iter().flatten().find(|label| label.contains(['\t', '\n', '\r'])) {
            return Err(Error::invalid(
                &file.place,
                format!("{label:?} holds a tab or a line end: export to h5ad or Zarr"),
            ));
        }
        for row in 0..rows.len() {
            columns.iter().for_each(|column| text.extend(column[row].bytes().chain(*b"\t")));
            text.splice(text.len() - 1.., *b"\n");
        }
        file.push(gzip.member(&text, level))?;
    }
    file.finish(&[])
}

fn write_table(path: &Path, mut columns: Vec<ColumnSource>, context: &Context) -> Result<()> {
    make_way(&mut columns, "barcode");
    columns[0].name = "barcode".into();
    let name = |column: &ColumnSource| Field::text(&column.name);
    let (fields, cells): (Vec<_>, _) = (columns.iter().map(name).collect(), columns[0].rows());
    let (mut table, step) =
        (TableWriter::create(path, &fields, cells as u64, false, context)?, TABLE_VALUES.div_ceil(fields.len()));
    for first in (0..cells).step_by(step) {
        let read = |column: &ColumnSource| Ok(as_labels(column.read(first..cells.min(first + step))?).values);
        table.push(&columns.iter().map(read).collect::<Result<Vec<_>>>()?)?;
    }
    table.finish()
}

/// A number and the byte after it, padded so that a copy has a fixed size, with its length last.
type Word = [u8; 16];

fn word(number: usize, end: char) -> Word {
    let (mut word, text) = ([0; 16], format!("{number}{end}"));
    word[..text.len()].copy_from_slice(text.as_bytes());
    word[15] = text.len() as u8;
    word
}

#[inline(always)]
fn push_word(text: &mut Vec<u8>, word: &Word) {
    text.extend_from_slice(word);
    text.truncate(text.len() - word.len() + word[15] as usize);
}

fn write_matrix(mut file: FileWriter, matrix: &dyn RowSource, level: CompressionLvl, context: &Context) -> Result<()> {
    let ([cells, features], kind) = (matrix.shape(), if matrix.data_type().is_float() { "real" } else { "integer" });
    let header = format!(
        "%%MatrixMarket matrix coordinate {kind} general\n{features} {cells} {}\n",
        matrix.entries_before(cells)
    );
    file.push(Gzip::default().member(header.as_bytes(), level))?;
    let labels: Vec<Word> = (1..=features).map(|feature| word(feature, ' ')).collect();
    let counts: Vec<Word> = (0..256).map(|count| word(count, '\n')).collect();
    for_each_slab(
        matrix,
        &context.holding(size_of_val(&labels[..]) as u64),
        |(gzip, text): &mut (Gzip, Vec<u8>), slab: &SparseRows, rows| {
            let mut members = Vec::new();
            for (row, cell) in rows.clone().enumerate() {
                let (span, own) = (slab.span(row), word(cell + 1, ' '));
                with_element!(slab.values.data_type(), T => {
                    for (&column, value) in slab.columns[span.clone()].iter().zip(&slab.values.as_slice::<T>()[span]) {
                        push_word(text, &labels[column as usize]);
                        push_word(text, &own);
                        let _ = match counts.get(value.to_pattern() as usize) {
                            _ if T::DATA_TYPE.is_float() => writeln!(text, "{:?}", value.to_f64()),
                            Some(count) if value.to_i128() >= 0 => { push_word(text, count); continue; }
                            _ => writeln!(text, "{value}"),
                        };
                    }
                });
                if text.len() >= MEMBER_BYTES || cell + 1 == rows.end {
                    members.extend_from_slice(gzip.member(text, level));
                    text.clear();
                }
            }
            Ok(members)
        },
        |members| file.push(&members).map(drop),
    )?;
    file.finish(&[])
}
