//! A dense matrix as CSV or TSV, with a header and a label at the start of each row.

use cytearc_storage::{Context, Error, Result};

use super::batch::{Batch, Expected, Gathered, Placed};
use super::file::{Block, TextFile, at_line};
use super::header::Header;
use super::labels::Labels;
use crate::counts::dataframe::{add_names, stored_name};
use crate::counts::{Matrix, Rows, Source};
use crate::text::fields::{Fields, digits, number};

pub(in crate::counts) fn read(mut file: TextFile, rows: Option<Rows>, context: &Context) -> Result<Source> {
    let (header, name) = (Header::read(&mut file, rows, context)?, file.name.clone());
    let mut labels = vec![Labels::default(); header.headings.len()];
    let mut bytes = header.columns.bytes();
    let place = |more: Vec<Labels>| {
        let first_row = labels[0].len();
        labels.iter_mut().zip(&more).for_each(|(labels, more)| labels.append(more));
        bytes += more.iter().map(Labels::bytes).sum::<u64>();
        Ok(Placed { first_row, bytes })
    };
    let expected = Expected { rows: header.rows, entries: None, values_in_line: header.columns.len() };
    let gathered =
        Gathered::read(&mut file, expected, |block, batch| parse(&header, &name, block, batch), place, context)?;

    for ids in [&labels[0], &header.columns] {
        let is_sum =
            |id: &&str| ["total", "totals", "sum", "grand total"].iter().any(|sum| sum.eq_ignore_ascii_case(id));
        if let Some(id) = ids.len().checked_sub(1).map(|last| ids.get(last)).filter(is_sum) {
            let problem =
                format!("'{id}' comes last, and looks like a sum of the others: remove it, or rename it if it is not");
            return Err(Error::invalid(name, problem));
        }
    }
    let names = ["ids".into()].into_iter().chain(header.headings[1..].iter().map(|heading| stored_name(heading)));
    let of_rows = labels.into_iter().zip(names).map(|(labels, name)| labels.into_column(&name, 0)).collect();
    let of_columns = vec![header.columns.into_column("ids", 0)];
    let (cells, mut features) = if header.rows == Rows::Cells { (of_rows, of_columns) } else { (of_columns, of_rows) };
    add_names(&mut features, &["symbol", "gene"])?;
    let matrix = Matrix::regrouped(gathered.finish(name, [cells[0].rows(), features[0].rows()]), bytes);
    Ok(Source { cells, features, matrix, embeddings: Vec::new(), left_out: Vec::new() })
}

/// Returns the labels of the block's rows.
fn parse(header: &Header, name: &str, block: &Block, batch: &mut Batch) -> Result<Vec<Labels>> {
    let mut labels = vec![Labels::default(); header.headings.len()];
    for (line, text) in block.lines() {
        let (mut fields, row) = (Fields::new(text, header.delimiter), labels[0].len() as u32);
        if fields.clone().all(|field| field.is_empty()) {
            continue;
        }
        let (before, after) = labels.split_at_mut(header.leading);
        let take = |labels: &mut [Labels], fields: &mut Fields| {
            labels.iter_mut().zip(fields).try_for_each(|(labels, field)| labels.push(&field, name, line))
        };
        take(before, &mut fields)?;
        if before[0].get(row as usize).is_empty() {
            return Err(at_line(name, line, "its first field is empty: give the row an id"));
        }
        let parsed = parse_values(header, &mut fields, row, batch);
        let parsed = parsed.map_err(|(column, problem)| format!("under '{}', {problem}", header.columns.get(column)));
        let parsed = parsed.map_err(|problem| at_line(name, line, problem))?;
        take(after, &mut fields)?;
        if parsed < header.columns.len()
            || labels.iter().any(|labels| labels.len() == row as usize)
            || fields.any(|field| !field.is_empty())
        {
            let (found, wanted) = (Fields::new(text, header.delimiter).count(), labels.len() + header.columns.len());
            let problem =
                format!("it has {found} fields where {wanted} are needed: correct it, or export the file again");
            return Err(at_line(name, line, problem));
        }
    }
    Ok(labels)
}

/// Takes up to a row of values and returns how many there were, or the column of one that is not a number.
fn parse_values(
    header: &Header,
    fields: &mut Fields,
    row: u32,
    batch: &mut Batch,
) -> std::result::Result<usize, (usize, String)> {
    let (delimiter, columns, mut column) = (header.delimiter, header.columns.len(), 0);
    // Sixteen bytes of zeros as this line spells them, and the bytes of one as a power of two.
    let short = (u128::from_le_bytes([[b'0', delimiter]; 8].as_flattened().try_into().unwrap_or_default()), 1);
    let long =
        (u128::from_le_bytes([[b'0', b'.', b'0', delimiter]; 4].as_flattened().try_into().unwrap_or_default()), 2);
    let (mut zeros, mut shift) = short;
    while column < columns {
        let Some(mut rest) = fields.rest else { break };
        while let Some(word) = rest.first_chunk().filter(|_| column + 8 < columns) {
            let differences = u128::from_le_bytes(*word) ^ zeros;
            if differences == 0 {
                (rest, column) = (&rest[16..], column + (16 >> shift));
                continue;
            }
            let skipped = differences.trailing_zeros() as usize >> (3 + shift);
            (rest, column) = (&rest[skipped << shift..], column + skipped);
            let (value, len) = digits(rest);
            match &rest[len..] {
                [end, after @ ..] if *end == delimiter && len > 0 => rest = after,
                [b'.', b'0', end, after @ ..] if *end == delimiter => (rest, (zeros, shift)) = (after, long),
                _ => break,
            }
            batch.push_whole(row, column as u32, value);
            column += 1;
        }
        fields.rest = Some(rest);
        let Some(field) = fields.next() else { break };
        batch.push(row, column as u32, number(&field).map_err(|problem| (column, problem))?);
        column += 1;
    }
    Ok(column)
}
