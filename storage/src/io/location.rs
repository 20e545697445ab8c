//! Locations: paths and URLs, of which the latter may carry credentials.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cytearc_layout::SettingError;

use super::remote::RemoteStore;
use super::{LocalStore, Store, join};
use crate::{Context, Error, Result};

/// The settings of remote services, such as `endpoint` or `anonymous`. Their values are never shown.
///
/// One whose name is followed by `@` and a URL applies only at and under that URL.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StorageOptions(pub BTreeMap<String, String>);

impl StorageOptions {
    /// The name and value of each option that applies at `place`, and whether it was given for a URL. Later ones win.
    pub(crate) fn at<'a>(&'a self, place: &str) -> impl Iterator<Item = (&'a str, &'a str, bool)> + use<'a> {
        let split = |(name, value): (&'a String, &'a String)| (name.split_once('@').unwrap_or((name, "")), &value[..]);
        let covers = |url: &str| {
            let rest = place.strip_prefix(url);
            rest.is_some_and(|rest| url.is_empty() || url.ends_with('/') || rest.is_empty() || rest.starts_with('/'))
                || url.strip_suffix('/') == Some(place)
        };
        let mut found: Vec<_> = self.0.iter().map(split).filter(|((_, url), _)| covers(url)).collect();
        found.sort_by_key(|((_, url), _)| url.len());
        found.into_iter().map(|((name, url), value)| (name, value, !url.is_empty()))
    }

    pub(crate) fn seconds(&self, name: &str, place: &str) -> Result<Option<Duration>> {
        let Some((_, text, _)) = self.at(place).filter(|option| usual_name(option.0) == name).last() else {
            return Ok(None);
        };
        let seconds = text.trim().trim_end_matches('s').parse().ok().filter(|seconds| (0.001..1e6).contains(seconds));
        let wrong = || SettingError(format!("the storage option {name} must be a number of seconds")).into();
        seconds.map(|seconds| Some(Duration::from_secs_f64(seconds))).ok_or_else(wrong)
    }
}

pub(super) fn usual_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for StorageOptions {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Opens the folder at a path or a URL as a store.
pub fn open(location: impl AsRef<Path>, context: &Context) -> Result<Arc<dyn Store>> {
    match is_remote(&location) {
        true => Ok(RemoteStore::new(location.as_ref(), context)?.into_store()),
        false => Ok(Arc::new(LocalStore::new(location, context.io)?)),
    }
}

fn split_scheme(location: &Path) -> Option<(&str, &str)> {
    let is_scheme = |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    location.to_str()?.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// Whether a location is a URL other than `file://`.
pub fn is_remote(location: impl AsRef<Path>) -> bool {
    split_scheme(location.as_ref()).is_some_and(|(scheme, _)| scheme != "file")
}

/// The path that a location names: itself, or the rest of a `file://` URI. A remote one is refused.
pub fn local_path(location: &Path) -> Result<&Path> {
    match split_scheme(location) {
        Some(("file", path)) => Ok(Path::new(path)),
        Some(_) => Err(Error::invalid(
            location.display(),
            "only a local store can be changed in place: mount this one with `cytearc-convert mount`, and change the mount",
        )),
        None => match location.to_str().and_then(|text| text.split_once(":/")) {
            // A path type has merged its slashes. The rest may hold a password, and is not shown.
            Some((scheme @ ("s3" | "gs" | "az" | "abfss" | "http" | "https" | "hf"), _)) => Err(Error::invalid(
                format!("{scheme}:/…"),
                format!("a URL starts with {scheme}://, so give it as text"),
            )),
            _ => Ok(location),
        },
    }
}

/// The location with `change` made to its path. A URL keeps its query, which may be its signature.
pub fn with_path(location: &Path, change: impl FnOnce(&Path) -> PathBuf) -> PathBuf {
    match location.to_str().filter(|_| is_remote(location)).and_then(|url| url.split_once('?')) {
        Some((path, query)) => format!("{}?{query}", change(Path::new(path)).display()).into(),
        None => change(location),
    }
}

/// The location of `name` in the folder at `location`.
pub fn child(location: &Path, name: &str) -> PathBuf {
    match is_remote(location) {
        true => with_path(location, |url| join(&url.to_string_lossy(), name).into()),
        false => location.join(name),
    }
}

/// A location without its credentials, as it may be shown or stored.
pub fn shown(location: impl AsRef<Path>) -> String {
    let text = location.as_ref().to_string_lossy();
    let unsigned = text.split_once('?').filter(|_| is_remote(&location)).map_or(&*text, |(url, _)| url);
    redact(unsigned).into_owned()
}

/// A text without the `user:password@` and the query of any URL in it.
pub fn redact(text: &str) -> Cow<'_, str> {
    let Some((before, _)) = text.split_once("://") else { return text.into() };
    let (kept, rest) = text.split_at(before.len() + 3);
    if before.ends_with("file") {
        return format!("{kept}{}", redact(rest)).into();
    }
    // In Azure's URLs, what stands before the @ is the container.
    let is_azure = ["az", "abfs", "abfss"].iter().any(|scheme| before.ends_with(scheme));
    let user = user_of(rest).filter(|user| !is_azure || user.contains(':'));
    let mut rest = &rest[user.map_or(0, |user| user.len() + 1)..];
    let mut kept = kept.to_owned();
    // A path may hold spaces, so a query is looked for up to the next URL.
    while let Some(mark) = rest.find('?').filter(|&mark| !rest[..mark].contains("://")) {
        let query = rest[mark..].split(char::is_whitespace).next().unwrap_or_default();
        let query = query.trim_end_matches([':', ',', '.', ')', '\'', '"']);
        kept.push_str(&rest[..mark + usize::from(query == "?")]);
        rest = &rest[mark + query.len()..];
    }
    (kept + &redact(rest)).into()
}

/// The `user:password` with which the rest of a URL starts. A password may hold an unescaped slash.
pub(super) fn user_of(rest: &str) -> Option<&str> {
    let url = rest.split(char::is_whitespace).next()?;
    let authority = url.split(['/', '?']).next()?;
    let after_colon = authority.rsplit(']').next()?.split_once(':').map(|(_, after)| after.trim_end_matches(':'));
    let has_password = after_colon.is_some_and(|after| !after.is_empty() && after.parse::<u16>().is_err());
    authority.rfind('@').or_else(|| url.find('@').filter(|_| has_password)).map(|end| &url[..end])
}

/// Undoes a URL's percent signs.
pub(super) fn decode(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(part[if byte.is_some() { 2 } else { 0 }..].bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_taken_out_of_text() {
        for (text, clean) in [
            ("https://me:p@ss@host:80/a?sig=x%3D&b=1: gone", "https://host:80/a: gone"),
            ("from s3://KEY:se/cret@bucket/a to http://token@h/b?c", "from s3://bucket/a to http://h/b"),
            ("'https://host/my data.csv?sig=x' line 3, or not?", "'https://host/my data.csv' line 3, or not?"),
        ] {
            assert_eq!(redact(text), clean);
        }
        for text in ["hf://datasets/a/b@v1/c", "az://box@me.blob.core.windows.net/a", "http://h:1/a@b", "file:///a?b"] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn a_child_keeps_the_query() {
        assert_eq!(child(Path::new("https://h/a/?sig=x/y"), "b").as_os_str(), "https://h/a/b?sig=x/y");
        assert_eq!(child(Path::new("a?c"), "b").as_os_str(), "a?c/b");
    }
}
