//! Text elements to and from a chunk's bytes.

use super::ElementType;
use crate::Values;

/// The elements of a decoded chunk of a fixed-size type.
pub(super) fn from_fixed(element: ElementType, bytes: &[u8]) -> Vec<String> {
    let text = |element_bytes: &[u8]| {
        let mut text: String = match element {
            ElementType::Utf32(_) => (element_bytes.as_chunks().0.iter())
                .map(|&code| char::from_u32(u32::from_le_bytes(code)).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
            _ => String::from_utf8_lossy(element_bytes).into_owned(),
        };
        text.truncate(text.trim_end_matches('\0').len());
        text
    };
    bytes.chunks_exact(element.size()).map(text).collect()
}

/// Whether a chunk is a count, then strings that each follow their length, and nothing more.
pub(super) fn lengths_add_up(bytes: &[u8]) -> bool {
    fn number(bytes: &[u8]) -> Option<(usize, &[u8])> {
        bytes.split_first_chunk().map(|(number, rest)| (u32::from_le_bytes(*number) as usize, rest))
    }
    let skip = |rest, _| number(rest).and_then(|(len, rest)| rest.get(len..));
    number(bytes).and_then(|(count, rest)| (0..count).try_fold(rest, skip)).is_some_and(<[u8]>::is_empty)
}

/// The bytes of a chunk of `values`.
pub(super) fn to_bytes(element: ElementType, values: &Values) -> std::borrow::Cow<'_, [u8]> {
    match values {
        Values::Numbers(numbers) => numbers.bytes().into(),
        Values::Text(text) => text_bytes(element, text).into(),
    }
}

/// The bytes of a chunk of text, before they are compressed. Fixed-width text must fit its width.
pub fn text_bytes(element: ElementType, text: &[String]) -> Vec<u8> {
    let mut bytes = Vec::new();
    if element == ElementType::Utf8 {
        bytes.extend((text.len() as u32).to_le_bytes());
        for value in text {
            bytes.extend((value.len() as u32).to_le_bytes());
            bytes.extend(value.bytes());
        }
    } else {
        bytes.resize(text.len() * element.size(), 0);
        for (value, out) in text.iter().zip(bytes.chunks_exact_mut(element.size())) {
            for (at, letter) in value.chars().enumerate() {
                out[4 * at..][..4].copy_from_slice(&u32::from(letter).to_le_bytes());
            }
        }
    }
    bytes
}
