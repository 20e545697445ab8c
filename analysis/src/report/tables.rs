use cytearc_storage::counts::Assay;
use cytearc_storage::results::Stored;
use cytearc_storage::table::{BAND_ROWS, ColumnSource, Field};
use cytearc_storage::{Context, DataType, Error, Result, Values};

use super::{Report, picked};
use crate::rna::{MarkerLimits, Markers};

/// About the memory of a value of the cell table on its way out.
const VALUE_BYTES: u64 = 128;
const FEWEST_ROWS: usize = 2000;

/// The markers of the cluster in row `at` alone.
pub(super) fn markers_of(stored: &Stored, at: usize) -> Result<Markers> {
    let mut columns: [Vec<f64>; Markers::COLUMNS.len()] = Default::default();
    for (column, name) in columns.iter_mut().zip(Markers::COLUMNS) {
        *column = stored.rows(name, at..at + 1)?;
    }
    Ok(Markers { clusters: stored.rows("clusters", at..at + 1)?, genes: columns[0].len(), columns })
}

impl Report<'_> {
    /// The ids, then the store's columns. One that has the name of another gets `store_` in front.
    fn carried_columns(&self) -> Result<Vec<ColumnSource>> {
        let (names, mut columns) =
            (self.store_columns()?, vec![self.store.cells.column("ids")?.renamed("id").as_text()]);
        for name in &names {
            let mut own = name.clone();
            while own == "id"
                || self.run.column_names().any(|other| other == own)
                || own != *name && names.contains(&own)
            {
                own.insert_str(0, "store_");
            }
            columns.push(self.store.cells.column(name)?.renamed(&own));
        }
        Ok(columns)
    }

    fn own_columns(&self) -> Result<Vec<ColumnSource>> {
        self.run.column_names().map(|name| self.run.column(name)).collect()
    }

    /// The columns of the table of kept cells: the id, the store's, then the run's.
    pub fn cell_fields(&self) -> Result<Vec<Field>> {
        let field = |column: &ColumnSource| {
            Ok(Field { name: column.name.clone(), data_type: picked(column.read(0..0)?, &[]).data_type() })
        };
        self.carried_columns()?.iter().chain(&self.own_columns()?).map(field).collect()
    }

    /// Streams the table of kept cells to `sink`.
    pub fn cells(&self, context: &Context, mut sink: impl FnMut(Vec<Values>) -> Result<()>) -> Result<()> {
        let (carried, own) = (self.carried_columns()?, self.own_columns()?);
        let row_bytes = VALUE_BYTES * (carried.len() + own.len()) as u64;
        // Halvings of a band, so that few chunks are decoded twice.
        let mut rows = BAND_ROWS;
        while rows > FEWEST_ROWS && rows as u64 * row_bytes > context.resources.free() {
            rows /= 2;
        }
        let rows = rows.min(self.kept.len());
        context
            .resources
            .admit(rows as u64 * row_bytes, || format!("writing {} columns", carried.len() + own.len()))?;
        let mut written = 0;
        for (band, kept) in self.kept.chunks(rows).enumerate() {
            let count = kept.iter().filter(|&&kept| kept).count();
            let carried =
                carried.iter().map(|column| Ok(picked(column.read(band * rows..band * rows + kept.len())?, kept)));
            let own = own.iter().map(|column| Ok(column.read(written..written + count)?.values));
            sink(carried.chain(own).collect::<Result<_>>()?)?;
            written += count;
        }
        Ok(())
    }

    /// The columns of the table of markers.
    pub fn marker_fields() -> Vec<Field> {
        let first = [
            Field::number("cluster", DataType::U32),
            Field::number("feature_index", DataType::U32),
            Field::text("id"),
            Field::text("name"),
        ];
        first.into_iter().chain(Markers::COLUMNS.map(|name| Field::number(name, DataType::F64))).collect()
    }

    /// The most rows in the table of markers. It fails if the run has none.
    pub fn marker_rows(&self) -> Result<u64> {
        Ok((self.run.stored("markers")?.shape("clusters")?[0] * self.assay.shape()[1]) as u64)
    }

    /// Streams each cluster's markers within `limits` to `sink`, best first.
    pub fn markers(&self, limits: &MarkerLimits, sink: impl FnMut(Vec<Values>) -> Result<()>) -> Result<()> {
        marker_table(&self.run.stored("markers")?, &self.assay, limits, sink)
    }

    pub(super) fn feature_text(&self, column: &str) -> Result<Vec<String>> {
        Ok(self.assay.features.read(column)?.values.into_text())
    }
}

/// Like [`Report::markers`], for stored markers of `assay` that need not belong to a run.
pub fn marker_table(
    stored: &Stored,
    assay: &Assay,
    limits: &MarkerLimits,
    mut sink: impl FnMut(Vec<Values>) -> Result<()>,
) -> Result<()> {
    let (names, ids) =
        (assay.features.read("names")?.values.into_text(), assay.features.read("ids")?.values.into_text());
    if stored.operation() != "markers" || stored.shape(Markers::COLUMNS[0])?[1] != ids.len() {
        return Err(Error::invalid(
            format!("the result {}", stored.id),
            format!("it is not markers of {}", assay.name),
        ));
    }
    for at in 0..stored.shape("clusters")?[0] {
        let markers = markers_of(stored, at)?;
        let genes = markers.best(0, limits, &names);
        let text = |all: &[String]| Values::Text(genes.iter().map(|&gene| all[gene].clone()).collect());
        let numbers = |all: &Vec<f64>| Values::from(genes.iter().map(|&gene| all[gene]).collect::<Vec<_>>());
        let indices: Vec<u32> = genes.iter().map(|&gene| gene as u32).collect();
        let first = [markers.clusters.repeat(genes.len()).into(), indices.into(), text(&ids), text(&names)];
        sink(first.into_iter().chain(markers.columns.iter().map(numbers)).collect())?;
    }
    Ok(())
}
