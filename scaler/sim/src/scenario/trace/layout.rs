//! Finds a table's rows of data, and which of its columns hold what.

use super::headings::{self, END, PART, TIME, says};
use super::times::is_moment;
use crate::sheet::cells::{is_gap, is_number};
use crate::sheet::{Cell, Row, SAMPLE_ROWS, SEPARATORS, rows, shortened};

pub const NO_DATA: &str = "no row has both a time and a rate, as `60,125.5` or `2024-03-14T10:00:00Z,125.5` does. \
                       For a bare column of numbers, give the time between its rows, as in `every: 1m`";

/// What most of a column's cells are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Empty,
    Text,
    Number,
    Moment,
}

fn kind(cell: &str) -> Kind {
    match cell {
        _ if is_gap(cell) => Kind::Empty,
        _ if is_number(cell) => Kind::Number,
        _ if cell.contains(char::is_numeric) && is_moment(cell) => Kind::Moment,
        _ => Kind::Text,
    }
}

/// The rows of data, between any titles and totals.
pub struct Table {
    pub separator: u8,
    pub headings: Vec<String>,
    /// From a row of units below the headings, if there is one.
    units: Vec<String>,
    pub kinds: Vec<Kind>,
    pub rows: Vec<Row>,
}

/// Which of the rows above the data holds the headings. `key` is the column of its first values.
fn header_among(above: &[Row], key: usize, is_one_column: bool) -> Option<usize> {
    if is_one_column {
        let header = above.iter().rposition(|row| headings::is_of_load(&row.1[0]));
        return header.or_else(|| above.iter().rposition(|row| !is_gap(&row.1[0])));
    }
    let last = above.iter().rposition(|row| row.1.len() > 1)?;
    let heading = |row: usize| above[row].1.get(key).map_or("", String::as_str);
    let is_wide = |row: usize| above[row].1.len() >= above[last].1.len();
    let is_above_units =
        |&row: &usize| is_wide(row) && headings::is_known(heading(row)) && headings::is_unit(heading(last));
    last.checked_sub(1).filter(is_above_units).or(Some(last))
}

impl Table {
    /// A row of data has a time and a load, or in a bare column just the load.
    pub fn read(text: &str, is_bare: bool) -> Result<Self, String> {
        let sample = |separator| -> Vec<Vec<Kind>> {
            let kinds = |(_, row): Row| row.iter().take(1_000).map(|cell| kind(cell)).collect();
            rows(text, separator).take(SAMPLE_ROWS).map(kinds).collect()
        };
        let values = |row: &[Kind]| row.iter().filter(|&&kind| kind >= Kind::Number).count();
        let is_data = |row: &[Kind]| if is_bare { values(row) >= 1 } else { values(row) >= 2 };
        let samples = SEPARATORS.map(|separator| (separator, sample(separator)));
        let fit = |(_, sample): &(u8, Vec<Vec<Kind>>)| sample.iter().filter(|row| is_data(row)).count();
        let (separator, sample) = samples.into_iter().max_by_key(fit).ok_or(NO_DATA)?;

        // The data begins where its first column of values does. So a heading may itself be a number.
        let example = sample.iter().rfind(|row| is_data(row)).ok_or(NO_DATA)?;
        let position = |wanted| example.iter().position(|&kind| kind == wanted);
        let key = position(Kind::Moment).or(position(Kind::Number)).ok_or(NO_DATA)?;
        let start = sample.iter().position(|row| row.get(key) == Some(&example[key])).ok_or(NO_DATA)?;
        let mut rows: Vec<_> = rows(text, separator).collect();
        let place = header_among(&rows[..start], key, is_bare && example.len() == 1);
        let header = place.map(|place| rows[place].clone());
        // The rows of a bare column have no time to show that they are data, so all below the heading are.
        let below = place.map_or(0, |place| place + 1);
        let above: Vec<_> = rows.drain(..if is_bare { below } else { start }).collect();
        let units = place.and(above.get(below)).map(|row| row.1.clone()).unwrap_or_default();
        let width = header.as_ref().map(|header| header.1.len());
        let column_kind = |column| {
            let count = |kind| sample[start..].iter().filter(|row| row.get(column) == Some(&kind)).count();
            let kinds = [Kind::Text, Kind::Number, Kind::Moment].into_iter().filter(|&kind| count(kind) > 0);
            kinds.max_by_key(|&kind| count(kind)).unwrap_or(Kind::Empty)
        };
        let width = width.or(sample[start..].iter().map(Vec::len).max()).unwrap_or(0);
        let mut headings = header.map(|header| header.1).unwrap_or_default();
        headings.resize(width, String::new());
        Ok(Self { separator, headings, units, kinds: (0..width).map(column_kind).collect(), rows })
    }

