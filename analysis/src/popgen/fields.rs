//! The fields of a variant that decide whether and how it counts: its filters and its ancestral allele.

use std::ops::Range;

use cytearc_storage::vcz::Vcz;
use cytearc_storage::zarr::{Array, Cursor};
use cytearc_storage::{Error, Result, choices};

use super::pass::{Site, Status};

/// About the memory of a short string.
const TEXT_BYTES: usize = 56;

pub(super) struct SiteFields {
    /// `variant_filter`, and whether each of its columns is a failure.
    filters: Option<(Array, Vec<bool>)>,
    /// The field, and `variant_allele`.
    ancestral: Option<[Array; 2]>,
}

fn row_len(array: &Array) -> usize {
    array.spec().shape[1..].iter().product()
}

fn read(cursor: &mut Cursor, array: &Array, rows: &Range<usize>) -> Result<cytearc_storage::Values> {
    let mut region = array.spec().all();
    region[0] = rows.clone();
    cursor.read(array, &region)
}

impl SiteFields {
    pub fn new(vcz: &Vcz, pass_only: bool, ancestral: Option<&str>) -> Result<Self> {
        let invalid = |problem: String| Error::invalid(vcz.root.place(), problem);
        let find = |name: &str, is_text: bool| {
            let fits = |array: &Array| {
                let spec = array.spec();
                spec.shape.first() == Some(&vcz.variants())
                    && row_len(array) > 0
                    && spec.element.data_type().is_none() == is_text
            };
            vcz.root.find_array(name).map(|array| array.filter(fits))
        };
        let filters = pass_only.then(|| {
            let absent = || invalid("it has no FILTER (variant_filter and filter_id): leave out --pass-only".into());
            let (array, ids) =
                find("variant_filter", false)?.zip(vcz.root.find_array("filter_id")?).ok_or_else(absent)?;
            let fails: Vec<bool> =
                ids.read_all()?.into_text().iter().map(|id| !["PASS", "."].contains(&&id[..])).collect();
            if fails.len() == row_len(&array) { Ok((array, fails)) } else { Err(absent()) }
        });
        let ancestral = ancestral.map(|field| {
            let name = field.trim().trim_start_matches("INFO/").trim_start_matches("variant_");
            let Some(array) = find(&format!("variant_{name}"), true)? else {
                let names = vcz.root.names()?;
                let texts = names.iter().filter(|name| matches!(find(name, true), Ok(Some(_))));
                let known = texts
                    .filter_map(|name| name.strip_prefix("variant_"))
                    .filter(|name| !["allele", "id"].contains(name));
                let known: Vec<_> = known.collect();
                let remedy = if known.is_empty() {
                    "leave out --ancestral".into()
                } else {
                    format!("choose from {}", choices(known))
                };
                return Err(invalid(format!("it has no INFO field of text '{name}' to polarise by: {remedy}")));
            };
            let absent = || invalid("it has no alleles (variant_allele) to compare with: leave out --ancestral".into());
            Ok([array, find("variant_allele", true)?.ok_or_else(absent)?])
        });
        Ok(Self { filters: filters.transpose()?, ancestral: ancestral.transpose()? })
    }

    pub fn polarises(&self) -> bool {
        self.ancestral.is_some()
    }

    /// The memory of a thread that reads them: a fixed part, and a part for each row.
    pub fn bytes(&self) -> (u64, u64) {
        let filters = self.filters.iter().map(|(array, _)| (array, 9));
        let arrays = filters.chain(self.ancestral.iter().flatten().map(|array| (array, TEXT_BYTES)));
        arrays.fold((0, 0), |(fixed, each), (array, size)| {
            let row = (size * row_len(array)) as u64;
            (fixed + 3 * row * array.spec().chunks[0] as u64, each + row)
        })
    }

    /// Marks the `sites` of these `rows` that failed a filter, and sets their ancestral alleles.
    pub fn apply(&self, cursors: &mut [Cursor; 3], rows: &Range<usize>, sites: &mut [Site]) -> Result<()> {
        if let Some((array, fails)) = &self.filters
            && let cytearc_storage::Values::Numbers(flags) = read(&mut cursors[0], array, rows)?
        {
            for (site, flags) in sites.iter_mut().zip(flags.to_i64().chunks(fails.len())) {
                if site.status == Status::Kept && flags.iter().zip(fails).any(|(&flag, &fails)| flag != 0 && fails) {
                    site.status = Status::Failed;
                }
            }
        }
        if let Some([field, alleles]) = &self.ancestral {
            let (named, known) =
                (read(&mut cursors[1], field, rows)?.into_text(), read(&mut cursors[2], alleles, rows)?.into_text());
            for ((site, named), known) in
                sites.iter_mut().zip(named.chunks(row_len(field))).zip(known.chunks(row_len(alleles)))
            {
                // The 1000 Genomes files write `a|||`, in lower case where they are less sure.
                let named = named[0].split('|').next().filter(|named| !["", "."].contains(named));
                let found = named.and_then(|named| known.iter().position(|allele| allele.eq_ignore_ascii_case(named)));
                site.ancestral = found.map(|allele| allele as u32);
            }
        }
        Ok(())
    }
}
