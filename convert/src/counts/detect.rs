//! The format of an input, told from its contents.

use std::path::{Path, PathBuf};

use cytearc_storage::io::{child, is_file, is_folder, is_remote, shown};
use cytearc_storage::{Context, Error, Result};

use super::text::{TextFile, delimited, folder, market};
use super::{ImportOptions, Source, anndata, loom, tenx};
use crate::tree::{Hdf5, Tree, Zarr};

pub(crate) enum Format {
    AnnData(Box<dyn Tree>),
    Loom(Box<dyn Tree>),
    /// With the groups that hold a matrix.
    Tenx(Box<dyn Tree>, Vec<String>),
    /// With the path of the matrix.
    Market(PathBuf, TextFile),
    Delimited(TextFile),
}

impl Format {
    /// Opens `input`, and refuses options that mean nothing for its format.
    pub fn of(input: &Path, options: &ImportOptions, context: &Context) -> Result<Self> {
        let format = Self::open(input, options.genome.as_deref(), context)?;
        let (name, takes): (_, &[&str]) = match &format {
            Self::AnnData(_) => ("AnnData", &["--matrix"]),
            Self::Loom(_) => ("a loom file", &["--matrix"]),
            Self::Tenx(_, groups) if groups == &[tenx::MATRIX] => ("a 10x file with one matrix", &[]),
            Self::Tenx(..) => ("a 10x file", &["--genome"]),
            Self::Market(path, _)
                if path != input && Path::new(&shown(path)).parent() != Some(Path::new(&shown(input))) =>
            {
                ("Matrix Market", &["--genome", "--rows"])
            }
            Self::Market(..) => ("one Matrix Market matrix", &["--rows"]),
            Self::Delimited(_) => ("a table", &["--rows"]),
        };
        let given = [
            ("--matrix", options.matrix.as_ref().is_some_and(|matrix| matrix != "X")),
            ("--genome", options.genome.is_some()),
            ("--rows", options.rows.is_some()),
        ];
        match given.iter().find(|(option, given)| *given && !takes.contains(option)) {
            Some((option, _)) => Err(Error::invalid(input.display(), format!("it is {name}: leave out {option}"))),
            None => Ok(format),
        }
    }

    /// Opens a Zarr store or an HDF5 file, whatever it holds.
    pub fn tree(input: &Path, context: &Context) -> Result<Box<dyn Tree>> {
        Ok(match if is_folder(input, context)? { None } else { Hdf5::open(input, context)? } {
            Some(file) => Box::new(file),
            None => Box::new(Zarr(crate::zip::open_root(input, context)?)),
        })
    }

    /// Reads its tables and opens its matrix.
    pub fn read(self, options: &ImportOptions, context: &Context) -> Result<Source> {
        match self {
            Self::AnnData(tree) => anndata::read(&*tree, options.matrix.as_deref(), context),
            Self::Loom(tree) => loom::read(&*tree, options.matrix.as_deref(), context),
            Self::Tenx(tree, groups) => tenx::read(&*tree, &groups, options.genome.as_deref(), context),
            Self::Market(path, file) => market::read(&path, file, options.rows, context),
            Self::Delimited(file) => delimited::read(file, options.rows, context),
        }
    }

    fn open(input: &Path, genome: Option<&str>, context: &Context) -> Result<Self> {
        let unknown = |remedy: &str| {
            let formats = "an h5ad, AnnData Zarr, 10x HDF5, Matrix Market, loom, CSV or TSV";
            Error::invalid(input.display(), format!("it is not {formats}: {remedy}"))
        };
        let zarr = || Ok::<Box<dyn Tree>, Error>(Box::new(Zarr(crate::zip::open_root(input, context)?)));
        let (is_folder, has) = (is_folder(input, context)?, |name| is_file(&child(input, name), context));
        let tree = if is_folder && (has("zarr.json").unwrap_or(false) || has(".zgroup")?) {
            zarr()?
        } else if is_folder {
            let path = folder::find_matrix(input, genome, context)?;
            let remedy =
                if is_remote(input) { "check the URL, or name a file under it" } else { "name a file in this folder" };
            let path = path.ok_or_else(|| unknown(remedy))?;
            let file = TextFile::open(&path, context)?;
            return Ok(Self::Market(path, file));
        } else if let Some(tree) = Hdf5::open(input, context)? {
            Box::new(tree)
        } else {
            let file = TextFile::open(input, context)?;
            match file.start() {
                [b'P', b'K', 3, 4, ..] => zarr()?,
                [] => return Err(unknown("the file is empty, so check the path")),
                [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(unknown("if it is UTF-16 text, save it as UTF-8")),
                start if start.contains(&0) => return Err(unknown("unpack it, or convert it to one of those")),
                start if market::has_banner(start) => return Ok(Self::Market(input.into(), file)),
                _ => return Ok(Self::Delimited(file)),
            }
        };
        if anndata::is_in(&*tree)? {
            return Ok(Self::AnnData(tree));
        } else if loom::is_in(&*tree)? {
            return Ok(Self::Loom(tree));
        }
        match tenx::groups(&*tree)? {
            groups if groups.is_empty() => Err(unknown("convert it to one of those, with anndata for instance")),
            groups => Ok(Self::Tenx(tree, groups)),
        }
    }
}
