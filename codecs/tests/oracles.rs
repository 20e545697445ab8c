//! Our bytes against C-Blosc, zarrs and lz4_flex, in both directions and at every SIMD level.

use std::borrow::Cow;
use std::num::NonZeroU64;

use cytearc_codecs::blosc::reference;
use cytearc_codecs::simd::{Level, levels};
use cytearc_codecs::{BLOCK_LEN, ByteEntry, CodecError, Compressor, Decoder, Encoder, Encoding, EntryReader};
use cytearc_codecs::{PlaneSet, SLACK, Shuffle, Stream, lz4};
use proptest::prelude::*;
use serde_json::json;
use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits, CodecChain, CodecOptions, FillValue, data_type};

#[derive(Debug, Clone, Copy)]
struct Case {
    seed: u64,
    len: usize,
    item_size: usize,
    density: f64,
    bits: u32,
}

impl Case {
    fn values(&self) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let bits = self.bits.min(8 * self.item_size as u32);
        // Real planes repeat themselves, which gives the compressors long and overlapping matches.
        let period = [usize::MAX, 24, 1000, 20_000][random.usize(..4)];
        let mut values: Vec<u64> = Vec::with_capacity(self.len);
        for at in 0..self.len {
            let fresh = if random.f64() < self.density { random.u64(..) >> (64 - random.u32(1..=bits)) } else { 0 };
            values.push(if at >= period && random.u16(..) > 20 { values[at - period] } else { fresh });
        }
        values
    }

    fn raw(&self) -> Vec<u8> {
        self.values().iter().flat_map(|value| value.to_le_bytes().into_iter().take(self.item_size)).collect()
    }

    fn encoding(&self, compressor: Compressor, checksum: bool) -> Encoding {
        Encoding { compressor, item_size: self.item_size, checksum }
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let len = prop_oneof![1..300usize, (1..3000usize).prop_map(|n| 8 * n), 131_000..131_200usize, Just(600_000)];
    let item_size = prop::sample::select(vec![1, 2, 4, 8]);
    let density = prop::sample::select(vec![0.0, 0.0002, 0.01, 0.05, 0.3, 1.0]);
    let bits = prop::sample::select(vec![1, 3, 9, 64]);
    (any::<u64>(), len, item_size, density, bits).prop_map(|(seed, len, item_size, density, bits)| Case {
        seed,
        len,
        item_size,
        density,
        bits,
    })
}

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn from_entries(level: Level, encoding: &Encoding, values: &[u64]) -> Vec<u8> {
    let entries = |block: usize, put: &mut dyn FnMut(&[ByteEntry])| {
        for (position, value) in values.iter().skip(block * BLOCK_LEN).take(BLOCK_LEN).enumerate().rev() {
            for (lane, byte) in value.to_le_bytes().into_iter().enumerate().filter(|&(_, byte)| byte != 0) {
                put(&[ByteEntry::new(position, lane, byte)]);
            }
        }
        Ok::<_, CodecError>(())
    };
    Encoder::new(level).encode_entries(encoding, values.len(), entries).unwrap()
}

fn through_planes(level: Level, encoding: &Encoding, chunk: &[u8], len: usize) -> Result<Vec<u64>, CodecError> {
    let (mut values, mut reader) = (Vec::new(), EntryReader::new(level));
    Decoder::new(level).for_each_block(encoding, chunk, len, &[0..len], |block| {
        let start = values.len();
        assert_eq!(block.elements().start, start);
        values.resize(block.elements().end, 0);
        let (places, found) = reader.entries(block);
        for (&place, &value) in places.iter().zip(found) {
            assert_eq!(block.value(place as usize), value);
            values[start + place as usize] = value;
        }
        assert_eq!(block.present(), found.iter().fold(0, |any, value| any | value));
    })?;
    Ok(values)
}

fn by_c_blosc(chunk: &[u8], size: usize) -> Vec<u8> {
    let mut raw = vec![0xAA; size];
    reference::decompress(chunk, &mut raw).unwrap();
    raw
}

fn zarrs_chain(compressor: Compressor) -> CodecChain {
    let compressor = match compressor {
        Compressor::Zstd => json!({"name": "zstd", "configuration": {"level": 3, "checksum": true}}),
        Compressor::Gzip => json!({"name": "gzip", "configuration": {"level": 1}}),
        Compressor::Zlib => json!({"name": "numcodecs.zlib", "configuration": {"level": 1}}),
        _ => json!({"name": "blosc", "configuration":
            {"cname": "lz4hc", "clevel": 2, "shuffle": "bitshuffle", "typesize": 2, "blocksize": 0}}),
    };
    let codecs: Vec<_> = serde_json::from_value(json!([{"name": "bytes"}, compressor, {"name": "crc32c"}])).unwrap();
    CodecChain::from_metadata(&codecs).unwrap()
}

