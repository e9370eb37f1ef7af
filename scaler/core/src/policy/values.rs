//! The syntax of each annotation's value.

use std::time::Duration;

use super::Slo;

const MAX_SLOS: usize = 8;
const MAX_LATENCY: Duration = Duration::from_secs(600);
const MAX_REPLICAS: u32 = 100_000;
const MAX_CORES: f64 = 1e6;
const MAX_PATHS: usize = 32;

/// What is wrong with a value, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Fault {
    pub cause: String,
    pub fix: String,
}

impl Fault {
    pub(super) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

/// Users' text for a message: short, quoted, and with control characters escaped.
pub(super) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The candidate that `typed` is most likely a slip for.
pub(super) fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |text: &str| text.to_lowercase().replace(['-', '_', '.', ' '], "");
    let typed = letters(typed);
    candidates
        .map(|candidate| (strsim::osa_distance(&typed, &letters(candidate)), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).max(1))
        .min()
        .map(|(_, candidate)| candidate)
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

/// Digits with at most one point. `f64::from_str` alone would also take `inf`, `nan` and signs.
fn decimal(text: &str) -> Option<f64> {
    text.chars().all(|c| c.is_ascii_digit() || c == '.').then(|| text.parse().ok()).flatten()
}

/// Reads targets such as `p50 < 80ms, p99.9 < 1s`, and orders them by percentile.
pub fn parse_slos(text: &str) -> Result<Vec<Slo>, Fault> {
    if text.as_bytes().windows(3).any(|w| w[0].is_ascii_digit() && w[1] == b',' && w[2].is_ascii_digit()) {
        return Err(Fault::new(
            format!("{} has a comma inside a number", quoted(text)),
            "write decimals with a point and no thousands separator, such as 0.25s or 1500ms",
        ));
    }
    let mut slos = items(text).map(parse_slo).collect::<Result<Vec<_>, _>>()?;
    slos.sort_by(|a, b| a.percentile.total_cmp(&b.percentile));
    slos.dedup();
    if !(1..=MAX_SLOS).contains(&slos.len()) {
        return Err(Fault::new(
            format!("there are {} targets", slos.len()),
            format!("write 1 to {MAX_SLOS}, such as \"p90 < 250ms\""),
        ));
    }
    for (lower, higher) in slos.iter().zip(&slos[1..]) {
        if lower.percentile == higher.percentile {
            return Err(Fault::new(format!("p{} has two targets", lower.percentile), "keep one of them"));
        }
        if lower.latency > higher.latency {
            return Err(Fault::new(
                format!("\"{lower}\" has no effect beside \"{higher}\""),
                "give the higher percentile the longer latency, or remove the lower one",
            ));
        }
    }
    Ok(slos)
}

fn parse_slo(typed: &str) -> Result<Slo, Fault> {
    let compact = typed.to_lowercase().replace("<=", "<").replace('≤', "<");
    let malformed = || {
        Fault::new(
            format!("{} is not a latency target", quoted(typed)),
            "write a percentile, < and a latency, such as \"p90 < 250ms\", with commas between targets",
        )
    };
    let (percentile, latency) = compact.split_once('<').ok_or_else(malformed)?;
    let latency = latency.trim_start().trim_start_matches('=').trim();
    let percentile = percentile.strip_prefix('p').and_then(|p| decimal(p.trim())).ok_or_else(malformed)?;
    if latency.contains('<') {
        return Err(malformed());
    }
    if percentile <= 0.0 || percentile >= 100.0 {
        return Err(Fault::new(
            format!("the percentile in {} is not between 0 and 100", quoted(typed)),
            "write one such as p90, p99 or p99.9",
        ));
    }
    if percentile < 1.0 {
        return Err(Fault::new(
            format!("the percentile in {} looks like a fraction", quoted(typed)),
            "write it out of 100, such as p99 for 0.99",
        ));
    }
    Ok(Slo { percentile, latency: parse_latency(latency)? })
}

fn parse_latency(text: &str) -> Result<Duration, Fault> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unreadable = || {
        Fault::new(
            format!("{} is not a latency", quoted(text)),
            "write a number and us, ms or s, such as 250ms",
        )
    };
    let amount = decimal(number.trim()).ok_or_else(unreadable)?;
    let micros_per_unit = match unit {
        "us" | "µs" | "μs" => 1.0,
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1e3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1e6,
        "" => {
            return Err(Fault::new(
                format!("{} has no unit", quoted(text)),
                format!("write {amount}ms for milliseconds, or {amount}s for seconds"),
            ));
        }
        "m" => {
            return Err(Fault::new(
                format!("{} would be {amount} minutes", quoted(text)),
                format!("write {amount}ms for milliseconds, or give longer times in seconds"),
            ));
        }
        _ => return Err(unreadable()),
    };
    let latency = Duration::from_micros((amount * micros_per_unit).round() as u64);
    if latency.is_zero() || latency > MAX_LATENCY {
        return Err(Fault::new(
            format!("{} is out of range", quoted(text)),
            format!("write a latency above zero and up to {MAX_LATENCY:?}"),
        ));
    }
    Ok(latency)
}

