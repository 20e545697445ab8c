//! What depends on the cells' classes: weighted draws, splits, and the measure of how well batches are mixed.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::order::{RunOrder, key, permute};
use super::sampling::{Cells, Pass, Plan, Selected, refusal};
use crate::Result;

/// How often each class is drawn. Its cells may lie anywhere, though they are read fastest side by side.
#[derive(Debug, Clone)]
pub struct Classes {
    /// The class of every cell of the source, from 0.
    pub labels: Vec<u32>,
    /// Each class's share of the draws, on any scale. One of 0, or with no selected cell, is never drawn.
    pub weights: Vec<f64>,
    /// Whether each batch holds a single class.
    pub one_per_batch: bool,
}

/// Windows that are drawn each on its own.
pub(super) struct Draws {
    /// The cells of each class that can be drawn, or `None` for all that are selected.
    members: Vec<Option<Selected>>,
    /// The running sum of their weights, which ends at 1.
    bounds: Vec<f64>,
    one_per_batch: bool,
}

fn check_labels(labels: &[u32], cells: usize) -> Result<()> {
    match labels.len() {
        len if len == cells => Ok(()),
        len => Err(refusal(format!("there are {len} labels for {cells} cells: give one for every cell"))),
    }
}

/// The selected cells by label.
fn members(selected: &Selected, label: impl Fn(u32) -> u32) -> BTreeMap<u32, Vec<u32>> {
    let mut members = BTreeMap::<u32, Vec<u32>>::new();
    selected.iter().for_each(|cell| members.entry(label(cell)).or_default().push(cell));
    members
}

impl Draws {
    pub fn from_all() -> Self {
        Self { members: vec![None], bounds: vec![1.0], one_per_batch: false }
    }

    pub fn by_class(classes: Classes, selected: &Selected, cells: usize) -> Result<Self> {
        let Classes { labels, weights, one_per_batch } = classes;
        check_labels(&labels, cells)?;
        let (mut draws, mut sum) = (Self { members: Vec::new(), bounds: Vec::new(), one_per_batch }, 0.0);
        for (class, mut cells) in members(selected, |cell| labels[cell as usize]) {
            let Some(&weight) = weights.get(class as usize) else {
                return Err(refusal(format!(
                    "cell {} is in no class: label it, or leave it out with a mask",
                    cells[0]
                )));
            };
            if !weight.is_finite() {
                return Err(refusal(format!("class {class} has the weight {weight}: give finite numbers")));
            }
            if weight > 0.0 {
                sum += weight;
                cells.shrink_to_fit();
                draws.members.push(Some(Selected::List(cells)));
                draws.bounds.push(sum);
            }
        }
        if draws.bounds.is_empty() {
            return Err(refusal("no selected cell is in a class with a weight above 0"));
        }
        draws.bounds.iter_mut().for_each(|bound| *bound /= sum);
        Ok(draws)
    }

    pub fn bytes(&self) -> u64 {
        self.members.iter().flatten().map(|cells| 4 * cells.len() as u64).sum()
    }

    /// The cells of batches of these sizes. None repeats among them until its class is used up.
    pub fn window(&self, all: &Selected, sizes: impl Iterator<Item = usize>, run: usize, random: &mut Rng) -> Vec<u32> {
        let class_at = |point: f64| self.bounds.partition_point(|&bound| bound <= point).min(self.bounds.len() - 1);
        let classes: Vec<usize> = if self.one_per_batch {
            sizes.flat_map(|size| std::iter::repeat_n(class_at(random.f64()), size)).collect()
        } else {
            // Evenly spaced points give each class its share of the window, to within one cell.
            let (len, start) = (sizes.sum::<usize>(), random.f64());
            let mut classes: Vec<_> = (0..len).map(|at| class_at((start + at as f64) / len as f64)).collect();
            random.shuffle(&mut classes);
            classes
        };
        let mut places: Vec<usize> = (0..classes.len()).collect();
        places.sort_by_key(|&place| classes[place]);
        let mut cells = vec![0; classes.len()];
        for places in places.chunk_by(|&one, &other| classes[one] == classes[other]) {
            let members = self.members[classes[places[0]]].as_ref().unwrap_or(all);
            let order = RunOrder { len: members.len(), run, window: places.len(), seed: random.u64(..) };
            let mut items = order.items(0..places.len());
            random.shuffle(&mut items);
            places.iter().zip(items).for_each(|(&place, item)| cells[place] = members.cell(item));
        }
        cells
    }
}

