//! Text files, and tables in them, as people save them.

pub(crate) mod cells;
mod named;

use std::io::Read;
use std::path::Path;

use cells::DecimalMark;
pub(crate) use named::Sheet;

/// A layout is judged from this many rows.
pub(crate) const SAMPLE_ROWS: usize = 200;
/// Of two that fit equally well, the later is taken.
pub(crate) const SEPARATORS: [u8; 5] = *b" |,\t;";

/// A line's number and its text, or its cells.
pub(crate) type Cell = (u64, String);
pub(crate) type Row = (u64, Vec<String>);

pub(crate) fn read_text(path: &Path, limit: u64) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(std::io::Error::other(format!("the file is over the limit of {} MiB", limit >> 20)));
    }
    // The CSV reader counts only line feeds.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The rows that hold anything, without their trailing empty cells.
pub(crate) fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true);
    reader.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |record| {
        let mut cells: Vec<_> = record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
        cells.retain(|cell| separator != b' ' || !cell.is_empty());
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        // A record's position is where reading began, which is before any empty lines.
        let start = record.position()?;
        let empty_lines = text.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n').count();
        Some((start.line() + empty_lines as u64, cells))
    })
}

/// A heading's words, in lower case.
pub(crate) fn words(heading: &str) -> Vec<String> {
    heading.split(|letter: char| !letter.is_alphabetic()).map(str::to_lowercase).collect()
}

pub(crate) fn shortened(text: &str) -> String {
    text.chars().take(60).collect::<String>().replace(char::is_control, " ")
}

/// Reads a column in two ways. It must make sense in only one of them, or come to the same in both.
pub(crate) fn read_either_way(
    column: &[Cell],
    ways: [impl Fn(&str) -> Option<f64>; 2],
    what: &str,
    advice: &str,
    finish: impl Fn(Vec<f64>) -> Vec<f64>,
) -> Result<Vec<f64>, String> {
    let readings = ways.map(|read| {
        column.iter().map(|cell| read(&cell.1).ok_or(cell)).collect::<Result<Vec<_>, _>>().map(&finish)
    });
    match readings {
        [Ok(first), Ok(second)] => match (0..first.len()).find(|&index| first[index] != second[index]) {
            Some(index) => Err(format!(
                "line {}: `{}` can be read in two ways: {advice}",
                column[index].0, column[index].1
            )),
            None => Ok(first),
        },
        [Ok(values), Err(_)] | [Err(_), Ok(values)] => Ok(values),
        [Err(first), Err(second)] => {
            let (line, text) = first.max(second);
            Err(format!(
                "line {line}: `{}` is not {what}, or is not spelt as the others are",
                shortened(text)
            ))
        }
    }
}

pub(crate) fn read_numbers(column: &[Cell], separator: u8, what: &str) -> Result<Vec<f64>, String> {
    // Where the decimal mark is a comma, spreadsheets separate cells with semicolons.
    let may_use_commas = separator == b';' || column.iter().any(|cell| cell.1.contains(','));
    let marks = [DecimalMark::Point, if may_use_commas { DecimalMark::Comma } else { DecimalMark::Point }];
    let advice = "write numbers with no thousands separator, and a point for decimals between commas";
    read_either_way(
        column,
        marks.map(|mark| move |text: &str| cells::number(text, mark)),
        what,
        advice,
        |values| values,
    )
}
