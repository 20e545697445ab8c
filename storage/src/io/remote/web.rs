//! Reads over HTTP, from any server and from Hugging Face.
//!
//! object_store's HTTP client needs WebDAV to list, and gives up on a server that ignores ranges.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use reqwest::header::{self, HeaderName};
use reqwest::{Client, Response, StatusCode};
use tokio::sync::Semaphore;
use url::Url;

use super::answer::{Answer, Body, Version};
use super::failure::{Failure, Outcome, Patience};
use super::hub::Hub;
use super::listing::index_page;
use super::settings::{Service, Settings};
use crate::io::location::decode;
use crate::io::process::PerProcess;
use crate::io::{Extent, Listing};
use crate::parallel::lock;

/// The requests at once to a server that closes each connection, as those have short queues, and to any other.
const CONNECTIONS: [usize; 2] = [4, 32];
/// A whole object that was sent in place of a range goes to a file from this size.
const LARGE_BYTES: usize = 256 << 10;

pub(super) struct Web {
    base: Url,
    basic: Option<(String, Option<String>)>,
    bearer: Option<String>,
    hub: Option<Hub>,
    origin: Arc<Origin>,
    patience: Patience,
    tmp_dir: PathBuf,
}

/// What the stores on one server share.
struct Origin {
    name: url::Origin,
    client: Client,
    turns: Semaphore,
    keeps_connections: AtomicBool,
    ignores_ranges: AtomicBool,
}

fn origin(url: &Url) -> Outcome<Arc<Origin>> {
    static ORIGINS: PerProcess<Mutex<Vec<Arc<Origin>>>> = PerProcess::new();
    let mut origins = lock(ORIGINS.get());
    if let Some(origin) = origins.iter().find(|origin| origin.name == url.origin()) {
        return Ok(origin.clone());
    }
    // A referer would take the query, with its signature, to wherever a redirect leads.
    let client = Client::builder().referer(false).http1_only();
    let client = client.user_agent(concat!("cytearc-engine/", env!("CARGO_PKG_VERSION"))).build()?;
    let (turns, [keeps_connections, ignores_ranges]) = (Semaphore::new(CONNECTIONS[0]), Default::default());
    let origin = Arc::new(Origin { name: url.origin(), client, turns, keeps_connections, ignores_ranges });
    origins.push(origin.clone());
    Ok(origin)
}

pub(super) fn parse_url(text: &str) -> Outcome<Url> {
    Url::parse(text).map_err(|error| Failure::new(ErrorKind::InvalidInput, format!("it is not a URL ({error})")))
}

/// `url` with the parts of `key` after its path.
pub(super) fn under<'a>(url: &Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

