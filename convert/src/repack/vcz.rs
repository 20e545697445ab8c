use cytearc_codecs::Compressor;
use cytearc_storage::table::bands;
use cytearc_storage::vcz::{CarrierIndex, Layout, RegionIndex, Vcz};
use cytearc_storage::zarr::{Array, ArraySpec, Cursor, ElementType, Group, Node};
use cytearc_storage::{Context, Draft, Error, Result};

use super::part::Part;
use super::picked::{self, Runs};
use super::{Rewritten, array};

pub(super) fn repack(
    vcz: &Vcz,
    part: &Part,
    draft: &mut Draft,
    asked: Layout,
    adds_index: bool,
    context: &Context,
) -> Result<Rewritten> {
    let old = vcz.calls().map_or(vcz.positions.spec(), Array::spec);
    let keeps_shards = asked == Layout { profile: asked.profile, ..Layout::default() };
    let old_shard =
        |axis: usize| old.shards.as_ref().and_then(|shards| shards.get(axis).copied()).filter(|_| keeps_shards);
    let layout = Layout {
        variant_chunk: asked.variant_chunk.or(Some(old.chunks[0])),
        sample_chunk: asked.sample_chunk.or(old.chunks.get(1).copied()),
        variant_shard: asked.variant_shard.or(old_shard(0)),
        sample_shard: asked.sample_shard.or(old_shard(1)),
        ..asked
    };
    let compressor = layout.apply(draft)?;
    let mut repack = Repack { part, draft, layout, compressor, context, rewritten: Rewritten::default() };
    repack.group(&vcz.root)?;

    // The index names chunks, so it is made anew.
    let written = |name: &str| match Node::open(draft.store(), name)? {
        Some(Node::Array(array)) => Ok::<_, Error>(Some(array)),
        _ => Ok(None),
    };
    let (Some(contigs), Some(positions)) = (written("variant_contig")?, written("variant_position")?) else {
        return Err(Error::Changed { place: vcz.root.place() });
    };
    let (mut index, lengths) = (RegionIndex::new(layout.variant_object()), written("variant_length")?);
    let mut cursors = <[Cursor; 3]>::default();
    for rows in bands(positions.spec().shape[0]) {
        let mut read = |at: usize, array: &Array| cursors[at].read_integers(array, rows.clone());
        let lengths = lengths.as_ref().map_or_else(|| Ok(vec![1; rows.len()]), |array| read(0, array))?;
        let places = read(1, &contigs)?.into_iter().zip(read(2, &positions)?);
        places.zip(lengths).for_each(|((contig, position), length)| index.push(contig, position, length));
    }
    index.write(draft, compressor)?;
    repack.rewritten.arrays.insert("region_index".into());

    // So is the carrier index, where the store had one.
    repack.rewritten.arrays.insert(CarrierIndex::GROUP.into());
    if adds_index || vcz.root.find_group(CarrierIndex::GROUP)?.is_some() {
        let calls = written("call_genotype")?;
        match (&calls, calls.as_ref().map_or(Some("it needs calls"), |calls| CarrierIndex::refusal(calls))) {
            (Some(calls), None) => CarrierIndex::write(draft, calls, context)?,
            (_, Some(reason)) if !adds_index => log::warn!("the carrier index is left out, as {reason}"),
            (_, reason) => {
                let problem = format!(
                    "there can be no carrier index, as {}: leave out --carrier-index",
                    reason.unwrap_or_default()
                );
                return Err(Error::invalid(draft.store().location(), problem));
            }
        }
    }
    Ok(repack.rewritten)
}

struct Repack<'a> {
    part: &'a Part,
    draft: &'a Draft,
    layout: Layout,
    compressor: Compressor,
    context: &'a Context,
    rewritten: Rewritten,
}

