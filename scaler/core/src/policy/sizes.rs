//! The annotations for resizing in place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::{Fault, cpu_quantity, items, parse_choice, quoted};
use crate::size::{PerResource, Resource};

const MAX_CONTAINERS: usize = 16;
/// From a millicore to a thousand cores, and from 4 MiB to 16 TiB.
const AMOUNTS: PerResource<std::ops::RangeInclusive<u64>> =
    PerResource { cpu: 1..=1_000_000, memory: 4 << 20..=16 << 40 };

/// A bound for every container, and others for containers by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    every: Option<u64>,
    named: BTreeMap<String, u64>,
}

impl Bound {
    pub fn of(&self, container: &str) -> Option<u64> {
        self.named.get(container).copied().or(self.every)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str)
    }

    /// Reads `500m`, `app=2, istio-proxy=200m`, or a mix of both.
    pub fn parse(resource: Resource, text: &str) -> Result<Self, Fault> {
        let mut bound = Self::default();
        for item in items(text) {
            let repeated = match item.split_once('=') {
                Some((name, amount)) => {
                    bound.named.insert(parse_name(name)?, parse_amount(resource, amount)?)
                }
                None => bound.every.replace(parse_amount(resource, item)?),
            };
            if repeated.is_some() {
                return Err(Fault::new(
                    format!("{} repeats an earlier bound", quoted(item)),
                    "keep one of them",
                ));
            }
        }
        if bound == Self::default() || bound.named.len() > MAX_CONTAINERS {
            return Err(Fault::new(
                format!("there are {} bounds", bound.named.len()),
                format!("write one quantity, or up to {MAX_CONTAINERS} as CONTAINER=QUANTITY"),
            ));
        }
        Ok(bound)
    }

    /// The amounts of a container for which this floor is above that ceiling.
    pub fn crossing(&self, ceiling: &Self) -> Option<(u64, u64)> {
        let mut names = self.named.keys().chain(ceiling.named.keys()).map(String::as_str).chain([""]);
        names.find_map(|name| self.of(name).zip(ceiling.of(name)).filter(|(least, most)| least > most))
    }
}

/// Reads `cpu`, `memory`, both, or `off`.
pub fn parse_resize(text: &str) -> Result<PerResource<bool>, Fault> {
    let choices = [("cpu", Some(Resource::Cpu)), ("memory", Some(Resource::Memory)), ("off", None)];
    let words = items(text).flat_map(str::split_whitespace).map(|word| parse_choice(word, &choices));
    let chosen = words.collect::<Result<Vec<_>, _>>()?;
    if chosen.is_empty() || chosen.len() > 1 && chosen.contains(&None) {
        return Err(Fault::new(
            format!("{} does not say what to resize", quoted(text)),
            "write \"cpu\", \"memory\", \"cpu, memory\" or \"off\"",
        ));
    }
    let has = |resource| chosen.contains(&Some(resource));
    Ok(PerResource { cpu: has(Resource::Cpu), memory: has(Resource::Memory) })
}

/// Bytes in a Kubernetes quantity, such as `256Mi`, `1G` or `129e6`.
pub fn memory_quantity(text: &str) -> Option<u64> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = ["k", "M", "G", "T", "P", "E"].into_iter().zip(1..).map(|(unit, n)| (unit, 1e3f64.powi(n)));
    let mut units = binary.chain(decimal).chain([("m", 1e-3), ("", 1.0)]);
    let (number, scale) = units.find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
    let bytes = number.trim().parse::<f64>().ok()? * scale;
    (bytes.is_finite() && bytes >= 0.0).then_some(bytes.ceil() as u64)
}

fn parse_name(typed: &str) -> Result<String, Fault> {
    let name = typed.trim().to_ascii_lowercase();
    let is_label =
        (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_label.then_some(name).ok_or_else(|| {
        Fault::new(format!("{} is not a container's name", quoted(typed)), "write CONTAINER=QUANTITY")
    })
}

fn parse_amount(resource: Resource, typed: &str) -> Result<u64, Fault> {
    let text = typed.trim();
    let (amount, examples) = match resource {
        Resource::Cpu => {
            let cores = cpu_quantity(&text.to_lowercase());
            (cores.map(|cores| (cores * 1e3).round() as u64), "from 1m to 1000, such as 250m or 2")
        }
        // Case does not matter, save that `m` is a thousandth to Kubernetes and so is refused.
        Resource::Memory => {
            let text =
                if text.ends_with('m') { text.to_owned() } else { text.to_uppercase().replace('I', "i") };
            (memory_quantity(&text), "from 4Mi to 16Ti, such as 128Mi or 2Gi")
        }
    };
    amount.filter(|amount| AMOUNTS[resource].contains(amount)).ok_or_else(|| {
        Fault::new(
            format!("{} is not an amount of {resource}", quoted(text)),
            format!("write one {examples}"),
        )
    })
}
