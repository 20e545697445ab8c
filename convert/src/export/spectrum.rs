use std::io::{self, BufWriter, Write};

use cytearc_storage::Result;

use super::OutputFile;

/// Writes a frequency spectrum as moments and dadi read it: a header, the values in C order, and their mask.
///
/// The two corners are masked. So is the emptied half of a `folded` spectrum, which keeps its unfolded `shape`.
pub fn write_spectrum(file: OutputFile, shape: &[usize], names: &[String], values: &[f64], folded: bool) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut out = BufWriter::new(file.file());
        shape.iter().try_for_each(|len| write!(out, "{len} "))?;
        write!(out, "{}", if folded { "folded" } else { "unfolded" })?;
        names.iter().try_for_each(|name| write!(out, " \"{}\"", name.replace(['"', '\n', '\r'], "_")))?;
        values
            .iter()
            .enumerate()
            .try_for_each(|(at, value)| write!(out, "{}{value:?}", if at == 0 { '\n' } else { ' ' }))?;
        let (width, most) = (shape[shape.len() - 1], shape.iter().sum::<usize>() - shape.len());
        for at in 0..values.len() {
            let copies = at / width + at % width;
            let is_masked = copies == 0 || copies == most || folded && 2 * copies > most;
            out.write_all(&[if at == 0 { b'\n' } else { b' ' }, b'0' + u8::from(is_masked)])?;
        }
        writeln!(out).and_then(|()| out.flush())
    };
    write().map_err(|error| file.failed(error))?;
    file.finish()
}
