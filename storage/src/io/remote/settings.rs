//! A URL in parts, and the storage options that apply to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cytearc_layout::SettingError;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::io::location::{user_of, usual_name};
use crate::io::{StorageOptions, shown};
use crate::lease;
use crate::{Error, Result};

const RETRIES: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(30);

/// The options that are not object_store's.
const OWN: [&str; 11] = [
    "anonymous",
    "retries",
    "timeout",
    lease::TIMEOUT_OPTION,
    "profile",
    "http_username",
    "http_password",
    "http_bearer_token",
    "http_query",
    "hf_token",
    "hf_endpoint",
];

/// The names that fsspec, boto3 and object_store give to the same things.
const ALIASES: [(&str, &str); 9] = [
    ("anon", "anonymous"),
    ("skip_signature", "anonymous"),
    ("key", "access_key_id"),
    ("secret", "secret_access_key"),
    ("aws_access_key_id", "access_key_id"),
    ("region_name", "region"),
    ("endpoint_url", "endpoint"),
    ("requester_pays", "request_payer"),
    ("max_retries", "retries"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    S3,
    Google,
    Azure,
    Http,
    HuggingFace,
}

pub(super) struct Settings {
    pub service: Service,
    pub scheme: String,
    /// The `user:password` before the host, as it was written.
    pub user: Option<String>,
    /// The bucket, or the host and port.
    pub host: String,
    /// What follows the host, without slashes at its ends.
    pub path: String,
    pub query: Option<String>,
    pub options: BTreeMap<String, String>,
    pub anonymous: bool,
    pub retries: u32,
    pub timeout: Duration,
    pub claim_timeout: Duration,
}

impl Settings {
    pub fn new(location: &Path, given: &StorageOptions) -> Result<Self> {
        let (url, place) = (location.to_string_lossy(), shown(location));
        let refuse = |problem: &str| Error::invalid(&place, problem);
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let service = match &scheme.to_ascii_lowercase()[..] {
            "s3" | "s3a" => Service::S3,
            "gs" | "gcs" => Service::Google,
            "az" | "azure" | "abfs" | "abfss" => Service::Azure,
            "http" | "https" => Service::Http,
            "hf" => Service::HuggingFace,
            _ => return Err(refuse("its scheme is not known: use s3, gs, az, https, http, hf or file")),
        };
        let user = user_of(rest);
        let rest = &rest[user.map_or(0, |user| user.len() + 1)..];
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        if host.is_empty() {
            return Err(refuse("it names no bucket or host"));
        } else if !matches!(service, Service::Http | Service::Azure) && (user.is_some() || query.is_some()) {
            return Err(refuse("it cannot have a user or a query: give credentials as storage options"));
        }
        let options = options_for(service, &place, given)?;
        let wrong = |name, wanted| SettingError(format!("the storage option {name} must be {wanted}"));
        let anonymous = match options.get("anonymous").map(|text| text.to_ascii_lowercase()).as_deref() {
            Some("true" | "1" | "yes") => true,
            Some("false" | "0" | "no") | None => false,
            Some(_) => return Err(wrong("anonymous", "true or false").into()),
        };
        let retries = options.get("retries").map_or(Ok(RETRIES), |text| text.parse());
        Ok(Self {
            service,
            scheme: scheme.to_ascii_lowercase(),
            user: user.map(String::from),
            host: host.into(),
            path: path.trim_matches('/').into(),
            query: query.map(String::from),
            anonymous,
            retries: retries.map_err(|_| wrong("retries", "a whole number"))?,
            timeout: given.seconds("timeout", &place)?.unwrap_or(TIMEOUT),
            claim_timeout: lease::timeout(given, &place)?,
            options,
        })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// The options that may be object_store's.
    pub fn others(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options.iter().filter(|(name, _)| !OWN.contains(&&name[..]))
    }
}

/// The options under their usual names. One service's secrets and endpoint never go to another.
fn options_for(service: Service, place: &str, given: &StorageOptions) -> Result<BTreeMap<String, String>> {
    let usual = |name: &str| {
        let name = usual_name(name);
        ALIASES.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1.into())
    };
    let has_s3_key = given.at(place).any(|(name, ..)| usual(name) == "access_key_id");
    let mut options = BTreeMap::new();
    for (name, value, is_scoped) in given.at(place) {
        let name = usual(name);
        let is_known = OWN.contains(&&name[..])
            || name.parse::<AmazonS3ConfigKey>().is_ok()
            || name.parse::<GoogleConfigKey>().is_ok()
            || name.parse::<AzureConfigKey>().is_ok();
        let own = match (&name[..], service) {
            _ if !is_known => {
                let usual = "endpoint, region, anonymous, access_key_id and secret_access_key";
                return Err(SettingError(format!("there is no storage option '{name}': the usual are {usual}")).into());
            }
            ("endpoint", Service::Google | Service::Azure | Service::HuggingFace) if !is_scoped => {
                let others = "google_base_url, azure_endpoint or hf_endpoint here, and aws_endpoint for S3";
                return Err(Error::invalid(place, format!("the storage option endpoint is S3's: use {others}")));
            }
            ("endpoint", Service::Google) => "google_base_url",
            ("endpoint", Service::HuggingFace) => "hf_endpoint",
            ("token", Service::S3) if has_s3_key => "session_token",
            ("token", Service::HuggingFace) if is_scoped || !has_s3_key => "hf_token",
            ("token", _) => continue,
            (name, _) => name,
        };
        options.insert(own.to_owned(), value.to_owned());
    }
    Ok(options)
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file that a variable names, or else one in the home folder.
pub(super) fn user_file(variable_name: &str, usual: &str) -> Option<PathBuf> {
    variable(variable_name).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)))
}
