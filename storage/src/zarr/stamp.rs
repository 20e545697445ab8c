//! The format version and the checksum that every metadata document of ours carries.
//!
//! A document is *sealed* while it is byte for byte what was written, and only a sealed array promises
//! that all its chunks are stored. Other tools copy attributes along and omit chunks of zeros, but they
//! write JSON their own way, which breaks the seal without looking like damage.

use serde_json::Value;

use super::Attributes;
use crate::io::Bytes;
use crate::{Error, Result};

/// The version of the store format that is written, and the newest that is read.
pub const FORMAT_VERSION: u64 = 1;

const ATTRIBUTE: &str = "cytearc-engine";
/// Our documents begin and end as no JSON library's do. One flipped bit cannot hide both marks.
const OPENING: &str = r#"{ "attributes": { "cytearc-engine": { "crc32c": ""#;
const CLOSING: &str = " }\n\n";
const DIGITS: usize = 8;

/// The bytes of a document with these `fields` and `attributes`.
pub(crate) fn seal(fields: Value, mut attributes: Attributes) -> Bytes {
    attributes.remove(ATTRIBUTE);
    let members = |object: Attributes| -> String {
        object.into_iter().map(|(name, value)| format!(", {}: {value}", Value::String(name))).collect()
    };
    let (attributes, fields) = (members(attributes), members(super::attributes(fields)));
    let rest = format!("\", \"format\": {FORMAT_VERSION} }}{attributes} }}{fields}{CLOSING}");
    format!("{OPENING}{:08x}{rest}", crc32c::crc32c(rest.as_bytes())).into()
}

/// The two documents of a Zarr v2 node, with the one named `name` last. A group gets the format version.
pub(crate) fn v2_documents(
    name: &'static str,
    fields: &Value,
    mut attributes: Attributes,
) -> Vec<(&'static str, Bytes)> {
    attributes.extend((name == ".zgroup").then(|| (ATTRIBUTE.into(), serde_json::json!({"format": FORMAT_VERSION}))));
    vec![(".zattrs", Value::Object(attributes).to_string().into()), (name, fields.to_string().into())]
}

/// Removes the stamp from `attributes` and returns its version, unless that is too new.
pub(super) fn take_format(attributes: &mut Attributes, place: &str) -> Result<Option<u64>> {
    match attributes.remove(ATTRIBUTE).and_then(|stamp| stamp["format"].as_u64()) {
        Some(found) if found > FORMAT_VERSION => {
            Err(Error::NewerFormat { place: place.into(), found, known: FORMAT_VERSION })
        }
        format => Ok(format),
    }
}

/// A document that has been checked, without its stamp.
pub(super) struct Document {
    pub fields: Value,
    pub attributes: Attributes,
    pub format: Option<u64>,
    pub sealed: bool,
}

pub(super) fn parse_json(bytes: &[u8], place: &str) -> Result<Attributes> {
    serde_json::from_slice(bytes).map_err(|error| Error::damaged(place, format!("it is not a JSON object ({error})")))
}

pub(super) fn open(bytes: &[u8], place: &str) -> Result<Document> {
    let mut fields = parse_json(bytes, place)?;
    let mut attributes = fields.remove("attributes").map(super::attributes).unwrap_or_default();
    let format = take_format(&mut attributes, place)?;
    let body = bytes.strip_prefix(OPENING.as_bytes());
    let sealed = body
        .and_then(|body| body.split_at_checked(DIGITS))
        .is_some_and(|(digits, rest)| digits == format!("{:08x}", crc32c::crc32c(rest)).as_bytes());
    if !sealed && (body.is_some() || bytes.ends_with(CLOSING.as_bytes()) && bytes.starts_with(b"{ \"")) {
        return Err(Error::damaged(place, "its checksum does not match (to edit it, use a Zarr or JSON library)"));
    }
    Ok(Document { fields: fields.into(), attributes, format, sealed })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::zarr::attributes;

    fn sample() -> Bytes {
        seal(json!({"zarr_format": 3, "shape": [10]}), attributes(json!({"name": "é"})))
    }

    #[test]
    fn every_flipped_bit_is_an_error() {
        let document = open(&sample(), "x").unwrap();
        assert!(document.sealed && document.attributes == attributes(json!({"name": "é"})));
        for bit in 0..sample().len() * 8 {
            let mut bytes = sample().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&bytes, "x").is_err(), "bit {bit}");
        }
    }

    #[test]
    fn another_tool_may_rewrite_it_but_not_raise_the_version() {
        let mut value: Value = serde_json::from_slice(&sample()).unwrap();
        value["attributes"]["name"] = json!("other");
        for text in [value.to_string(), format!("{value:#}")] {
            let document = open(text.as_bytes(), "x").unwrap();
            assert_eq!((document.sealed, document.format), (false, Some(1)));
        }
        value["attributes"][ATTRIBUTE]["format"] = json!(2);
        assert!(matches!(open(value.to_string().as_bytes(), "x"), Err(Error::NewerFormat { found: 2, .. })));
    }
}