impl Repack<'_> {
    fn group(&mut self, group: &Group) -> Result<()> {
        for name in group.names()? {
            match group.child(&name)? {
                Some(Node::Array(array)) if array.path() != "region_index" => self.array(&array)?,
                Some(Node::Group(child)) if child.path() != CarrierIndex::GROUP => {
                    self.group(&child)?;
                    self.draft.write_group(child.path(), child.attributes.clone())?;
                    self.rewritten.groups.insert(child.path().into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn array(&mut self, array: &Array) -> Result<()> {
        let from = array.spec();
        let mut names = from.dimension_names.clone().or_else(|| usual_names(array.path(), from.shape.len()));
        // Without names, only its length can tell a list with a label for each sample.
        let alike: Vec<_> = from.shape.iter().flat_map(|&len| self.part.of_length(len)).collect();
        if let (None, [axis], 1) = (&names, &alike[..], from.shape.len()) {
            names = Some(vec![axis.to_string()]);
        }
        let kept: Vec<Option<&Runs>> = names.iter().flatten().map(|axis| self.part.along(axis)).collect();
        if names.is_none() && !alike.is_empty() || kept.iter().skip(2).any(Option::is_some) {
            log::warn!("left out {}: its first two axes do not say which of it to keep", array.place());
            return Ok(());
        }
        if kept.iter().all(Option::is_none) {
            array::copy(array, self.draft, self.spec(from, names, &from.shape), self.compressor, self.context)?;
        } else {
            if let Some(axis) = names.iter().flatten().zip(&from.shape).find(|(axis, len)| {
                self.part.along(axis).is_some() && !self.part.of_length(**len).any(|own| own == *axis)
            }) {
                return Err(Error::damaged(array.place(), format!("it has {} {}, unlike the store", axis.1, axis.0)));
            }
            let shape: Vec<_> = kept.iter().zip(&from.shape).map(|(kept, &len)| kept.map_or(len, Runs::len)).collect();
            let whole = [0, 1].map(|axis| Runs::all(from.shape.get(axis).copied().unwrap_or(1)));
            let kept = [0, 1].map(|axis| kept.get(axis).copied().flatten().unwrap_or(&whole[axis]));
            picked::copy(array, kept, self.draft, self.spec(from, names, &shape), self.compressor, self.context)?;
        }
        self.rewritten.arrays.insert(array.path().into());
        Ok(())
    }

    /// Variants and samples get the new chunks, and the other axes of their arrays are whole.
    fn spec(&self, from: &ArraySpec, names: Option<Vec<String>>, shape: &[usize]) -> ArraySpec {
        let element = if let ElementType::Bytes(_) = from.element { ElementType::Utf8 } else { from.element };
        if let Some(names) =
            names.as_ref().filter(|names| names.iter().any(|name| name == "variants" || name == "samples"))
        {
            return self
                .layout
                .spec(&names.iter().map(String::as_str).zip(shape.to_vec()).collect::<Vec<_>>(), element);
        }
        let chunks: Vec<usize> = from.chunks.iter().zip(&from.shape).map(|(chunk, len)| *chunk.min(len)).collect();
        ArraySpec { dimension_names: names, ..ArraySpec::new(&from.shape, &chunks, element) }
    }
}

/// The dimension names that the specification gives an array, for stores that leave them out.
fn usual_names(path: &str, axes: usize) -> Option<Vec<String>> {
    let known: &[&str] = match path.split_once('_').filter(|_| !path.contains('/'))? {
        ("call", "genotype" | "genotype_mask") => &["variants", "samples", "ploidy"],
        ("variant", "allele") => &["variants", "alleles"],
        ("variant", "filter") => &["variants", "filters"],
        ("call", _) => &["variants", "samples"],
        ("variant", _) => &["variants"],
        ("sample", _) => &["samples"],
        ("contig", _) => &["contigs"],
        ("filter", _) => &["filters"],
        _ => return None,
    };
    Some(
        (0..axes)
            .map(|axis| known.get(axis).map_or_else(|| format!("{path}_dim{axis}"), |&name| name.into()))
            .collect(),
    )
}
