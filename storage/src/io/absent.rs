//! What stands for the remote store in a build without the feature `remote`. None can be made.

use std::fs::File;
use std::path::Path;

use super::Store;
use crate::{Context, Error, Result};

pub(super) enum RemoteStore {}

impl RemoteStore {
    pub fn new(location: &Path, _: &Context) -> Result<Self> {
        Err(Error::invalid(location.display(), "this build reads only local paths: turn on its feature `remote`"))
    }

    pub fn as_store(&self) -> &dyn Store {
        match *self {}
    }

    pub fn into_store(self) -> std::sync::Arc<dyn Store> {
        match self {}
    }

    pub fn check_writable(&self) -> Result<()> {
        match *self {}
    }

    pub fn upload(&self, _: &str, _: File, _: bool) -> Result<()> {
        match *self {}
    }
}
