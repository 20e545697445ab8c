//! The clients of S3, Google Cloud Storage and Azure, set up from the user's files, environment and options.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, resolve_bucket_region};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::failure::{Failure, Outcome};
use super::settings::{Service, Settings, user_file, variable};
use super::task::Task;
use crate::io::lru::Lru;
use crate::io::process::PerProcess;
use crate::parallel::lock;

/// The clients that are kept, with their connections and tokens, for the next store that is opened.
const KEPT: u64 = 16;
const S3_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

pub(super) trait Client: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Client for T {}

/// Settings under object_store's own names.
type Config = BTreeMap<String, String>;

struct Clients(Mutex<Lru<(String, Config), Arc<dyn Client>>>);

impl Default for Clients {
    fn default() -> Self {
        Self(Mutex::new(Lru::new(KEPT)))
    }
}

pub(super) fn client(settings: &Settings) -> Outcome<Arc<dyn Client>> {
    static CLIENTS: PerProcess<Clients> = PerProcess::new();
    let mut config = match settings.service {
        Service::S3 => s3_config(settings)?,
        Service::Google => layers::<GoogleConfigKey>("GOOGLE_", settings).into_iter().flatten().collect(),
        _ => azure_config(settings),
    };
    let is_plain = |(name, url): (&String, &String)| {
        ["aws_endpoint", "google_base_url", "azure_storage_endpoint"].contains(&&name[..]) && url.starts_with("http://")
    };
    if config.iter().any(is_plain) {
        config.entry("allow_http".into()).or_insert("true".into());
    }
    config.extend(settings.anonymous.then(|| ("skip_signature".into(), "true".into())));
    let key = (format!("{:?} {}", settings.service, settings.host), config);
    if let Some(client) = lock(&CLIENTS.get().0).get(&key) {
        return Ok(client.clone());
    }
    let client = build(settings, &key.1).map_err(|error| {
        // It may quote a value that it could not parse.
        let hide = |text: String, value: &String| text.replace(value, "...");
        let problem = key.1.values().filter(|value| value.len() > 5).fold(error.to_string(), hide);
        Failure::new(ErrorKind::InvalidInput, problem).advising("check the storage options and the environment")
    })?;
    lock(&CLIENTS.get().0).insert(key, client.clone(), 1);
    Ok(client)
}

fn build(settings: &Settings, config: &Config) -> object_store::Result<Arc<dyn Client>> {
    // Time-outs and retries are this crate's, as they must cover bodies and plain HTTP too.
    let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let options = ClientOptions::new().with_timeout_disabled();
    macro_rules! configured {
        ($builder:expr) => {{
            let mut builder = $builder.with_retry(retry).with_client_options(options.clone());
            for (name, value) in config {
                builder = builder.with_config(name.parse()?, value);
            }
            builder
        }};
    }
    let bucket = settings.host.clone();
    Ok(match settings.service {
        Service::S3 => {
            let mut builder = configured!(AmazonS3Builder::new()).with_bucket_name(&bucket);
            if !config.contains_key("aws_endpoint") && !config.contains_key("aws_region") {
                let ask = async move { Ok(resolve_bucket_region(&bucket, &ClientOptions::new()).await?) };
                builder = Task::start(ask).wait().into_iter().fold(builder, AmazonS3Builder::with_region);
            }
            Arc::new(builder.build()?)
        }
        Service::Google => Arc::new(configured!(GoogleCloudStorageBuilder::new()).with_bucket_name(bucket).build()?),
        _ => Arc::new(configured!(MicrosoftAzureBuilder::new()).build()?),
    })
}

fn known<K: FromStr + AsRef<str>>(pairs: impl Iterator<Item = (String, String)>) -> Config {
    pairs.filter_map(|(name, value)| Some((name.parse::<K>().ok()?.as_ref().to_owned(), value))).collect()
}

