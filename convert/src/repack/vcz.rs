use cytearc_codecs::Compressor;
use cytearc_storage::table::bands;
use cytearc_storage::vcz::{Layout, RegionIndex, Vcz};
use cytearc_storage::zarr::{Array, ArraySpec, Cursor, ElementType, Group, Node};
use cytearc_storage::{Context, Draft, Result};

use super::{Rewritten, array};

pub(super) fn repack(vcz: &Vcz, draft: &mut Draft, asked: Layout, context: &Context) -> Result<Rewritten> {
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
    let mut repack = Repack { draft, layout, compressor, context, rewritten: Rewritten::default() };
    repack.group(&vcz.root)?;

    // The index names chunks, so it is made anew.
    let (mut index, lengths) = (RegionIndex::new(layout.variant_object()), vcz.root.find_array("variant_length")?);
    let [mut contigs, mut positions, mut spans] = std::array::from_fn(|_| Cursor::default());
    for rows in bands(vcz.variants()) {
        let lengths = lengths
            .as_ref()
            .map_or_else(|| Ok(vec![1; rows.len()]), |array| spans.read_integers(array, rows.clone()))?;
        let places = contigs
            .read_integers(&vcz.variant_contigs, rows.clone())?
            .into_iter()
            .zip(positions.read_integers(&vcz.positions, rows)?);
        places.zip(lengths).for_each(|((contig, position), length)| index.push(contig, position, length));
    }
    index.write(draft, compressor)?;
    repack.rewritten.arrays.insert("region_index".into());
    Ok(repack.rewritten)
}

struct Repack<'a> {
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
                Some(Node::Array(array)) if array.path() != "region_index" => {
                    array::copy(&array, self.draft, self.spec(&array), self.compressor, self.context)?;
                    self.rewritten.arrays.insert(array.path().into());
                }
                Some(Node::Group(child)) => {
                    self.group(&child)?;
                    self.draft.write_group(child.path(), child.attributes.clone())?;
                    self.rewritten.groups.insert(child.path().into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Variants and samples get the new chunks, and the other axes of their arrays are whole.
    fn spec(&self, array: &Array) -> ArraySpec {
        let from = array.spec();
        let names = from.dimension_names.clone().or_else(|| usual_names(array.path(), from.shape.len()));
        let element = if let ElementType::Bytes(_) = from.element { ElementType::Utf8 } else { from.element };
        if let Some(names) =
            names.as_ref().filter(|names| names.iter().any(|name| name == "variants" || name == "samples"))
        {
            return self
                .layout
                .spec(&names.iter().map(String::as_str).zip(from.shape.clone()).collect::<Vec<_>>(), element);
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
