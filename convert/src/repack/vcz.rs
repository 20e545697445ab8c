use cytearc_storage::table::bands;
use cytearc_storage::vcz::{RegionIndex, Vcz};
use cytearc_storage::zarr::{Array, ArraySpec, Cursor, ElementType, Group, Node};
use cytearc_storage::{Context, Draft, Profile, Result};

use super::{RepackOptions, Rewritten, array};

pub(super) fn repack(
    vcz: &Vcz,
    draft: &Draft,
    profile: Profile,
    options: &RepackOptions,
    context: &Context,
) -> Result<Rewritten> {
    let calls = vcz.calls().ok().map(Array::spec);
    let variant_chunk =
        options.variant_chunk.unwrap_or(calls.unwrap_or(vcz.positions.spec()).chunks[0]).min(vcz.variants()).max(1);
    let sample_chunk = options.sample_chunk.or(calls.map(|calls| calls.chunks[1])).unwrap_or(10_000);
    let mut repack = Repack { draft, profile, context, variant_chunk, sample_chunk, rewritten: Rewritten::default() };
    repack.group(&vcz.root)?;

    // The index names chunks, so it is made anew.
    let (mut index, lengths) = (RegionIndex::new(variant_chunk), vcz.root.find_array("variant_length")?);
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
    index.write(draft, profile.for_genotypes())?;
    repack.rewritten.arrays.insert("region_index".into());
    Ok(repack.rewritten)
}

struct Repack<'a> {
    draft: &'a Draft,
    profile: Profile,
    context: &'a Context,
    variant_chunk: usize,
    sample_chunk: usize,
    rewritten: Rewritten,
}

impl Repack<'_> {
    fn group(&mut self, group: &Group) -> Result<()> {
        for name in group.names()? {
            match group.child(&name)? {
                Some(Node::Array(array)) if array.path() != "region_index" => {
                    array::copy(&array, self.draft, self.spec(&array), self.profile.for_genotypes(), self.context)?;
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
        let is_cut = names.iter().flatten().any(|name| name == "variants" || name == "samples");
        let chunk = |axis: usize| match names.as_ref().map(|names| &names[axis][..]) {
            Some("variants") => self.variant_chunk,
            Some("samples") => self.sample_chunk.min(from.shape[axis]),
            _ if is_cut => from.shape[axis],
            _ => from.chunks[axis].min(from.shape[axis]),
        };
        let element = if let ElementType::Bytes(_) = from.element { ElementType::Utf8 } else { from.element };
        let chunks: Vec<usize> = (0..from.shape.len()).map(chunk).collect();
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
