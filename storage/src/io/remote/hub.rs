//! `hf://` locations, as URLs of the Hugging Face Hub.

use std::io::ErrorKind;

use serde::Deserialize;
use url::Url;

use super::failure::{Failure, Outcome};
use super::settings::{Settings, user_file, variable};
use super::web::{Web, parse_url, under};
use crate::io::location::decode;
use crate::io::{Listing, join};

const ENDPOINT: &str = "https://huggingface.co";

pub(super) struct Hub {
    /// Where the store's files are.
    pub files: Url,
    pub token: Option<String>,
    tree: Url,
    /// The store's path in its repository.
    path: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
}

impl Hub {
    pub fn new(settings: &Settings) -> Outcome<Self> {
        let whole = join(&settings.host, &settings.path);
        let (kind, rest) = match &settings.host[..] {
            kind @ ("datasets" | "spaces" | "buckets" | "models") => (kind, &settings.path[..]),
            _ => ("models", &whole[..]),
        };
        let mut parts = rest.splitn(3, '/');
        let (Some(owner), Some(name)) = (parts.next(), parts.next()) else {
            let forms = "hf://datasets/OWNER/NAME[@REVISION]/PATH or hf://buckets/OWNER/NAME/PATH";
            return Err(Failure::new(ErrorKind::InvalidInput, format!("it names no repository: write {forms}")));
        };
        let (path, (name, revision)) = (parts.next().unwrap_or(""), name.split_once('@').unwrap_or((name, "main")));
        let revision = (kind != "buckets").then(|| decode(revision));
        let endpoint = settings.option("hf_endpoint").map(String::from).or_else(|| variable("HF_ENDPOINT"));
        let endpoint = parse_url(endpoint.as_deref().unwrap_or(ENDPOINT))?;

        let files = Some(kind).filter(|&kind| kind != "models").into_iter().chain([owner, name, "resolve"]);
        let files = under(&endpoint, files.chain(revision.as_deref()).chain(path.split('/')));
        let tree = under(&endpoint, ["api", kind, owner, name, "tree"].into_iter().chain(revision.as_deref()));
        let given =
            || settings.option("hf_token").map(String::from).or_else(|| variable("HF_TOKEN")).or_else(saved_token);
        Ok(Self { files, token: (!settings.anonymous).then(given).flatten(), tree, path: path.into() })
    }

    pub async fn list(&self, web: &Web, folder: &str) -> Outcome<Listing> {
        let folder = join(&self.path, folder);
        let mut url = under(&self.tree, Some(&folder[..]).filter(|folder| !folder.is_empty()));
        url.set_query(Some("recursive=false"));
        let (mut next, mut listing) = (Some(url), Listing::default());
        while let Some(url) = next.take() {
            let text;
            (text, next) = match web.page(&url).await {
                Err(failure) if failure.kind == ErrorKind::NotFound => break,
                page => page?,
            };
            let unclear = |_| Failure::new(ErrorKind::InvalidData, "the server's listing is not the Hub's");
            for Entry { kind, path } in serde_json::from_str::<Vec<Entry>>(&text).map_err(unclear)? {
                // A bucket matches any name that starts so.
                let inner = if folder.is_empty() { Some(&path[..]) } else { path.strip_prefix(&format!("{folder}/")) };
                match inner.map(|inner| (inner, inner.split_once('/'))) {
                    Some((_, Some((name, _)))) => listing.folders.push(name.into()),
                    Some((name, None)) if kind == "directory" => listing.folders.push(name.into()),
                    Some((name, None)) => listing.objects.push(name.into()),
                    None => {}
                }
            }
        }
        Ok(listing)
    }
}

/// The token that `hf auth login` saved.
fn saved_token() -> Option<String> {
    let in_home = || Some(user_file("HF_HOME", ".cache/huggingface")?.join("token"));
    let token = std::fs::read_to_string(variable("HF_TOKEN_PATH").map(Into::into).or_else(in_home)?).ok()?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
