//! The answer to a range query of Prometheus' HTTP API.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::series::{Sample, Series, choose};
use super::{Contents, Keys, Per};
use crate::sheet::shortened;

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Range>,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    /// An instant query has `value` instead.
    #[serde(default)]
    values: Vec<(f64, String)>,
}

pub fn read(text: &str, keys: Keys) -> Result<Contents, String> {
    const WANTED: &str = "save the whole answer of /api/v1/query_range";
    if keys.every.is_some() {
        return Err("`every` is for a file with no times".into());
    }
    let answer: Answer = serde_json::from_str(text).map_err(|error| format!("{error}: {WANTED}"))?;
    if let Some(error) = answer.error {
        return Err(format!("the file holds Prometheus' error `{}`", shortened(&error)));
    }
    let ranges = answer.data.map(|data| data.result).unwrap_or_default();
    let times = ranges.iter().flat_map(|range| &range.values).map(|value| value.0);
    let earliest =
        times.reduce(f64::min).ok_or_else(|| format!("the file holds no range of values: {WANTED}"))?;
    let mut names = ranges.iter().filter_map(|range| range.metric.get("__name__"));
    if let Some(name) = names.find(|name| name.ends_with("_total") || name.ends_with("_count")) {
        let name = shortened(name);
        return Err(format!("`{name}` is a counter, which only rises: query `sum(rate({name}[1m]))`"));
    }
    let series = |Range { metric, values }| {
        let mut samples = Vec::new();
        for (time, text) in values {
            let value = text
                .parse::<f64>()
                .ok()
                .filter(|value| value.is_nan() || (0.0..f64::INFINITY).contains(value));
            let value = value.ok_or_else(|| format!("at {time}: `{}` is not a rate", shortened(&text)))?;
            samples.extend((!value.is_nan()).then_some(Sample {
                line: None,
                second: time - earliest,
                until: None,
                value,
            }));
        }
        Ok(Series { labels: metric, samples })
    };
    let series = ranges.into_iter().map(series).collect::<Result<_, String>>()?;
    Ok(Contents { series: choose(series, keys.column, keys.sum)?, per: Ok(Per::Seconds(1.0)) })
}
