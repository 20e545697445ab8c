//! The requests of an object store. Each is tried until it succeeds or fails for good.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ListResult, PutMode, UpdateVersion};

use super::answer::{Answer, Body, Version};
use super::clients::{self, Client};
use super::failure::{Failure, Outcome, Patience};
use super::settings::{Service, Settings};
use crate::draft::CLAIM;
use crate::io::{Bytes, Extent, Listing, join};
use crate::parallel::lock;

/// The objects that one request deletes. Google takes no more.
const DELETE_BATCH: usize = 100;

pub(super) struct Bucket {
    client: Arc<dyn Client>,
    prefix: String,
    has_tails: bool,
    patience: Patience,
    /// Until when its writer may count on a claim, if it has taken one. The epoch stands for one that is lost.
    pub claimed_until: Mutex<Option<SystemTime>>,
}

impl Bucket {
    pub fn new(settings: &Settings) -> Outcome<Self> {
        Ok(Self {
            client: clients::client(settings)?,
            prefix: settings.path.clone(),
            has_tails: settings.service != Service::Azure,
            patience: Patience::new(settings.retries, settings.timeout),
            claimed_until: Mutex::default(),
        })
    }

    fn path(&self, key: &str) -> Outcome<Path> {
        let problem = "a name in a bucket has no control character, and no part that is empty, . or ..";
        Path::parse(join(&self.prefix, key)).map_err(|_| Failure::new(ErrorKind::InvalidInput, problem))
    }

