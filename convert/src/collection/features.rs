//! The inputs' features, joined by name in the order in which they first occur.

use std::collections::HashMap;

use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Error, Result, choices};

use super::input::{Input, RAW};
use super::{CollectionOptions, NewFeatures, VarColumns, cells};
use crate::counts::ids::make_distinct;
use crate::counts::{Frame, dataframe};
use crate::export::counts::make_way;
use crate::reshape::merge::features::{ID_BYTES, VALUE_BYTES, join_column};

/// The joined column of a feature that is not kept.
pub(super) const DROPPED: u32 = u32::MAX;

pub(super) struct Features {
    pub frame: Frame,
    /// An input's own number for each joined feature. Inputs with the same features share one.
    layouts: Vec<Vec<Option<u32>>>,
    layout_of: Vec<Option<usize>>,
    /// The memory that it holds.
    pub bytes: u64,
}

/// One input's features.
struct Listed<'a> {
    input: &'a Input,
    frame: Frame,
    rows: Option<&'a [usize]>,
}

/// Every feature that has been met, before any is dropped.
#[derive(Default)]
struct Union {
    numbers: HashMap<String, usize>,
    ids: Vec<String>,
    is_chosen: Vec<bool>,
    /// How many belong to the collection that is being extended. They come first.
    extended: usize,
    layouts: Vec<Vec<Option<u32>>>,
}

impl Features {
    /// The features of `X` and the layers. `is_subset` says that the extended collection was made of chosen ones.
    pub fn of_counts(
        inputs: &[Input],
        options: &CollectionOptions,
        is_subset: bool,
        context: &Context,
    ) -> Result<Self> {
        let usual = if is_subset && options.features.is_none() { NewFeatures::Drop } else { NewFeatures::Add };
        let listed =
            inputs.iter().map(|input| Listed::new(input, &input.var, input.assay_rows.as_deref(), options).map(Some));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        Self::join(&listed, options.features.as_deref(), options.new_features.unwrap_or(usual), options, context)
    }

    /// The features of `raw`, if any input gives that.
    pub fn of_raw(inputs: &[Input], options: &CollectionOptions, context: &Context) -> Result<Option<Self>> {
        let mut listed = Vec::new();
        for input in inputs {
            let frame = input.raw_var.as_ref().filter(|_| input.parts.contains_key(RAW));
            listed.push(frame.map(|frame| Listed::new(input, frame, None, options)).transpose()?);
        }
        let new = options.new_features.unwrap_or(NewFeatures::Add);
        listed.iter().any(Option::is_some).then(|| Self::join(&listed, None, new, options, context)).transpose()
    }

    fn join(
        listed: &[Option<Listed>],
        chosen: Option<&[String]>,
        new: NewFeatures,
        options: &CollectionOptions,
        context: &Context,
    ) -> Result<Self> {
        let mut union = Union::default();
        let mut chosen: Option<HashMap<&str, bool>> =
            chosen.map(|names| names.iter().map(|name| (&name[..], false)).collect());
        let mut add = |own: &Listed| union.add(own, chosen.as_mut(), new, context);
        let layout_of: Vec<_> =
            listed.iter().map(|own| own.as_ref().map(&mut add).transpose()).collect::<Result<_>>()?;
        let Union { mut ids, is_chosen, extended, mut layouts, .. } = union;
        let first = listed.iter().flatten().next().map_or("", |own| &own.input.place);

        let mut unknown: Vec<_> =
            chosen.iter().flatten().filter(|(_, found)| !**found).map(|(name, _)| *name).collect();
        unknown.sort_unstable();
        if extended == 0 && !is_chosen.contains(&true) {
            let problem = match chosen {
                Some(_) => format!(
                    "no input has any of the chosen genes, such as '{}': its own are like {}, and a list has one on each line",
                    unknown.first().unwrap_or(&""),
                    examples(&ids)
                ),
                None => "it has no features".into(),
            };
            return Err(Error::invalid(first, problem));
        } else if !unknown.is_empty() {
            log::warn!(
                "{} of the chosen genes are in no input, and are left out: {}",
                unknown.len(),
                choices(&unknown)
            );
        }
        let fresh: Vec<_> = (extended..ids.len()).filter(|&at| is_chosen[at]).map(|at| &ids[at]).collect();
        let drops = extended > 0 && new == NewFeatures::Drop;
        if extended > 0 && !fresh.is_empty() {
            let fate = if drops {
                "are left out (--new-genes add keeps them)"
            } else {
                "are added, with zeros for its earlier cells (--new-genes drop leaves them out)"
            };
            log::warn!("{} genes that the collection lacks {fate}: {}", fresh.len(), choices(fresh));
        }
        let is_kept = |at: usize| at < extended || is_chosen[at] && !drops;
        for layout in &mut layouts {
            *layout = (0..ids.len()).filter(|&at| is_kept(at)).map(|at| layout.get(at).copied().flatten()).collect();
        }
        ids = ids.into_iter().enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, id)| id).collect();

        let frames = || listed.iter().flatten().map(|own| &own.frame);
        let names = cells::column_names(frames());
        let bytes = ids.len() as u64 * (8 * layouts.len() as u64 + VALUE_BYTES * (names.len() as u64 + 1));
        let step = || format!("joining {} columns of {} features", names.len(), ids.len());
        context.resources.admit(bytes + 2 * VALUE_BYTES * ids.len() as u64, step)?;
        let mut columns = vec![ColumnSource::from_text("ids", ids)];
        for name in names {
            let (mut parts, mut is_extended) = (Vec::new(), false);
            for (own, &layout) in listed.iter().flatten().zip(layout_of.iter().flatten()) {
                let Some(column) = cells::find(&own.frame, &name) else { continue };
                parts.push((layout, column.clone()));
                is_extended |= own.input.is_extended;
            }
            let is_wanted = match options.var_columns {
                VarColumns::Same => parts.len() == frames().count(),
                VarColumns::Only => parts.len() == 1,
                VarColumns::Unique | VarColumns::First => true,
            };
            if is_wanted || is_extended {
                let first_wins = is_extended || options.var_columns == VarColumns::First;
                columns.extend(join_column(&name, &parts, &layouts, first_wins)?);
            }
        }
        let index_name = cells::index_name(listed.iter().flatten().map(|own| (own.input, &own.frame)));
        Ok(Self { frame: Frame { index_name, columns }, layouts, layout_of, bytes })
    }

    /// The joined column of each of the `width` features of an input, unless each keeps its own.
    pub fn columns_of(&self, input: usize, width: usize) -> Option<Vec<u32>> {
        let mut columns = vec![DROPPED; width];
        for (own, column) in self.layouts[self.layout_of[input]?].iter().zip(0..) {
            own.iter().for_each(|&own| columns[own as usize] = column);
        }
        Some(columns).filter(|columns| !columns.iter().copied().eq(0..width as u32))
    }

    /// Whether they are exactly the `width` features of an input.
    pub fn are_those_of(&self, input: usize, width: usize) -> bool {
        self.frame.rows() == width && self.columns_of(input, width).is_none()
    }
}

