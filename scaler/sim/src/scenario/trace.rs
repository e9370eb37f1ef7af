//! Reads a request-rate trace.

use super::load::Point;

pub(super) fn parse(text: &str, column: Option<&str>) -> Result<Vec<Point>, String> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let headers = reader.headers().map_err(|error| error.to_string())?;
    let rate = headers.iter().position(|header| Some(header) == column).unwrap_or(1);
    let rows: Vec<Vec<f64>> =
        reader.deserialize().collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    Ok(rows.iter().map(|row| (row[0], row[rate])).collect())
}