    /// A request that gets a short answer.
    async fn ask<T, F>(&self, request: impl FnMut() -> F) -> Outcome<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.send(0, false, request).await
    }

    /// Like [`ask`](Self::ask), for one that takes as long as sending `bytes`. One that `needs_claim` is not tried
    /// while the claim has lapsed, as after a suspension, since the place may be another's by then.
    async fn send<T, F>(&self, bytes: usize, needs_claim: bool, mut request: impl FnMut() -> F) -> Outcome<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let once = || {
            let lapsed = lock(&self.claimed_until).filter(|&until| needs_claim && until < SystemTime::now());
            let answer = self.patience.sending(bytes, request());
            async move {
                match lapsed {
                    Some(SystemTime::UNIX_EPOCH) => {
                        Err(Failure::new(ErrorKind::Other, "another writer has taken over"))
                    }
                    Some(_) => Err(Failure::passing("this writer's claim has lapsed")),
                    None => Ok(answer.await??),
                }
            }
        };
        self.patience.retry(once).await
    }

    pub async fn fetch(&self, key: &str, part: &Extent) -> Outcome<Answer> {
        let range = match *part {
            Extent::All => None,
            Extent::Range(ref range) => Some(GetRange::Bounded(range.clone())),
            Extent::Tail(len) if self.has_tails => Some(GetRange::Suffix(len)),
            Extent::Tail(_) => Some(GetRange::Bounded(0..1)),
        };
        let (path, options) = (self.path(key)?, GetOptions { range, ..GetOptions::default() });
        let once = || async {
            let found = self.patience.step(self.client.get_opts(&path, options.clone())).await??;
            let (meta, range) = (found.meta.clone(), found.range.clone());
            let (mut pieces, mut bytes) = (found.into_stream(), Body::buffer(range.end - range.start));
            while let Some(piece) = self.patience.step(pieces.next()).await? {
                bytes.extend_from_slice(&piece?);
            }
            // A tag may be a hash of the content, so the time tells a store from one that was uploaded again.
            let mark = format!("{} {}", meta.e_tag.as_deref().unwrap_or_default(), meta.last_modified);
            let tag = UpdateVersion { e_tag: meta.e_tag, version: meta.version };
            Answer::new(Version { len: meta.size, mark: Some(mark), tag: Some(tag) }, range, bytes)
        };
        self.patience.retry(once).await
    }

    /// Passes each page of a folder's listing to `visit`.
    async fn pages(&self, folder: &str, is_deep: bool, mut visit: impl FnMut(ListResult)) -> Outcome<()> {
        let prefix = Some(self.path(folder)?).filter(|path| !path.is_root()).map(|path| format!("{path}/"));
        let mut options = PaginatedListOptions { delimiter: (!is_deep).then(|| "/".into()), ..Default::default() };
        loop {
            let page = self.ask(|| self.client.list_paginated(prefix.as_deref(), options.clone())).await?;
            visit(page.result);
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn list(&self, folder: &str) -> Outcome<Listing> {
        let (own, mut listing) = (self.path(folder)?, Listing::default());
        // Consoles mark a folder with an empty object of its own name.
        let name = |path: &Path| path.filename().filter(|_| *path != own).map(String::from);
        let visit = |page: ListResult| {
            listing.folders.extend(page.common_prefixes.iter().filter_map(name));
            listing.objects.extend(page.objects.iter().filter_map(|object| name(&object.location)));
        };
        self.pages(folder, false, visit).await?;
        Ok(listing)
    }

    pub async fn size(&self, folder: &str) -> Outcome<u64> {
        let mut size = 0;
        self.pages(folder, true, |page| size += page.objects.iter().map(|object| object.size).sum::<u64>()).await?;
        Ok(size)
    }

    /// Deletes an object, and everything under its key.
    pub async fn remove(&self, key: &str) -> Outcome<()> {
        let mut paths = Vec::from_iter((!key.is_empty()).then(|| self.path(key)).transpose()?);
        self.pages(key, true, |page| paths.extend(page.objects.into_iter().map(|object| object.location))).await?;
        let delete = |paths: Vec<Path>| async move {
            let once = || async {
                let deleted = self.client.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
                let is_gone = |error: &_| matches!(error, object_store::Error::NotFound { .. });
                let mut failed = deleted.collect::<Vec<_>>().await.into_iter().filter_map(Result::err);
                failed.find(|error| !is_gone(error)).map_or(Ok(()), Err)
            };
            self.ask(once).await
        };
        let batches: Vec<_> = paths.chunks(DELETE_BATCH).map(<[Path]>::to_vec).collect();
        stream::iter(batches).map(delete).buffer_unordered(8).try_collect().await
    }

    pub async fn put(&self, key: &str, bytes: Bytes, mode: PutMode) -> Outcome<UpdateVersion> {
        let (path, tries) = (self.path(key)?, AtomicU32::new(0));
        let once = || {
            tries.fetch_add(1, Relaxed);
            self.client.put_opts(&path, bytes.clone().into(), mode.clone().into())
        };
        match self.send(bytes.len(), key != CLAIM, once).await {
            // The condition may have failed because an earlier try, whose answer was lost, succeeded.
            Err(failure) if failure.kind == ErrorKind::AlreadyExists && tries.load(Relaxed) > 1 => {
                let found = self.fetch(key, &Extent::All).await?;
                found.version.tag.clone().filter(|_| found.held(&(0..found.version.len)) == Some(bytes)).ok_or(failure)
            }
            put => put.map(Into::into),
        }
    }

    pub async fn begin_parts(&self, key: &str) -> Outcome<String> {
        let path = self.path(key)?;
        self.ask(|| self.client.create_multipart(&path)).await
    }

    pub async fn put_part(&self, key: &str, upload: &String, number: usize, bytes: Bytes) -> Outcome<PartId> {
        let path = self.path(key)?;
        self.send(bytes.len(), false, || self.client.put_part(&path, upload, number, bytes.clone().into())).await
    }

    /// Makes an object of `len` bytes from its parts.
    pub async fn join_parts(&self, key: &str, upload: &String, parts: Vec<PartId>, len: u64) -> Outcome<()> {
        let path = self.path(key)?;
        match self.send(parts.len() << 16, true, || self.client.complete_multipart(&path, upload, parts.clone())).await
        {
            // The upload is no more if an earlier try, whose answer was lost, completed it.
            Err(failure) if failure.kind == ErrorKind::NotFound => {
                let found = self.fetch(key, &Extent::Range(0..1)).await?;
                if found.version.len == len { Ok(()) } else { Err(failure) }
            }
            joined => joined.map(drop),
        }
    }

    pub async fn drop_parts(&self, key: &str, upload: &String) -> Outcome<()> {
        Ok(self.patience.step(self.client.abort_multipart(&self.path(key)?, upload)).await??)
    }
}
