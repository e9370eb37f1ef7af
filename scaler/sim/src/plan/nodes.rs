//! The nodes to buy for a plan's pods. It only advises: the scheduler places them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use super::{Shape, Sizing, pack};
use crate::scenario::parse_duration;
use crate::sheet::{Cell, Sheet};

const NAME: &[&str] = &["name", "type", "node", "instance"];
const PRICE: &[&str] = &["price", "cost"];
const MOST_TYPES: usize = 50;

#[derive(Clone, Debug)]
pub struct NodeType {
    pub name: String,
    pub shape: Shape,
    pub price: f64,
    pub startup: Duration,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    /// By type.
    pub counts: IndexMap<String, u32>,
    pub price: f64,
    /// At most this share of the price could be saved. 0 means that it is proven the cheapest.
    pub gap: f64,
    /// The slowest node's start-up, and then the slowest pod's.
    pub ready_seconds: f64,
}

pub fn read_node_types(path: &Path) -> Result<Vec<NodeType>, String> {
    let sheet = Sheet::read(path, &[NAME, Sheet::CORES, PRICE], MOST_TYPES)?;
    let (cores, memory) = (sheet.cores(None)?, sheet.memory()?);
    let prices = sheet.numbers(PRICE, 1e-6..=1e9, |_| None)?;
    let startup = |(line, text): Cell| match text.as_str() {
        "" => Ok(Duration::ZERO),
        text => parse_duration(text).map_err(|cause| format!("line {line}: {cause}")),
    };
    let startups =
        sheet.cells(&["startup", "start"]).into_iter().map(startup).collect::<Result<Vec<_>, _>>()?;
    let node_type = |(row, name): (usize, String)| NodeType {
        name,
        shape: Shape::new(cores[row], memory[row]),
        price: prices[row],
        startup: startups[row],
    };
    Ok(sheet.names(NAME)?.into_iter().enumerate().map(node_type).collect())
}

pub(super) fn plan(
    services: &[Sizing],
    replicas: &[u32],
    types: &[NodeType],
    time_limit: Duration,
) -> Result<NodePlan, String> {
    let mut pods = BTreeMap::<Shape, u32>::new();
    for (service, &count) in services.iter().zip(replicas) {
        let shape = Shape::new(service.cores, service.memory);
        if !types.iter().any(|node| node.shape.holds(shape) > 0) {
            let (name, cores, memory) = (&service.name, service.cores, bytesize::ByteSize(service.memory));
            return Err(format!("no node type can hold a pod of `{name}`, with {cores} cores and {memory}"));
        }
        let total = pods.entry(shape).or_default();
        *total = total.saturating_add(count);
    }
    let offers: Vec<_> = types.iter().map(|node| (node.shape, node.price)).collect();
    let packing = pack(&pods.into_iter().collect::<Vec<_>>(), &offers, time_limit);
    let used = || types.iter().zip(&packing.counts).filter(|(_, count)| **count > 0);
    let slowest_node = used().map(|(node, _)| node.startup).max().unwrap_or_default();
    let slowest_pod = services.iter().map(|service| service.startup).max().unwrap_or_default();
    Ok(NodePlan {
        counts: used().map(|(node, &count)| (node.name.clone(), count)).collect(),
        price: packing.price,
        gap: packing.gap,
        ready_seconds: slowest_node.saturating_add(slowest_pod).as_secs_f64(),
    })
}
