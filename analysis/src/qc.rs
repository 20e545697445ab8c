use cytearc_compute::total_assay;
use cytearc_storage::counts::{Assay, CountStore, FeatureSet, feature_sets, is_rna_kind, percentage};
use cytearc_storage::table::{BAND_ROWS, Field};
use cytearc_storage::{Context, DataType, Result, Values};

/// The standard measures of each cell and each feature of an assay, worked out from its counts.
pub struct Qc<'a> {
    store: &'a CountStore,
    assay: &'a Assay,
    sets: Vec<FeatureSet>,
}

impl<'a> Qc<'a> {
    /// Plans the measures of an assay. RNA gets the percentages of the gene sets that it has.
    pub fn new(store: &'a CountStore, assay: &'a Assay) -> Result<Self> {
        let names = || assay.features.read("names").map(|names| names.values.into_text());
        Ok(Self { store, assay, sets: if is_rna_kind(&assay.kind) { feature_sets(&names()?) } else { Vec::new() } })
    }

    /// The columns of the table of cells.
    pub fn cell_fields(&self) -> Vec<Field> {
        let fixed =
            [Field::text("id"), Field::number("nCounts", DataType::F64), Field::number("nFeatures", DataType::U32)];
        fixed.into_iter().chain(self.sets.iter().map(|set| Field::number(set.name, DataType::F64))).collect()
    }

    /// The columns of the table of features.
    pub fn feature_fields(&self) -> Vec<Field> {
        let numbers = [
            ("nCounts", DataType::F64),
            ("mean", DataType::F64),
            ("nCells", DataType::U32),
            ("dropOuts", DataType::U32),
        ];
        [Field::text("id"), Field::text("name")]
            .into_iter()
            .chain(numbers.map(|(name, kind)| Field::number(name, kind)))
            .collect()
    }

    /// Reads the counts once. It streams the table of cells to `cells`, and returns that of features.
    /// Every cell counts, active or not.
    pub fn run(
        &self,
        context: &Context,
        mut cells: impl FnMut(Vec<Values>) -> Result<()> + Send,
    ) -> Result<Vec<Values>> {
        let [rows, features] = self.assay.shape();
        let sets: Vec<_> = self.sets.iter().map(|set| set.features.clone()).collect();
        let (ids, mut held) = (self.store.cells.column("ids")?.as_text(), (0..0, Values::Text(Vec::new())));
        let columns = total_assay(self.assay, &sets, &context.holding(256 * rows.min(BAND_ROWS) as u64), |totals| {
            if totals.rows.end > held.0.end {
                held.0 = totals.rows.start..rows.min(totals.rows.end.next_multiple_of(BAND_ROWS));
                held.1 = ids.read(held.0.clone())?.values;
            }
            let ids = held.1.slice(totals.rows.start - held.0.start..totals.rows.end - held.0.start);
            let share = |parts: &Vec<f64>| {
                parts.iter().zip(&totals.sums).map(|(&part, &sum)| percentage(part, sum)).collect::<Vec<_>>()
            };
            let shares: Vec<Values> = totals.set_sums.iter().map(|parts| share(parts).into()).collect();
            cells([ids, totals.sums.into(), totals.positive.into()].into_iter().chain(shares).collect())
        })?;
        let text =
            |name: &str| self.assay.features.column(name)?.as_text().read(0..features).map(|column| column.values);
        let sums = columns.sums();
        let means: Vec<f64> = sums.iter().map(|sum| sum / rows as f64).collect();
        let absent: Vec<u32> = columns.positive.iter().map(|present| rows as u32 - present).collect();
        Ok(vec![text("ids")?, text("names")?, sums.into(), means.into(), columns.positive.into(), absent.into()])
    }
}