fn text_of(response: &Response, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

impl Web {
    pub fn new(settings: &Settings, tmp_dir: PathBuf) -> Outcome<Self> {
        let hub = (settings.service == Service::HuggingFace).then(|| Hub::new(settings)).transpose()?;
        let option = |name| settings.option(name).filter(|_| !settings.anonymous).map(String::from);
        let (base, basic, bearer) = match &hub {
            Some(hub) => (hub.files.clone(), None, hub.token.clone()),
            None => {
                let mut base = parse_url(&format!("{}://{}/{}", settings.scheme, settings.host, settings.path))?;
                let query = settings.query.clone().or_else(|| option("http_query"));
                base.set_query(query.as_deref().map(|query| query.trim_start_matches('?')));
                let in_url = settings.user.as_deref().map(|user| match user.split_once(':') {
                    Some((name, password)) => (decode(name), Some(decode(password))),
                    None => (decode(user), None),
                });
                let basic = in_url.or_else(|| Some((option("http_username")?, option("http_password"))));
                (base, basic, option("http_bearer_token"))
            }
        };
        let patience = Patience::new(settings.retries, settings.timeout);
        Ok(Self { origin: origin(&base)?, base, basic, bearer, hub, patience, tmp_dir })
    }

    async fn get(&self, url: &Url, range: Option<&str>) -> Outcome<Response> {
        let mut request = self.origin.client.get(url.clone()).header(header::ACCEPT_ENCODING, "identity");
        request = match (&self.basic, &self.bearer) {
            (Some((name, password)), _) => request.basic_auth(name, password.as_ref()),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        };
        request = range.into_iter().fold(request, |request, range| request.header(header::RANGE, range));
        let response = self.patience.step(request.send()).await??;
        if response.version() > reqwest::Version::HTTP_10 && !self.origin.keeps_connections.swap(true, Relaxed) {
            self.origin.turns.add_permits(CONNECTIONS[1] - CONNECTIONS[0]);
        }
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
            status => {
                // The connection can be used again once the body has been read.
                let is_short = response.content_length().is_some_and(|len| len < LARGE_BYTES as u64);
                let body = if is_short { self.patience.step(response.text()).await.ok() } else { None };
                Err(Failure::of_status(status, &body.and_then(Result::ok).unwrap_or_default()))
            }
        }
    }

    pub async fn fetch(&self, key: &str, part: &Extent) -> Outcome<Answer> {
        let range = match part {
            Extent::All => None,
            Extent::Range(range) => Some(format!("bytes={}-{}", range.start, range.end - 1)),
            Extent::Tail(len) => Some(format!("bytes=-{len}")),
        };
        let url = under(&self.base, key.split('/'));
        let once = || async {
            let _turn = self.origin.turns.acquire().await;
            let response = self.get(&url, range.as_deref()).await?;
            // A server sends a request for a folder on to the page that lists it.
            if response.url().path().ends_with('/')
                && text_of(&response, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"))
            {
                return Err(Failure::new(ErrorKind::NotFound, "it is a folder"));
            }
            self.receive(response, range.is_some()).await
        };
        self.patience.retry(once).await
    }

    async fn receive(&self, mut response: Response, was_ranged: bool) -> Outcome<Answer> {
        let mark = text_of(&response, header::ETAG).or_else(|| text_of(&response, header::LAST_MODIFIED));
        let version = |len| Version { len, mark, tag: None };
        let span = (response.status() == StatusCode::PARTIAL_CONTENT).then(|| {
            let text = text_of(&response, header::CONTENT_RANGE)?;
            let mut numbers = text.strip_prefix("bytes ")?.split(['-', '/']).map(|number| number.parse::<u64>().ok());
            Some((numbers.next()??..numbers.next()??.checked_add(1)?, numbers.next()??))
        });
        let unclear = || Failure::new(ErrorKind::InvalidData, "the server does not say which bytes it sent");
        let span = span.map(|span| span.ok_or_else(unclear)).transpose()?;
        let may_spill = was_ranged && span.is_none();
        let mut bytes = Body::buffer(response.content_length().filter(|_| !may_spill).unwrap_or(0));
        let (mut file, mut len) = (None, 0);
        while let Some(piece) = self.patience.step(response.chunk()).await?? {
            bytes.extend_from_slice(&piece);
            len += piece.len() as u64;
            if may_spill && len > LARGE_BYTES as u64 {
                let failed =
                    |error| Failure::from(error).advising("the server ignores ranges, so free space in --tmp-dir");
                let file = match &mut file {
                    Some(file) => file,
                    None => file.insert(tempfile::tempfile_in(&self.tmp_dir).map_err(failed)?),
                };
                file.write_all(&std::mem::take(&mut bytes)).map_err(failed)?;
            }
        }
        if file.is_some() && !self.origin.ignores_ranges.swap(true, Relaxed) {
            log::info!("{} ignores ranges, so its files are fetched whole", self.origin.name.ascii_serialization());
        }
        match (file, span.unwrap_or((0..len, len))) {
            (Some(file), _) => Ok(Answer { version: version(len), body: Body::File(Arc::new(file)) }),
            (None, (range, len)) => Answer::new(version(len), range, bytes),
        }
    }

    /// The text at a URL, and the URL of the page that follows it.
    pub async fn page(&self, url: &Url) -> Outcome<(String, Option<Url>)> {
        let once = || async {
            let _turn = self.origin.turns.acquire().await;
            let response = self.get(url, None).await?;
            let links = text_of(&response, header::LINK).unwrap_or_default();
            let next = links.split(',').find(|link| link.contains("rel=\"next\""));
            let next = next.and_then(|link| url.join(link.split_once('<')?.1.split_once('>')?.0).ok());
            if next.as_ref().is_some_and(|next| next.origin() != url.origin()) {
                return Err(Failure::new(ErrorKind::InvalidData, "its listing goes on at another server"));
            }
            let answer = self.receive(response, false).await?;
            let bytes = answer.held(&(0..answer.version.len)).unwrap_or_default();
            Ok((String::from_utf8_lossy(&bytes).into_owned(), next))
        };
        self.patience.retry(once).await
    }

    /// Fails as `Unsupported` if the server has no page for the folder, be it absent or not.
    pub async fn list(&self, folder: &str) -> Outcome<Listing> {
        if let Some(hub) = &self.hub {
            return hub.list(self, folder).await;
        }
        let url = under(&self.base, folder.split('/').filter(|part| !part.is_empty()).chain([""]));
        let listing = match self.page(&url).await {
            Ok((page, _)) => index_page(&page, &url),
            Err(failure)
                if matches!(failure.kind, ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::Other) =>
            {
                None
            }
            Err(failure) => return Err(failure),
        };
        let mut listing = listing.ok_or_else(|| Failure::new(ErrorKind::Unsupported, "its server lists no folders"))?;
        // Most servers leave hidden files out, and Zarr v2's metadata is hidden.
        if !listing.objects.iter().any(|name| name == "zarr.json" || name.starts_with('.')) {
            let find = |name| async move { (name, self.fetch(&crate::io::join(folder, name), &Extent::All).await) };
            for (name, found) in futures_util::future::join_all([".zarray", ".zattrs", ".zgroup"].map(find)).await {
                match found {
                    Err(failure) if failure.kind == ErrorKind::NotFound => {}
                    found => listing.objects.push(found.map(|_| name.into())?),
                }
            }
        }
        Ok(listing)
    }
}
