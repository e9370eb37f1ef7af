//! What a namespace's LimitRanges allow.

use meshscale_core::policy::cpu_quantity;
use meshscale_core::size::{LimitRange, Range};
use serde_json::Value;

use super::fields::items;
use super::sizing::{amount, each};

pub fn from_spec(spec: &Value) -> LimitRange {
    let mut whole = LimitRange::default();
    for limit in items(&spec["limits"]) {
        let ranges = each(|resource| Range {
            min: amount(&limit["min"], resource),
            max: amount(&limit["max"], resource),
            max_ratio: limit["maxLimitRequestRatio"][resource.to_string()].as_str().and_then(cpu_quantity),
        });
        let part = match limit["type"].as_str() {
            Some("Container") => LimitRange { container: ranges, ..LimitRange::default() },
            Some("Pod") => LimitRange { pod: ranges, ..LimitRange::default() },
            _ => continue,
        };
        tighten(&mut whole, &part);
    }
    whole
}

pub fn tighten(whole: &mut LimitRange, part: &LimitRange) {
    for (own, other) in [(&mut whole.container, part.container), (&mut whole.pod, part.pod)] {
        *own = each(|resource| {
            let (own, other) = (own[resource], other[resource]);
            Range {
                min: own.min.max(other.min),
                max: own.max.into_iter().chain(other.max).min(),
                max_ratio: own.max_ratio.into_iter().chain(other.max_ratio).reduce(f64::min),
            }
        });
    }
}