    pub fn heading_and_unit(&self, column: usize) -> String {
        let unit = self.units.get(column).map_or("", String::as_str);
        format!("{} {unit}", self.headings[column]).trim_end().to_owned()
    }

    pub fn columns(&self, wanted: impl Fn(&str, Kind) -> bool) -> Vec<usize> {
        (0..self.kinds.len()).filter(|&column| wanted(&self.headings[column], self.kinds[column])).collect()
    }

    pub fn cells(&self, column: usize) -> Vec<Cell> {
        self.rows.iter().map(|(line, row)| (*line, row.get(column).cloned().unwrap_or_default())).collect()
    }

    /// A column of dates, or else one with a heading of time, or else the first of numbers.
    pub fn time_column(&self) -> Option<usize> {
        let is_time = |heading: &str| {
            !headings::is_of_load(heading) && (says(heading, TIME) || headings::time_unit(heading).is_some())
        };
        let choices = [
            self.columns(|_, kind| kind == Kind::Moment),
            self.columns(|heading, kind| kind == Kind::Number && is_time(heading)),
            self.columns(|heading, kind| kind == Kind::Number && !says(heading, PART)),
        ];
        choices
            .into_iter()
            .find(|columns| !columns.is_empty())?
            .into_iter()
            .min_by_key(|&column| says(&self.headings[column], END))
    }

    /// The columns of load: the one named, the only one, the one with a heading of load, or with `sum` all.
    pub fn load_columns(
        &self,
        others: &[Option<usize>],
        named: Option<usize>,
        sum: bool,
    ) -> Result<Vec<usize>, String> {
        // A column for each pod may have its name, but one headed just `pod` numbers them.
        let mut numeric = self.columns(|heading, kind| {
            !PART.contains(&heading.to_lowercase().as_str())
                && (kind == Kind::Number || sum && kind == Kind::Empty)
        });
        numeric.retain(|&column| !others.contains(&Some(column)));
        let is_load = |&column: &usize| headings::is_of_load(&self.headings[column]);
        let headed: Vec<_> = numeric.iter().copied().filter(is_load).collect();
        match (named, &numeric[..], &headed[..]) {
            (Some(column), ..) | (None, &[column], _) | (None, _, &[column]) => Ok(vec![column]),
            (None, [], _) => Err(NO_DATA.into()),
            _ if sum => {
                // Beside columns with headings, one without numbers the rows.
                let has_headings = numeric.iter().any(|&column| !self.headings[column].is_empty());
                numeric.retain(|&column| !(has_headings && self.headings[column].is_empty()));
                Ok(numeric)
            }
            _ => {
                let name = |&column: &usize| match self.headings[column].as_str() {
                    "" => "(no header)".into(),
                    heading => shortened(heading),
                };
                Err(format!(
                    "set `column` to the one column that holds the rate, or `sum: true` to add them up; \
                     those with numbers are: `{}`",
                    numeric.iter().take(20).map(name).collect::<Vec<_>>().join("`, `")
                ))
            }
        }
    }
}