/// What the environment and what the options say to one service.
fn layers<K: FromStr + AsRef<str>>(prefix: &str, settings: &Settings) -> [Config; 2] {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let names = names.filter(|name| name.starts_with(prefix));
    [
        known::<K>(names.filter_map(|name| Some((name.to_ascii_lowercase(), variable(&name)?)))),
        known::<K>(settings.others().map(|(name, value)| (name.clone(), value.clone()))),
    ]
}

fn s3_config(settings: &Settings) -> Outcome<Config> {
    let [environment, options] = layers::<AmazonS3ConfigKey>("AWS_", settings);
    let named = settings.option("profile").map(String::from).or_else(|| variable("AWS_PROFILE"));
    let is_settled = settings.anonymous
        || options.contains_key(S3_KEYS[0])
        || settings.option("profile").is_none() && environment.contains_key(S3_KEYS[0]);
    let profile = profile(named.as_deref().unwrap_or("default"));
    if let Some(name) = named.filter(|_| !is_settled && !profile.contains_key(S3_KEYS[0])) {
        let remedy = "for one that signs in, run `eval $(aws configure export-credentials --format env)`";
        return Err(Failure::new(ErrorKind::InvalidInput, format!("the AWS profile '{name}' has no keys: {remedy}")));
    }
    let mut layers = [profile, environment, options];
    if settings.option("profile").is_some() {
        layers.swap(0, 1);
    }
    let mut config = Config::new();
    for mut layer in layers {
        // A key never goes with another key's token.
        config.retain(|name, _| !layer.contains_key(S3_KEYS[0]) || !S3_KEYS.contains(&&name[..]));
        if let Some(endpoint) = layer.remove("aws_endpoint_url_s3") {
            layer.insert("aws_endpoint".into(), endpoint);
        }
        config.extend(layer);
    }
    // The default region is the user's, and a public bucket may be anywhere.
    if settings.anonymous && !config.contains_key("aws_endpoint") && settings.option("region").is_none() {
        config.remove("aws_region");
    }
    Ok(config)
}

/// A profile of the AWS command line, from its two files.
fn profile(name: &str) -> Config {
    let files = [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")];
    let mut found = Vec::new();
    for text in files.iter().filter_map(|(variable, usual)| std::fs::read_to_string(user_file(variable, usual)?).ok()) {
        let mut is_wanted = false;
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                is_wanted = section.strip_prefix("profile ").unwrap_or(section).trim() == name;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_wanted) {
                found.push((key.trim().to_ascii_lowercase(), value.trim().to_owned()));
            }
        }
    }
    let is_read = |key: &str| S3_KEYS.contains(&key) || ["region", "endpoint_url"].contains(&key);
    known::<AmazonS3ConfigKey>(found.into_iter().filter(|(key, _)| is_read(key)))
}

fn azure_config(settings: &Settings) -> Config {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let renamed = |(name, value): (&str, &str)| {
        let names = [
            ("AccountName", "account_name"),
            ("AccountKey", "account_key"),
            ("BlobEndpoint", "endpoint"),
            ("SharedAccessSignature", "sas_token"),
        ];
        Some((names.iter().find(|pair| pair.0 == name)?.1.to_owned(), value.to_owned()))
    };
    let usual = [("AZURE_STORAGE_ACCOUNT", "account_name"), ("AZURE_STORAGE_KEY", "account_key")];
    let usual = usual.iter().filter_map(|(name, own)| Some((own.to_string(), variable(name)?)));
    let mut config =
        known::<AzureConfigKey>(usual.chain(connection.split(';').filter_map(|part| renamed(part.split_once('=')?))));
    config.extend(layers::<AzureConfigKey>("AZURE_", settings).into_iter().flatten());
    // As in az://container@account.blob.core.windows.net/path?signature.
    let account = settings.user.as_ref().and(settings.host.split('.').next().map(String::from));
    let container = settings.user.clone().or(Some(settings.host.clone()));
    let parts = [("container_name", container), ("account_name", account), ("sas_token", settings.query.clone())];
    config.extend(known::<AzureConfigKey>(parts.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))));
    config
}