impl<'a> Listed<'a> {
    fn new(input: &'a Input, frame: &Frame, rows: Option<&'a [usize]>, options: &CollectionOptions) -> Result<Self> {
        let mut frame = frame.clone();
        if let Some(symbols) = symbols(&frame)?.filter(|_| options.gene_names && !input.is_extended) {
            let ids = frame.columns[0].renamed("gene_ids");
            make_way(&mut frame.columns[1..], &ids.name);
            frame.columns[0] = symbols.renamed("ids");
            frame.columns.push(ids);
            frame = Frame::new(frame.columns);
        }
        Ok(Self { input, frame, rows })
    }
}

fn symbols(frame: &Frame) -> Result<Option<ColumnSource>> {
    let mut columns = frame.columns[1..].to_vec();
    dataframe::add_names(&mut columns, &[])?;
    Ok(columns.get(frame.columns.len() - 1).cloned())
}

fn examples(ids: &[String]) -> String {
    ids[..ids.len().min(2)].join(", ")
}

impl Union {
    /// Adds an input's features, marks those of the `chosen` names that it has, and returns its layout.
    fn add(
        &mut self,
        own: &Listed,
        mut chosen: Option<&mut HashMap<&str, bool>>,
        new: NewFeatures,
        context: &Context,
    ) -> Result<usize> {
        let most = self.ids.len() + own.frame.rows();
        let step = || format!("joining up to {most} features, with those of {},", own.input.place);
        context.resources.admit(most as u64 * (2 * ID_BYTES + 8 * (self.layouts.len() as u64 + 1)), step)?;
        let all: Vec<usize> = own.rows.map_or_else(|| (0..own.frame.rows()).collect(), <[_]>::to_vec);
        let text = |column: &ColumnSource| {
            Ok::<_, Error>(column.read_all()?.values.take(all.iter().copied().map(Some)).into_text())
        };
        let names = text(&own.frame.columns[0])?;
        let symbols = symbols(&own.frame)?.filter(|_| chosen.is_some()).as_ref().map(text).transpose()?;
        // The second of a repeated name is joined with the second in every other input.
        let mut distinct = vec![ColumnSource::from_text("ids", &names)];
        make_distinct(&mut distinct, "feature", context)?;
        let ids = distinct[0].read_all()?.values.into_text();

        let (before, mut layout) = (self.ids.len(), vec![None; self.ids.len()]);
        for (at, id) in ids.iter().enumerate() {
            let number = *self.numbers.entry(id.clone()).or_insert(self.ids.len());
            if number == self.ids.len() {
                self.ids.push(id.clone());
                self.is_chosen.push(chosen.is_none());
                layout.push(None);
            }
            layout[number] = Some(all[at] as u32);
            for name in [id, &names[at]].into_iter().chain(symbols.as_ref().map(|symbols| &symbols[at])) {
                if let Some(found) = chosen.as_mut().and_then(|chosen| chosen.get_mut(&name[..])) {
                    (*found, self.is_chosen[number]) = (true, true);
                }
            }
        }
        let shared = ids.len() - (self.ids.len() - before);
        if own.input.is_extended {
            self.extended = self.ids.len();
        } else if before > 0 && shared == 0 {
            let problem = format!(
                "it has no gene in common with what comes before it: its own are like {}, and the others like {}. \
                 Index all inputs by one kind of name, for instance with --gene-names",
                examples(&ids),
                examples(&self.ids)
            );
            return Err(Error::invalid(&own.input.place, problem));
        } else if 2 * shared < ids.len().min(before) && new == NewFeatures::Add {
            log::warn!("{} shares only {shared} of its {} genes with what comes before it", own.input.place, ids.len());
        }
        while layout.last() == Some(&None) {
            layout.pop();
        }
        Ok(self.layouts.iter().position(|known| *known == layout).unwrap_or_else(|| {
            self.layouts.push(layout);
            self.layouts.len() - 1
        }))
    }
}
