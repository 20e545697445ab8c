//! The names in a folder, where a server has no call that lists them.

use serde_json::Value;
use url::Url;

use crate::io::location::decode;
use crate::io::{Listing, join};
use crate::zarr::METADATA;

/// The names on the page that nginx, Apache or Python makes for the folder at `url`, unless it is another page.
pub(super) fn index_page(page: &str, url: &Url) -> Option<Listing> {
    let lower = page.to_ascii_lowercase();
    if !["<title>index of", "<title>directory listing for"].iter().any(|title| lower.contains(title)) {
        return None;
    }
    let (folder, mut listing) = (decode(url.path()), Listing::default());
    for (at, opening) in lower.match_indices("href=\"") {
        let link = page[at + opening.len()..].split('"').next()?.replace("&amp;", "&");
        let Some(link) = url.join(&link).ok().filter(|link| link.origin() == url.origin()) else { continue };
        let path = decode(link.path());
        let name = path.strip_prefix(&folder).unwrap_or_default();
        match name.split_once('/') {
            None if !name.is_empty() => listing.objects.push(name.into()),
            Some((name, "")) => listing.folders.push(name.into()),
            _ => {}
        }
    }
    Some(listing)
}

/// The members of a group, by the root's consolidated metadata: Zarr v3's `zarr.json` or v2's `.zmetadata`.
/// It does not know an array's chunks, so it lists no array.
pub(super) fn consolidated(document: &[u8], folder: &str) -> Option<Listing> {
    let document: Value = serde_json::from_slice(document).ok()?;
    let v3 = document["consolidated_metadata"]["metadata"].as_object();
    let nodes = v3.or(document["metadata"].as_object())?;
    let is_group = match v3 {
        Some(_) => folder.is_empty() || nodes.get(folder).is_some_and(|node| node["node_type"] == "group"),
        None => nodes.contains_key(&join(folder, ".zgroup")),
    };
    let mut listing = Listing { objects: v3.map(|_| METADATA.into()).into_iter().collect(), folders: Vec::new() };
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    for name in nodes.keys().filter_map(|path| path.strip_prefix(&prefix)) {
        match name.split_once('/') {
            None if v3.is_none() => listing.objects.push(name.into()),
            parts => listing.folders.push(parts.map_or(name, |(first, _)| first).into()),
        }
    }
    is_group.then_some(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_page_gives_only_what_is_in_its_folder() {
        let url = Url::parse("http://host/a%20b/?sig=1").unwrap();
        let page = r#"<TITLE>Index of /a b</TITLE> <a href="?C=N;O=D"> <a href="/"> <a href="../"> <a HREF="x%2By+z/">
            <a href="/a%20b/zarr.json"> <a href="p&amp;q"> <a href="http://other/a%20b/c">"#;
        let listing = Listing { objects: vec!["zarr.json".into(), "p&q".into()], folders: vec!["x+y+z".into()] };
        assert_eq!(index_page(page, &url), Some(listing));
        assert_eq!(index_page(r#"<title>Sign in</title> <a href="help">"#, &url), None);
    }
}