/// Divides `cells`, of a source that has `all`, at random into those to train on and a `fraction` to test on.
///
/// With a label for every cell, each class gives that fraction of its own, to within one cell. Both lists ascend.
pub fn split(cells: Cells, all: usize, fraction: f64, labels: Option<&[u32]>, seed: u64) -> Result<[Vec<u32>; 2]> {
    labels.map_or(Ok(()), |labels| check_labels(labels, all))?;
    let selected = Selected::new(cells, all)?;
    let (mut random, mut parts, mut seen) = (Rng::with_seed(key([seed])), [Vec::new(), Vec::new()], 0);
    for mut cells in members(&selected, |cell| labels.map_or(0, |labels| labels[cell as usize])).into_values() {
        // A cell that is listed twice must not end up on both sides.
        cells.sort_unstable();
        cells.dedup();
        random.shuffle(&mut cells);
        seen += cells.len();
        let tested = ((seen as f64 * fraction).round() as usize - parts[1].len()).min(cells.len());
        parts[0].extend(&cells[tested..]);
        parts[1].extend(&cells[..tested]);
    }
    if parts.iter().any(Vec::is_empty) {
        let problem =
            format!("a test share of {fraction} of {seen} cells leaves one side empty: give one between 0 and 1");
        return Err(refusal(problem));
    }
    parts.iter_mut().for_each(|part| part.sort_unstable());
    Ok(parts)
}

/// How well batches are mixed, in effective classes: the exponential of the mean entropy of a batch's labels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mixing {
    /// The effective classes in a batch.
    pub classes: f64,
    /// The same in batches that are drawn cell by cell from all.
    pub random_classes: f64,
}

impl Mixing {
    /// The groups into which a source without labels is taken to be sorted.
    pub const STRETCHES: usize = 50;

    /// 1 if batches are as mixed as a true random draw.
    pub fn ratio(&self) -> f64 {
        self.classes / self.random_classes
    }

    pub(super) fn of(plan: &Plan, labels: Option<&[u32]>, all: usize) -> Result<Self> {
        const CELLS: usize = 1 << 17;
        labels.map_or(Ok(()), |labels| check_labels(labels, all))?;
        let label = |cell: u32| match labels {
            Some(labels) => labels[cell as usize],
            None => (cell as usize * Self::STRETCHES / all) as u32,
        };
        // Summed over the batch's cells, so that a short batch counts for less.
        let entropy = |mut labels: Vec<u32>| {
            labels.sort_unstable();
            let sizes = labels.chunk_by(|one, other| one == other).map(|class| class.len() as f64);
            sizes.map(|size| size * (labels.len() as f64 / size).ln()).sum::<f64>()
        };
        let (mut own, mut random, mut seen, len) = (0.0, 0.0, 0, plan.selected.len());
        let windows = plan.windows(Pass::epoch(0))?.take(CELLS.div_ceil(plan.window_cells().max(1)));
        for batch in windows.flatten() {
            let seed = key([seen as u64]);
            random +=
                entropy((0..batch.len()).map(|at| label(plan.selected.cell(permute(at % len, len, seed)))).collect());
            seen += batch.len();
            own += entropy(batch.into_iter().map(label).collect());
        }
        let [classes, random_classes] = [own, random].map(|sum| (sum / seen.max(1) as f64).exp());
        Ok(Self { classes, random_classes })
    }
}
