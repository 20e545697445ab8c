//! The results that a mount takes from its source, which has the same counts and so the same names for them.

use super::{GROUP, RESULTS, Results};
use crate::counts::CountStore;
use crate::io::join;
use crate::parallel::Workers;
use crate::verify::verify_array;
use crate::zarr::{Group, METADATA, Node};
use crate::{Context, Error, Result};

/// The objects that are copied at once, each of a few megabytes at most.
const COPIERS: usize = 4;

/// The results in the source of a mount. Any other store has none.
pub struct Inherited(Option<Group>);

impl Inherited {
    /// Those of `store`.
    pub fn of(store: &CountStore) -> Result<Self> {
        let found = store.mounted_root.as_ref().map(|root| root.find_group(&join(GROUP, RESULTS)));
        Ok(Self(found.transpose()?.flatten()))
    }

    fn find(&self, id: &str) -> Result<Option<Group>> {
        self.0.as_ref().map_or(Ok(None), |results| results.find_group(id))
    }

    /// Whether the result with this id is among them.
    pub fn has(&self, id: &str) -> bool {
        self.find(id).is_ok_and(|found| found.is_some())
    }

    /// Copies the result with this id into `results`, if only the source has it. One that cannot be read is left
    /// to be computed.
    pub fn pass_on(&self, id: &str, results: &Results, context: &Context) -> Result<()> {
        if self.0.is_some()
            && results.find(id)?.is_none()
            && let Err(error) = self.copy(id, results, context)
        {
            log::warn!("a result in the source cannot be used, and is computed instead: {error}");
        }
        Ok(())
    }

    fn copy(&self, id: &str, results: &Results, context: &Context) -> Result<()> {
        let Some(group) = self.find(id)? else { return Ok(()) };
        let Some(draft) = results.claim(&results.location_of(RESULTS, id))? else { return Ok(()) };
        let (source, names, mut keys) = (group.store(), group.names()?, Vec::new());
        for name in &names {
            source.walk(&join(group.path(), name), &mut |key| {
                keys.push(key);
                Ok(())
            })?;
        }
        let copy = |(): &mut (), key: String| {
            let bytes = source.get(&key)?.ok_or_else(|| Error::Changed { place: source.place(&key) })?;
            let own = &key[group.path().len() + 1..];
            draft.writer_of(own)?.put(own, bytes)
        };
        Workers::new(COPIERS).map(keys.into_iter(), copy, Ok)?;
        draft.store().flush("")?;
        for name in &names {
            match Node::open(draft.store(), name)? {
                Some(Node::Array(array)) => verify_array(&array, context)?,
                _ => return Err(Error::damaged(group.place(), format!("'{name}' has lost its {METADATA}"))),
            }
        }
        draft.commit(group.attributes)
    }
}
