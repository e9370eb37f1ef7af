//! The ways in which people write a number in one cell.

const GAPS: [&str; 10] = ["", "-", "null", "nan", "na", "n/a", "#n/a", "none", "undefined", "no data"];
/// Grafana's formatted export writes these after each value.
const RATE_UNITS: [&str; 7] = ["req/s", "reqps", "rps", "qps", "ops/s", "c/s", "/s"];
const MULTIPLES: [(&str, f64); 3] = [("K", 1e3), ("k", 1e3), ("Mil", 1e6)];

#[derive(Clone, Copy)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

pub(crate) fn is_gap(text: &str) -> bool {
    GAPS.iter().any(|gap| text.eq_ignore_ascii_case(gap))
}

pub(crate) fn is_number(text: &str) -> bool {
    number(text, DecimalMark::Point).or_else(|| number(text, DecimalMark::Comma)).is_some()
}

pub(crate) fn number(text: &str, mark: DecimalMark) -> Option<f64> {
    let text = RATE_UNITS.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text).trim_end();
    let multiple = MULTIPLES.iter().find_map(|&(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
    let (text, factor) = multiple.unwrap_or((text, 1.0));
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (whole, fraction) = text.trim_end().split_once(decimal).unwrap_or((text.trim_end(), ""));
    let mut groups = whole.split([thousands, '\u{a0}', '\u{202f}', '\'', '’']);
    let mut digits = groups.next()?.to_owned();
    let may_have_groups = (1..=3).contains(&digits.trim_start_matches('-').len()) && !digits.starts_with('0');
    for group in groups {
        digits.push_str((may_have_groups && group.len() == 3).then_some(group)?);
    }
    let plain = if fraction.is_empty() { digits } else { format!("{digits}.{fraction}") };
    Some(plain.parse::<f64>().ok()? * factor).filter(|number| number.is_finite())
}

/// An amount of memory, such as `512Mi` or `16 GB`.
pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    // Kubernetes reads a final `m` as thousandths, and a bare number as bytes: neither is ever meant.
    let size =
        text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| !text.ends_with('m') && !is_number(text));
    size.map(|size| size.as_u64())
        .ok_or_else(|| format!("`{text}` is not an amount of memory, such as 512Mi or 16Gi"))
}
