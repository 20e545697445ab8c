//! A zip archive as a store that can only be read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use cytearc_layout::Resources;
use cytearc_storage::io::{Bytes, InputFile, Listing, Object, Pending, Store, Write, is_file, is_folder, shown};
use cytearc_storage::spill::Spool;
use cytearc_storage::zarr::Group;
use cytearc_storage::{Context, Error, Result};
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

/// A deflated member up to this size is inflated anew for each read, and a larger one once, to a spill file.
const SMALL_MEMBER: u64 = 1 << 20;

/// Opens a Zarr folder or a zipped Zarr, which may lie in the archive's only top folder.
pub(crate) fn open_root(path: &Path, context: &Context) -> Result<Group> {
    match is_folder(path, context)? || !is_file(path, context)? {
        true => Group::open_path(path, context),
        false => Group::open_root(Arc::new(ZipStore::new(path, context)?)),
    }
}

struct Archive(InputFile);

impl ReaderAt for Archive {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(out, offset)
    }
}

struct ZipStore {
    location: String,
    archive: ZipArchive<Archive>,
    members: BTreeMap<String, Member>,
    resources: Resources,
}

#[derive(Clone, Copy)]
struct Member {
    entry: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    crc: u32,
}

struct OpenMember {
    member: Member,
    inflated: Mutex<Option<File>>,
}

fn unreadable(place: impl Display, error: impl Display) -> Error {
    Error::invalid(place, format!("it is cut short, damaged or not a zip archive ({error}): download or zip it again"))
}

impl ZipStore {
    fn new(path: &Path, context: &Context) -> Result<Self> {
        let (location, file) = (shown(path), InputFile::open_for_seeking(path, context)?);
        let (mut buffer, mut members) = (vec![0; rawzip::RECOMMENDED_BUFFER_SIZE], BTreeMap::new());
        let len = file.size();
        let archive = ZipLocator::new().locate_in_reader(Archive(file), &mut buffer, len);
        let archive = archive.map_err(|(_, error)| unreadable(&location, error))?;
        let mut entries = archive.entries(&mut buffer);
        while let Some(entry) = entries.next_entry().map_err(|error| unreadable(&location, error))? {
            let name = String::from_utf8_lossy(entry.file_path().as_ref()).replace('\\', "/");
            let name = name.trim_start_matches("./").trim_start_matches('/');
            if !entry.is_dir() && !name.starts_with("__MACOSX/") && !name.ends_with(".DS_Store") {
                // zarr-python rewrites a member by appending it, so the last copy wins.
                let member =
                    Member { entry: entry.wayfinder(), method: entry.compression_method(), crc: entry.crc32() };
                members.insert(name.to_owned(), member);
            }
        }
        while let Some(top) = members.keys().next().and_then(|key| key.find('/').map(|end| key[..=end].to_owned()))
            && members.keys().all(|key| key.starts_with(&top))
        {
            members = members.into_iter().map(|(key, member)| (key[top.len()..].to_owned(), member)).collect();
        }
        Ok(Self { location, archive, members, resources: context.resources.clone() })
    }

    /// Writes a whole member to `out`, and checks its length and checksum.
    fn extract(&self, object: &Object, member: Member, out: &mut impl io::Write) -> Result<()> {
        let place = self.place(&object.key);
        let stored = self.archive.get_entry(member.entry).map_err(|error| unreadable(&place, error))?.reader();
        let plain: Box<dyn Read> = match member.method {
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(flate2::read::DeflateDecoder::new(stored)),
            other => return Err(Error::invalid(place, format!("it is compressed by {other:?}: unzip the archive"))),
        };
        let mut checked = flate2::CrcReader::new(plain.take(object.len));
        let len = io::copy(&mut checked, out).map_err(|error| Error::io("unzip", &place, error))?;
        match (len, checked.crc().sum()) == (object.len, member.crc) {
            true => Ok(()),
            false => Err(unreadable(place, "its checksum does not match")),
        }
    }

    fn read_range(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let place = || self.place(&object.key);
        let open: &OpenMember = object.handle.downcast_ref().expect("an object is read by the store that opened it");
        if range.start > range.end || range.end > object.len {
            return Err(unreadable(place(), format!("it has {} bytes, and {range:?} are needed", object.len)));
        }
        let is_stored = open.member.method == CompressionMethod::STORE;
        if range == (0..object.len) || !is_stored && object.len <= SMALL_MEMBER {
            let mut whole = Vec::with_capacity(object.len.min(64 * SMALL_MEMBER) as usize);
            self.extract(object, open.member, &mut whole)?;
            return Ok(Bytes::from(whole).slice(range.start as usize..range.end as usize));
        }
        let mut part = vec![0; (range.end - range.start) as usize];
        if is_stored {
            let entry = self.archive.get_entry(open.member.entry).map_err(|error| unreadable(place(), error))?;
            let offset = entry.compressed_data_range().0.saturating_add(range.start);
            self.archive.get_ref().read_exact_at(&mut part, offset).map_err(|error| unreadable(place(), error))?;
            return Ok(part.into());
        }
        let failed = |error| Error::io("spill to", self.resources.tmp_dir.display(), error);
        let mut inflated = open.inflated.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *inflated {
            Some(file) => file,
            none => {
                // A spool refuses a folder that is too small or in memory.
                Spool::new(0, object.len, &self.resources)?;
                let file = tempfile::tempfile_in(&self.resources.tmp_dir).map_err(failed)?;
                let mut out = io::BufWriter::with_capacity(SMALL_MEMBER as usize, file);
                self.extract(object, open.member, &mut out)?;
                none.insert(out.into_inner().map_err(|error| failed(error.into_error()))?)
            }
        };
        FileExt::read_exact_at(file, &mut part, range.start).map_err(failed).map(|()| part.into())
    }

    fn refuse_change<T>(&self) -> Result<T> {
        Err(Error::invalid(&self.location, "a zip archive cannot be changed: unzip it first"))
    }
}

impl Store for ZipStore {
    fn location(&self) -> &str {
        &self.location
    }

    fn address(&self) -> Option<std::path::PathBuf> {
        None
    }

    fn open(&self, key: &str) -> Result<Option<Object>> {
        Ok(self.members.get(key).map(|&member| Object {
            key: key.into(),
            len: member.entry.uncompressed_size_hint(),
            handle: Arc::new(OpenMember { member, inflated: Mutex::default() }),
        }))
    }

    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        let parts = reads.into_iter().map(|(object, range)| self.read_range(&object, range)).collect();
        Ok(Pending::new(|| parts))
    }

    fn start_writes(&self, _: Vec<Write>) -> Result<Pending<()>> {
        self.refuse_change()
    }

    fn publish(&self, _: &str, _: Bytes, _: bool) -> Result<()> {
        self.refuse_change()
    }

    fn flush(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> Result<Listing> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let (mut from, mut listing) = (prefix.clone(), Listing::default());
        while let Some(name) = self.members.range(from..).next().and_then(|(key, _)| key.strip_prefix(&prefix)) {
            // `0` follows `/`, so a folder's members are skipped in one step.
            let (names, name, after) = match name.split_once('/') {
                Some((folder, _)) => (&mut listing.folders, folder, '0'),
                None => (&mut listing.objects, name, '\0'),
            };
            names.push(name.into());
            from = format!("{prefix}{name}{after}");
        }
        listing.folders.sort();
        Ok(listing)
    }

    fn remove(&self, _: &str) -> Result<()> {
        self.refuse_change()
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }
}