pub(super) fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Fault> {
    let names = || choices.iter().map(|(name, _)| *name);
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let all = names().collect::<Vec<_>>().join(", ");
        let fix = nearest(text, names())
            .map_or_else(|| "write one of those".into(), |name| format!("write \"{name}\""));
        Fault::new(format!("{} is not one of {all}", quoted(text)), fix)
    })
}

pub(super) fn parse_replicas(text: &str) -> Result<u32, Fault> {
    match text.parse() {
        Ok(count @ 1..=MAX_REPLICAS) => Ok(count),
        Ok(0) => Err(Fault::new("meshscale does not scale to zero", "write 1 or more")),
        _ => Err(Fault::new(
            format!("{} is not a number of replicas", quoted(text)),
            format!("write a whole number from 1 to {MAX_REPLICAS}"),
        )),
    }
}

/// Cores in a Kubernetes quantity, such as `0.5`, `500m` or `1234n`.
pub fn cpu_quantity(text: &str) -> Option<f64> {
    let suffixes = [('n', 1e9), ('u', 1e6), ('m', 1e3), ('k', 1e-3)];
    let suffixed =
        suffixes.iter().find_map(|&(suffix, per_core)| Some((text.strip_suffix(suffix)?, per_core)));
    let (number, per_core) = suffixed.unwrap_or((text, 1.0));
    let cores = number.trim().parse::<f64>().ok()? / per_core;
    (cores.is_finite() && cores >= 0.0).then_some(cores)
}

pub(super) fn parse_cores(text: &str) -> Result<f64, Fault> {
    cpu_quantity(&text.to_lowercase()).filter(|cores| (0.001..=MAX_CORES).contains(cores)).ok_or_else(|| {
        Fault::new(
            format!("{} is not a number of cores", quoted(text)),
            format!("write a CPU quantity above zero and up to {MAX_CORES}, such as 200, 0.5 or 500m"),
        )
    })
}

/// An empty list is valid: with it a workload clears its namespace's.
pub(super) fn parse_paths(text: &str) -> Result<Vec<String>, Fault> {
    let paths = items(text).flat_map(str::split_whitespace).map(parse_path);
    let mut paths = paths.collect::<Result<Vec<_>, _>>()?;
    paths.sort();
    paths.dedup();
    if paths.len() > MAX_PATHS {
        return Err(Fault::new(
            format!("there are {} paths", paths.len()),
            format!("write at most {MAX_PATHS}; each also covers everything below it"),
        ));
    }
    Ok(paths)
}

fn parse_path(path: &str) -> Result<String, Fault> {
    let trimmed = path.trim_end_matches('/');
    let (cause, fix) = if !path.starts_with('/') {
        ("does not start with a slash", "write paths such as \"/healthz, /metrics\"")
    } else if path.contains(['*', '?', '#']) {
        ("has a wildcard or a query", "write the plain path; it also covers everything below it")
    } else if !path.chars().all(|c| c.is_ascii_graphic()) {
        ("has a character that no request path holds", "percent-encode it")
    } else if trimmed.is_empty() {
        ("would hide every request", "name the paths, or set meshscale.dev/mode to \"off\"")
    } else {
        return Ok(trimmed.to_owned());
    };
    Err(Fault::new(format!("{} {cause}", quoted(path)), fix))
}
