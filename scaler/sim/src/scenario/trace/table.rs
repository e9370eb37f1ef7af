//! A trace in rows and columns.

use std::collections::BTreeMap;

use super::headings::{self, COUNT, END, LOAD, PART, TIME, says};
use super::layout::{Kind, NO_DATA, Table};
use super::series::{Sample, Series, choose};
use super::{Contents, Keys, Per, times};
use crate::sheet::cells::{is_gap, is_number};
use crate::sheet::{Cell, Row, read_numbers};

pub fn read(text: &str, keys: Keys) -> Result<Contents, String> {
    let mut table = Table::read(text, keys.every.is_some())?;
    let time = if keys.every.is_some() { None } else { Some(table.time_column().ok_or(NO_DATA)?) };
    // Totals and notes below the data have no time, or in a bare column no leading number.
    let is_footer =
        |row: &mut Row| !row.1.get(time.unwrap_or(0)).is_some_and(|cell| cell.contains(char::is_numeric));
    while table.rows.pop_if(is_footer).is_some() {}
    if let Some((line, _)) = table.rows.iter().find(|row| row.1.len() > table.headings.len()) {
        return Err(format!("line {line} has more cells than the header: quote a number that holds a comma"));
    }
    let end = time.and_then(|time| {
        let is_end =
            |heading: &str, kind| kind == table.kinds[time] && says(heading, END) && !says(heading, LOAD);
        table.columns(is_end).into_iter().find(|&end| end != time)
    });
    let (times, without_unit) = match (time, keys.every) {
        (Some(time), _) => {
            (table.times(time, end)?, Ok(if end.is_some() { Per::Row } else { Per::Seconds(1.0) }))
        }
        (None, every) => {
            if !table.columns(|heading, kind| kind == Kind::Moment || says(heading, TIME)).is_empty() {
                return Err("`every` is for a file with no times".into());
            }
            // An empty line is a gap, so rows are counted by their lines.
            let time = |row: &Row| ((row.0 - table.rows[0].0) as f64 * every.unwrap_or(1.0), None);
            let is_count = every == Some(1.0) || table.headings.iter().any(|heading| says(heading, COUNT));
            let per = if is_count { Ok(Per::Row) } else { Err(headings::unknown_unit("a bare column")) };
            (table.rows.iter().map(time).collect(), per)
        }
    };
    let is_named = |heading: &str, _| {
        keys.column.is_some_and(|name| heading.to_lowercase() == name.trim().to_lowercase())
    };
    let named = table.columns(is_named).first().copied();
    let loads = table.load_columns(&[time, end], named, keys.sum)?;

    // Text tells series apart if it names pods, or if times repeat. Otherwise it is a note.
    let mut starts: Vec<_> = times.iter().map(|time| time.0).collect();
    starts.sort_by(f64::total_cmp);
    let repeats = starts.array_windows().any(|[first, second]| first == second);
    let mut labels = table.columns(|heading, kind| kind == Kind::Text && repeats || says(heading, PART));
    labels.retain(|&column| !loads.contains(&column) && Some(column) != time);
    labels.retain(|&column| {
        table.kinds[column] == Kind::Text || PART.contains(&table.headings[column].to_lowercase().as_str())
    });

    let mut all = Vec::new();
    for &load in &loads {
        let mut by_labels = BTreeMap::<Vec<&str>, Vec<Sample>>::new();
        for (((line, row), &(second, until)), value) in table.rows.iter().zip(&times).zip(table.values(load)?)
        {
            let key = labels.iter().map(|&column| row.get(column).map_or("", String::as_str)).collect();
            by_labels.entry(key).or_default().extend(value.map(|value| Sample {
                line: Some(*line),
                second,
                until,
                value,
            }));
        }
        let name = |&column: &usize| match table.headings[column].as_str() {
            "" => format!("column {}", column + 1),
            heading => heading.to_owned(),
        };
        all.extend(by_labels.into_iter().map(|(values, samples)| Series {
            labels: labels.iter().map(name).zip(values.into_iter().map(String::from)).collect(),
            samples,
        }));
    }
    let series = choose(all, keys.column.filter(|_| named.is_none()), keys.sum)?;
    Ok(Contents { series, per: headings::per(&table.heading_and_unit(loads[0]), without_unit) })
}

impl Table {
    /// Each row's second and, from a column such as `end`, that of the end of its interval.
    fn times(&self, time: usize, end: Option<usize>) -> Result<Vec<(f64, Option<f64>)>, String> {
        let mut cells = self.cells(time);
        let is_date = |cell: &Cell| !is_number(&cell.1) && !cell.1.contains(':');
        if cells.first().is_some_and(is_date)
            && self.kinds.get(time + 1) == Some(&Kind::Moment)
            && end != Some(time + 1)
        {
            cells
                .iter_mut()
                .zip(self.cells(time + 1))
                .for_each(|(date, clock)| date.1 += &format!(" {}", clock.1));
        }
        cells.extend(end.into_iter().flat_map(|end| self.cells(end)));
        let seconds = times::read(&cells, self.separator, headings::time_unit(&self.heading_and_unit(time)))?;
        let (starts, ends) = seconds.split_at(self.rows.len());
        if let Some((_, (line, _))) =
            starts.iter().zip(ends).zip(&self.rows).find(|((start, end), _)| end <= start)
        {
            return Err(format!("line {line}: the interval does not end after it starts"));
        }
        Ok(starts.iter().enumerate().map(|(index, &start)| (start, ends.get(index).copied())).collect())
    }

    /// By row. A gap has none.
    fn values(&self, column: usize) -> Result<Vec<Option<f64>>, String> {
        let cells = self.cells(column);
        let filled: Vec<_> = cells.iter().filter(|cell| !is_gap(&cell.1)).cloned().collect();
        let numbers = read_numbers(&filled, self.separator, "a rate")?;
        if let Some((_, (line, text))) = numbers.iter().zip(&filled).find(|(number, _)| **number < 0.0) {
            return Err(format!("line {line}: the rate is negative: {text}"));
        }
        let mut numbers = numbers.into_iter();
        Ok(cells.iter().map(|cell| if is_gap(&cell.1) { None } else { numbers.next() }).collect())
    }
}
