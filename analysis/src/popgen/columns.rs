//! The columns of a table of windows, and its rows on their way to a sink.

use std::collections::HashSet;

use cytearc_storage::Values;
use cytearc_storage::vcz::Population;

use super::Statistic;
use super::measures::Column;

/// About the memory of a column here, in a batch and in the sink's header, besides the copies of its name.
const COLUMN_BYTES: u64 = 336;
const NAME_COPIES: u64 = 4;
/// About the numbers that go to the sink at a time.
const BATCH_VALUES: usize = 1 << 16;

/// The memory of the columns, worked out before they are made.
pub(super) fn column_bytes(statistics: &[Statistic], populations: &[Population]) -> u64 {
    let count = populations.len() as u64;
    let names: u64 = populations.iter().map(|population| population.name.len() as u64 + 1).sum();
    let bytes = |statistic: &Statistic| {
        let each = statistic.populations() as u64;
        let columns = match each {
            1 => count,
            2 => count * (count - 1) / 2,
            _ => count * (count - 1) * (count - 2) / 2,
        };
        columns * COLUMN_BYTES
            + NAME_COPIES * (columns * statistic.name().len() as u64 + columns * each * names / count)
    };
    statistics.iter().map(bytes).sum()
}

/// A column for each statistic and each population, pair, or population with a pair of others.
pub(super) fn columns(statistics: &[Statistic], populations: &[Population]) -> Vec<Column> {
    let (mut columns, mut names, count) = (Vec::new(), HashSet::new(), populations.len());
    let pairs = || (0..count).flat_map(move |first| (first + 1..count).map(move |second| (first, second)));
    for &statistic in statistics {
        let others = |own: usize| pairs().filter(move |&(a, b)| a != own && b != own).map(move |(a, b)| [own, a, b]);
        let (groups, named): (Vec<[usize; 3]>, _) = match statistic.populations() {
            1 => ((0..count).map(|own| [own; 3]).collect(), usize::from(count > 1)),
            2 => (pairs().map(|(a, b)| [a, b, b]).collect(), if count > 2 { 2 } else { 0 }),
            _ => ((0..count).flat_map(others).collect(), if count > 3 { 3 } else { 1 }),
        };
        for of in groups {
            let mut name =
                of[..named].iter().fold(statistic.to_string(), |name, &own| name + "_" + &populations[own].name);
            // The pairs (a_b, c) and (a, b_c) would share a name.
            while !names.insert(name.clone()) {
                name.push('_');
            }
            columns.push(Column { name, statistic, of });
        }
    }
    columns
}

/// Windows on their way to the sink.
pub(super) struct Batch<'a> {
    columns: &'a [Column],
    contigs: Vec<String>,
    places: [Vec<i64>; 3],
    values: Vec<Vec<f64>>,
}

impl<'a> Batch<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        Self { columns, contigs: Vec::new(), places: Default::default(), values: vec![Vec::new(); columns.len()] }
    }

    pub fn push(&mut self, contig: &str, place: [i64; 3], values: impl Iterator<Item = f64>) {
        self.contigs.push(contig.into());
        self.places.iter_mut().zip(place).for_each(|(column, number)| column.push(number));
        self.values.iter_mut().zip(values).for_each(|(column, value)| column.push(plain_nan(value)));
    }

    pub fn is_full(&self) -> bool {
        self.contigs.len() * (4 + self.columns.len()) >= BATCH_VALUES
    }

    pub fn take(&mut self) -> Vec<Values> {
        let Self { columns, contigs, places, values } = std::mem::replace(self, Self::new(self.columns));
        let typed = columns.iter().zip(values).map(|(column, values)| match column.statistic.is_count() {
            true => values.into_iter().map(|count| count as i64).collect::<Vec<_>>().into(),
            false => values.into(),
        });
        [Values::Text(contigs)].into_iter().chain(places.map(Values::from)).chain(typed).collect()
    }
}

/// Dividing zero by zero gives a NaN whose sign depends on the processor.
pub(super) fn plain_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}
