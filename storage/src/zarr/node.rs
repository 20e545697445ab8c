use std::path::Path;
use std::sync::Arc;

use super::metadata::Metadata;
use super::stamp::{self, Document};
use super::{Array, Attributes, DIMENSIONS, METADATA};
use crate::draft::CLAIM;
use crate::io::{Bytes, Extent, Store, join};
use crate::{Context, Error, Result};

/// Zarr v2's documents.
const V2_DOCUMENTS: [&str; 3] = [".zarray", ".zgroup", ".zattrs"];
/// The most members of a group whose metadata is asked for when it is listed.
const EXPECTED_MEMBERS: usize = 256;

/// A group or an array.
pub enum Node {
    #[allow(missing_docs)]
    Group(Group),
    #[allow(missing_docs)]
    Array(Box<Array>),
}

/// A folder of arrays and groups.
#[derive(Clone)]
pub struct Group {
    store: Arc<dyn Store>,
    path: String,
    /// Its attributes.
    pub attributes: Attributes,
    /// 2 or 3.
    pub zarr_format: u8,
    /// The version of the store format, if the engine wrote this group.
    pub format_version: Option<u64>,
}

/// The metadata object that an array was opened from.
pub(super) struct Origin {
    pub key: String,
    pub bytes: Bytes,
}

impl Node {
    /// Opens the node at `path`, or returns `None` if there is none.
    pub fn open(store: &Arc<dyn Store>, path: &str) -> Result<Option<Self>> {
        for name in [METADATA, ".zarray", ".zgroup"] {
            let key = join(path, name);
            let Some(bytes) = store.get(&key)? else {
                V2_DOCUMENTS[..2].iter().for_each(|name| store.expect(&join(path, name), Extent::All));
                continue;
            };
            let Document { fields, mut attributes, mut format, sealed } = stamp::open(&bytes, &store.place(&key))?;
            let attributes_key = join(path, ".zattrs");
            if name != METADATA
                && let Some(bytes) = store.get(&attributes_key)?
            {
                attributes = stamp::parse_json(&bytes, &store.place(&attributes_key))?;
                format = stamp::take_format(&mut attributes, &store.place(&attributes_key))?;
            }
            let (store, path) = (store.clone(), path.to_owned());
            if name == ".zgroup" || fields["node_type"] == "group" {
                let zarr_format = if name == METADATA { 3 } else { 2 };
                return Ok(Some(Self::Group(Group { store, path, attributes, zarr_format, format_version: format })));
            }
            let metadata = match name {
                METADATA => Metadata::from_v3(fields),
                _ => Metadata::from_v2(fields, attributes.remove(DIMENSIONS)),
            };
            let metadata = metadata.map_err(|problem| {
                Error::invalid(
                    store.place(&path),
                    format!("{problem}: write the array again with zarr-python's defaults"),
                )
            })?;
            let array = Array::new(store, path, metadata, attributes, sealed, Origin { key, bytes });
            return Ok(Some(Self::Array(Box::new(array))));
        }
        Ok(None)
    }
}

impl Group {
    /// Opens the root of the store at a path or a URL.
    pub fn open_path(path: impl AsRef<Path>, context: &Context) -> Result<Self> {
        Self::open_root(crate::io::open(path, context)?)
    }

    /// Opens the root of a store.
    pub fn open_root(store: Arc<dyn Store>) -> Result<Self> {
        [METADATA, CLAIM].iter().for_each(|name| store.expect(name, Extent::All));
        let problem = match (Node::open(&store, "")?, store.get(CLAIM)?) {
            (Some(Node::Group(root)), claim) if claim.is_none() || root.format_version.is_some() => return Ok(root),
            (_, Some(_)) => {
                "it is unfinished, because its writer is still running or was killed: run that command again"
            }
            (Some(_), _) => "this is one array: name the store that holds it",
            (None, _) => "this is not a Zarr store, as it has no zarr.json or .zgroup: check the path",
        };
        Err(Error::invalid(store.location(), problem))
    }

    /// The store that holds it.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// Its path in the store.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Where it is, for messages.
    pub fn place(&self) -> String {
        self.store.place(&self.path)
    }

    /// The names of its folders, sorted. Most are nodes.
    pub fn names(&self) -> Result<Vec<String>> {
        let names = self.store.list(&self.path)?.folders;
        self.expect(names.iter().take(EXPECTED_MEMBERS));
        Ok(names)
    }

    /// Says that these nodes will soon be opened, so that a remote store asks for them side by side.
    pub fn expect(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        for name in names.into_iter().take_while(|_| self.store.read_ahead().is_some()) {
            for document in [METADATA].iter().chain(V2_DOCUMENTS.iter().filter(|_| self.zarr_format == 2)) {
                self.store.expect(&join(&join(&self.path, name.as_ref()), document), Extent::All);
            }
        }
    }

    /// Like [`expect`](Self::expect), for a node that is seldom there, and so is looked for in both formats.
    pub fn expect_absent(&self, name: &str) {
        for document in [METADATA].iter().chain(&V2_DOCUMENTS[..2]) {
            self.store.expect(&join(&join(&self.path, name), document), Extent::All);
        }
    }

    /// The node at `name`, if there is one.
    pub fn child(&self, name: &str) -> Result<Option<Node>> {
        self.expect([name]);
        Node::open(&self.store, &join(&self.path, name))
    }

    /// The array at `name`, if there is one.
    pub fn find_array(&self, name: &str) -> Result<Option<Array>> {
        Ok(if let Some(Node::Array(array)) = self.child(name)? { Some(*array) } else { None })
    }

    /// The group at `name`, if there is one.
    pub fn find_group(&self, name: &str) -> Result<Option<Self>> {
        Ok(if let Some(Node::Group(group)) = self.child(name)? { Some(group) } else { None })
    }

    /// The array at `name`, which the store must have.
    pub fn array(&self, name: &str) -> Result<Array> {
        self.find_array(name)?.ok_or_else(|| Error::damaged(self.place(), format!("it has no array '{name}'")))
    }

    /// The group at `name`, which the store must have.
    pub fn group(&self, name: &str) -> Result<Self> {
        self.find_group(name)?.ok_or_else(|| Error::damaged(self.place(), format!("it has no group '{name}'")))
    }
}