proptest! {
    #![proptest_config(config(160))]

    #[test]
    fn c_blosc_reads_what_we_write_from_entries(case in cases(), zstd: bool) {
        let encoding = case.encoding(if zstd { Compressor::BLOSC_ZSTD } else { Compressor::BLOSC_LZ4 }, false);
        let (values, raw) = (case.values(), case.raw());
        let chunk = from_entries(levels()[0].1, &encoding, &values);
        prop_assert!(by_c_blosc(&chunk, raw.len()) == raw);
        for (name, level) in levels() {
            prop_assert!(from_entries(level, &encoding, &values) == chunk, "{name}");
            prop_assert!(through_planes(level, &encoding, &chunk, case.len).unwrap() == values, "{name}");
        }
    }

    #[test]
    fn c_blosc_reads_what_we_write_from_planes(case in cases(), zstd: bool, shift in 0..20usize) {
        let encoding = case.encoding(if zstd { Compressor::BLOSC_ZSTD } else { Compressor::BLOSC_LZ4 }, false);
        let mut planes = PlaneSet::default();
        planes.reset(case.len + shift, case.item_size);
        Decoder::default().for_each_block_of(&case.raw(), case.item_size, &[0..case.len], |block| {
            let (start, len) = (block.elements().start, block.elements().len());
            planes.copy_from(block, len / 3..len, shift + start + len / 3);
            planes.copy_from(block, 0..len / 3, shift + start);
        });
        let chunk = Encoder::default().encode_planes(&encoding, &planes).unwrap();
        let raw = [vec![0; shift * case.item_size], case.raw()].concat();
        prop_assert!(by_c_blosc(&chunk, raw.len()) == raw);
        let values = through_planes(levels()[0].1, &encoding, &chunk, case.len + shift).unwrap();
        prop_assert!(values[shift..] == case.values());
    }

    #[test]
    fn we_read_what_c_blosc_writes(
        case in cases(),
        stream in prop::sample::select(vec![Stream::Lz4, Stream::Lz4, Stream::Zstd, Stream::Zstd, Stream::Zlib, Stream::Other]),
        shuffle in prop::sample::select(vec![Shuffle::Bits, Shuffle::Bits, Shuffle::Bytes, Shuffle::None]),
        level in prop::sample::select(vec![0, 1, 5, 7]),
        block_size in prop::sample::select(vec![0, 0, 4096, 1001]),
        other_type_size in prop::option::weighted(0.1, 1..20usize),
    ) {
        let type_size = other_type_size.unwrap_or(case.item_size);
        let chunk = reference::compress(&case.raw(), stream, shuffle, level, type_size, block_size).unwrap();
        let (encoding, values) = (case.encoding(Compressor::BLOSC_LZ4, false), case.values());
        let (raw, wanted) = (case.raw(), case.len / 3..case.len / 2 + 1);
        for (name, level) in levels() {
            let (mut decoder, mut whole) = (Decoder::new(level), vec![0xAA; raw.len()]);
            decoder.decode(&encoding, &chunk, &mut whole).unwrap();
            prop_assert!(whole == raw, "{name}");
            whole[wanted.start * case.item_size..wanted.end * case.item_size].fill(0xAA);
            let put = |first: usize, run: &[u8]| whole[first * case.item_size..][..run.len()].copy_from_slice(run);
            decoder.for_each_run(&encoding, &chunk, case.len, std::slice::from_ref(&wanted), put).unwrap();
            prop_assert!(whole == raw, "{name}");
            prop_assert!(through_planes(level, &encoding, &chunk, case.len).unwrap() == values, "{name}");
        }
    }

    #[test]
    fn zarrs_and_we_read_each_other(
        case in cases(),
        compressor in prop::sample::select(vec![Compressor::Zstd, Compressor::Gzip, Compressor::Zlib, Compressor::BLOSC_LZ4]),
    ) {
        let (chain, encoding, raw) = (zarrs_chain(compressor), case.encoding(compressor, true), case.raw());
        let shape = [NonZeroU64::new(raw.len() as u64).unwrap()];
        let (bytes, fill, options) = (data_type::uint8(), FillValue::from(0u8), CodecOptions::default());
        let theirs = chain.encode(ArrayBytes::new_flen(raw.clone()), &shape, &bytes, &fill, &options).unwrap();
        prop_assert!(through_planes(levels()[0].1, &encoding, &theirs, case.len).unwrap() == case.values());
        let mut decoded = vec![0; raw.len()];
        Decoder::default().decode(&encoding, &theirs, &mut decoded).unwrap();
        prop_assert!(decoded == raw);

        let mut ours = vec![Encoder::default().encode(&encoding, &raw).unwrap()];
        if matches!(compressor, Compressor::Zstd | Compressor::BLOSC_LZ4) {
            ours.push(from_entries(levels()[0].1, &encoding, &case.values()));
            ours.push(Encoder::default().encode_lightly(&encoding, &raw).unwrap());
        }
        for chunk in ours {
            let decoded = chain.decode(Cow::Owned(chunk), &shape, &bytes, &fill, &options).unwrap();
            prop_assert!(decoded.into_fixed().unwrap() == raw);
        }
    }

    #[test]
    fn a_shortened_stream_is_the_start_of_the_whole_one(case in cases(), zstd: bool, by_c_blosc: bool) {
        let (stream, raw) = (if zstd { Stream::Zstd } else { Stream::Lz4 }, case.raw());
        let chunk = match by_c_blosc {
            true => reference::compress(&raw, stream, Shuffle::Bits, 7, case.item_size, 0).unwrap(),
            false => Encoder::default().encode(&case.encoding(Compressor::Blosc { stream, shuffle: Shuffle::Bits }, false), &raw).unwrap(),
        };
        let decode = |bytes: &[u8], size| match size {
            0 => Vec::new(),
            _ if zstd => zstd::bulk::decompress(bytes, size).unwrap(),
            _ => lz4_flex::block::decompress(bytes, size).unwrap(),
        };
        let frame = cytearc_codecs::blosc::Frame::parse(&chunk, raw.len()).unwrap();
        for encoded in frame.blocks(|_| !frame.header.plain_copy).flat_map(|block| block.unwrap().streams()) {
            let (encoded, mut short) = (encoded.unwrap(), Vec::new());
            let step = encoded.size.div_ceil(8);
            let Some(size) = encoded.write_live(stream, step, &mut short) else { continue };
            let whole = decode(encoded.bytes, encoded.size);
            prop_assert!(decode(&short, size) == whole[..size] && whole[size..].iter().all(|&byte| byte == 0));
            let needed = whole.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            prop_assert!(by_c_blosc || size <= (needed + 32).next_multiple_of(step));
        }
    }

    #[test]
    fn a_wanted_range_is_covered(case in cases(), from in 0.0..1.0, which in 0..4usize) {
        let compressor = [Compressor::None, Compressor::Lz4, Compressor::Zstd, Compressor::BLOSC_LZ4][which];
        let (encoding, values) = (case.encoding(compressor, true), case.values());
        let chunk = Encoder::default().encode(&encoding, &case.raw()).unwrap();
        let at = (case.len as f64 * from) as usize;
        let mut found = Vec::new();
        Decoder::default().for_each_block(&encoding, &chunk, case.len, &[at..at + 1], |block| {
            found.push(block.value(at - block.elements().start));
        }).unwrap();
        prop_assert_eq!(found, [values[at]]);
    }

    #[test]
    fn lz4_flex_and_we_read_each_other(case in cases(), zeros in 0..600usize) {
        let live = case.raw();
        let raw = [live.clone(), vec![0; zeros]].concat();
        let (mut by_runs, mut by_search) = (Vec::new(), Vec::new());
        lz4::ZeroRunEncoder::default().encode(levels()[0].1, &live, raw.len(), &mut by_runs);
        lz4::encode_any(&live, raw.len(), &mut by_search);
        for block in [by_runs, by_search, lz4_flex::block::compress(&raw)] {
            prop_assert!(lz4_flex::block::decompress(&block, raw.len()).unwrap() == raw);
            let mut out = vec![0xAA; raw.len() + SLACK];
            let live = lz4::decode(&block, &mut out, raw.len()).unwrap();
            prop_assert!(out[..live] == raw[..live] && raw[live..].iter().all(|&byte| byte == 0));
        }
    }
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn damage_is_an_error_with_a_checksum_and_never_a_panic(case in cases(), which in 0..4usize, place: u64) {
        let case = Case { len: case.len.min(20_000), ..case };
        let compressor = [Compressor::BLOSC_LZ4, Compressor::BLOSC_ZSTD, Compressor::Zstd, Compressor::Lz4][which];
        let encoding = case.encoding(compressor, true);
        let mut chunk = Encoder::default().encode(&encoding, &case.raw()).unwrap();
        let bit = place as usize % (8 * chunk.len());
        chunk[bit / 8] ^= 1 << (bit % 8);
        let level = levels()[0].1;
        let checked = through_planes(level, &encoding, &chunk, case.len);
        prop_assert!(matches!(checked, Err(CodecError::Checksum { .. })), "a flipped bit passed");

        let unchecked = case.encoding(compressor, false);
        if let Ok(values) = through_planes(level, &unchecked, &chunk[..chunk.len() - 4], case.len) {
            prop_assert_eq!(values.len(), case.len);
        }
        chunk[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(through_planes(level, &unchecked, &chunk[..(bit / 8).min(chunk.len() - 5)], case.len).is_err());
    }
}
