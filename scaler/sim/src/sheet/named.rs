//! A small table whose columns are found by name.

use std::ops::RangeInclusive;
use std::path::Path;

use super::{Cell, Row, SAMPLE_ROWS, SEPARATORS, cells, read_numbers, read_text, rows, shortened, words};
use crate::limits;

pub(crate) struct Sheet {
    /// Each heading's words, in lower case.
    header: Vec<Vec<String>>,
    rows: Vec<Row>,
    separator: u8,
}

fn find(header: &[Vec<String>], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| header.iter().position(|words| words.iter().any(|word| word == name)))
}

impl Sheet {
    /// `required` has each column's names. The header is the first row that has one of each.
    pub fn read(path: &Path, required: &[&[&str]], most_rows: usize) -> Result<Self, String> {
        let text = read_text(path, limits::SCENARIO_BYTES).map_err(|error| error.to_string())?;
        let with_separator = |separator| {
            rows(&text, separator).take(SAMPLE_ROWS).enumerate().find_map(|(index, (_, row))| {
                let header: Vec<_> = row.iter().map(|heading| words(heading)).collect();
                let columns: Vec<_> =
                    required.iter().map(|names| find(&header, names)).collect::<Option<_>>()?;
                columns.windows(2).all(|pair| pair[0] != pair[1]).then_some((separator, index, header))
            })
        };
        let Some((separator, index, header)) = SEPARATORS.into_iter().rev().find_map(with_separator) else {
            let names: Vec<_> = required.iter().map(|names| names[0]).collect();
            return Err(format!("no row has the headings {}", names.join(", ")));
        };
        // Markdown's rule and its code fence hold no letter or digit.
        let has_content = |row: &Row| row.1.iter().any(|cell| cell.contains(char::is_alphanumeric));
        let mut rows: Vec<_> = rows(&text, separator).skip(index + 1).filter(has_content).collect();
        rows.pop_if(|last| {
            last.1
                .iter()
                .any(|cell| ["total", "totals", "sum"].iter().any(|word| cell.eq_ignore_ascii_case(word)))
        });
        if let Some((line, _)) = rows.iter().find(|row| row.1.len() > header.len()) {
            return Err(format!("line {line} has more cells than the header"));
        }
        if !(1..=most_rows).contains(&rows.len()) {
            return Err(format!("the table has {} rows, and must have from 1 to {most_rows}", rows.len()));
        }
        Ok(Self { header, rows, separator })
    }

    pub fn has(&self, names: &[&str]) -> bool {
        find(&self.header, names).is_some()
    }

    /// Empty cells where there is no such column.
    pub fn cells(&self, names: &[&str]) -> Vec<Cell> {
        let column = find(&self.header, names);
        let cell = |(line, row): &Row| {
            (*line, column.and_then(|column| row.get(column)).cloned().unwrap_or_default())
        };
        self.rows.iter().map(cell).collect()
    }

    /// Each must be there, and be unlike the others.
    pub fn names(&self, names: &[&str]) -> Result<Vec<String>, String> {
        let cells = self.cells(names);
        let is_bad = |&(index, (_, name)): &(usize, &Cell)| {
            name.is_empty() || cells[..index].iter().any(|it| it.1 == *name)
        };
        match cells.iter().enumerate().find(is_bad) {
            Some((_, (line, _))) => Err(format!("line {line}: each row needs a `{}` of its own", names[0])),
            None => Ok(cells.iter().map(|(_, name)| shortened(name)).collect()),
        }
    }

    /// `special` gives the value of a cell that is not a plain number, such as an empty one.
    pub fn numbers(
        &self,
        names: &[&str],
        range: RangeInclusive<f64>,
        special: impl Fn(&str) -> Option<f64>,
    ) -> Result<Vec<f64>, String> {
        let mut cells = self.cells(names);
        cells.iter_mut().for_each(|cell| cell.1 = cell.1.trim_matches(['$', '€', '£', ' ']).to_owned());
        let plain: Vec<_> = cells.iter().filter(|cell| special(&cell.1).is_none()).cloned().collect();
        let mut numbers =
            read_numbers(&plain, self.separator, &format!("a number for `{}`", names[0]))?.into_iter();
        let value = |(line, text): &Cell| {
            special(text).or_else(|| numbers.next()).filter(|number| range.contains(number)).ok_or_else(
                || {
                    format!(
                        "line {line}: `{}` is {text}, and must be from {} to {}",
                        names[0],
                        range.start(),
                        range.end()
                    )
                },
            )
        };
        cells.iter().map(value).collect()
    }

    /// Bytes. A bare number takes its unit from the heading, as in `memory (GiB)`.
    pub fn memory(&self) -> Result<Vec<u64>, String> {
        let unit = ["mib", "gib", "mb", "gb"].into_iter().find(|unit| self.has(&[unit]));
        let bytes = |(line, text): Cell| {
            match (text.as_str(), unit) {
                ("", _) => Ok(0),
                (bare, Some(unit)) if cells::is_number(bare) => cells::bytes(&format!("{bare}{unit}")),
                (text, _) => cells::bytes(text),
            }
            .map_err(|cause| format!("line {line}: {cause}"))
        };
        self.cells(&["memory", "ram", "mib", "gib", "mb", "gb"]).into_iter().map(bytes).collect()
    }

    /// Cores, from `0.5` or `500m`, or from a column of `mCores`.
    pub fn cores(&self, default: Option<f64>) -> Result<Vec<f64>, String> {
        let scale = if self.has(&["mcores"]) { 0.001 } else { 1.0 };
        let special = |text: &str| match text.strip_suffix('m') {
            Some(thousandths) => Some(thousandths.parse::<f64>().ok()? / 1e3 / scale),
            None => default.filter(|_| text.is_empty()).map(|cores| cores / scale),
        };
        let cores = self.numbers(Self::CORES, 0.001 / scale..=10_000.0 / scale, special)?;
        Ok(cores.into_iter().map(|cores| cores * scale).collect())
    }

    pub const CORES: &[&str] = &["cores", "cpu", "cpus", "vcpu", "vcpus", "mcores"];
}
