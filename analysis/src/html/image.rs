//! PNG with a palette, as a data URI.

use std::io::Write;

use base64::Engine;
use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};

use super::colour::Rgb;

/// The URI of an image whose rows of `width` pixels index `palette`. Colour 0 is transparent.
pub fn data_uri(pixels: &[u8], width: usize, palette: &[Rgb]) -> String {
    const NO_FILTER: u8 = 0;
    const EIGHT_BIT_PALETTE: [u8; 5] = [8, 3, 0, 0, 0];
    let mut rows = ZlibEncoder::new(Vec::new(), Compression::new(3));
    let written = pixels.chunks(width).try_for_each(|row| rows.write_all(&[NO_FILTER]).and(rows.write_all(row)));
    let data = written.and(rows.finish()).expect("writing to memory does not fail");
    let [width, height] = [width, pixels.len() / width].map(|len| (len as u32).to_be_bytes());
    let header = [&width[..], &height, &EIGHT_BIT_PALETTE].concat();

    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    let chunks: [(_, &[u8]); 5] =
        [(b"IHDR", &header), (b"PLTE", palette.as_flattened()), (b"tRNS", &[0]), (b"IDAT", &data), (b"IEND", &[])];
    for (kind, content) in chunks {
        let mut checksum = Crc::new();
        checksum.update(kind);
        checksum.update(content);
        png.extend([&(content.len() as u32).to_be_bytes(), kind, content, &checksum.sum().to_be_bytes()].concat());
    }
    format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(png))
}
