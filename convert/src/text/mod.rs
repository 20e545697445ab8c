//! Small tables as people save them: population files, lists of ids, annotations, BED masks and regions.

mod bed;
mod columns;
pub(crate) mod fields;
mod id_index;
mod keyed;
mod populations;
mod region;
mod table;
mod typed;

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

pub use bed::read_bed;
use cytearc_storage::io::InputFile;
use cytearc_storage::{Context, Error, Result};
pub(crate) use id_index::IdIndex;
pub(crate) use keyed::{Ids, read_id_list};
pub use populations::{PopulationOptions, labelled_populations, populations};
pub use region::parse_regions;
pub use table::TableOptions;
pub(crate) use table::read_columns;
pub(crate) use typed::flag;

/// The longest line, in bytes.
const MAX_LINE: usize = 1 << 20;

/// The bytes of `file`, inflated if it is gzipped.
pub(crate) fn gunzipped(mut file: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        _ => Box::new(file),
    })
}

/// Calls `visit` with the number and the text of each line that holds any, of a UTF-8 file that may be gzipped.
fn for_each_line(path: &Path, context: &Context, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
    let failed = |error| Error::io("read", path.display(), error);
    let mut reader =
        BufReader::new(gunzipped(BufReader::new(InputFile::open(path, context)?.into_reader())).map_err(failed)?);
    let (mut bytes, mut number) = (Vec::new(), 0);
    while reader.by_ref().take(64 * MAX_LINE as u64).read_until(b'\n', &mut bytes).map_err(failed)? > 0 {
        let refuse = |problem: &str| Error::invalid(format!("{} line {}", path.display(), number + 1), problem);
        let text =
            str::from_utf8(&bytes).map_err(|_| refuse("it is not UTF-8 text: save the file as UTF-8 text or CSV"))?;
        let lines = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).split('\r');
        if lines.clone().any(|line| line.len() > MAX_LINE) {
            return Err(refuse("it passes the limit of 1 MiB for a line: check that this is the right file"));
        }
        for line in lines {
            number += 1;
            if !line.trim().is_empty() {
                visit(number, line)?;
            }
        }
        bytes.clear();
    }
    Ok(())
}

/// The names in a file that has one to a line.
pub fn read_names(path: &Path, context: &Context) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for_each_line(path, context, |_, line| {
        names.extend(fields(line, '\t').into_iter().next());
        Ok(())
    })?;
    if names.is_empty() {
        Err(Error::invalid(path.display(), "it is empty: give one name on each line"))
    } else {
        Ok(names)
    }
}

/// The fields of a line. A space as the `delimiter` stands for any run of blanks.
pub(crate) fn fields(line: &str, delimiter: char) -> Vec<String> {
    let fields = fields::Fields::new(line.as_bytes(), delimiter as u8);
    // A line is cut only at ASCII, so its fields are text too.
    fields.map(|field| str::from_utf8(&field).unwrap_or_default().trim().into()).collect()
}

/// The delimiters that tables come with, likeliest first.
const DELIMITERS: [char; 5] = ['\t', ',', ';', '|', ' '];
