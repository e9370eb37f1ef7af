//! A plan in words.

use std::time::Duration;

use super::{Plan, Rung};
use crate::report::Table;

impl Plan {
    /// Replicas and cores by service. Past the first rate, a column is what to add to the one before it.
    pub fn table(&self) -> Table {
        let row =
            |label: &str, today: Option<String>, cell: &dyn Fn(usize, &Rung) -> String| -> Vec<String> {
                let today = self.today.as_ref().map(|_| today.unwrap_or_default());
                [label.to_owned()]
                    .into_iter()
                    .chain(today)
                    .chain(self.rungs.iter().enumerate().map(|(at, rung)| cell(at, rung)))
                    .collect()
            };
        let mut rows = Vec::new();
        for (index, service) in self.rungs[0].services.iter().enumerate() {
            let today = self.today.as_ref().map(|today| {
                format!("{} ({})", today.replicas[index], rounded(today.cores_by_service[index]))
            });
            rows.push(row(&service.name, today, &|at, rung| {
                let planned = &rung.services[index];
                let cores = rounded(planned.cores / f64::from(planned.replicas) * f64::from(planned.added));
                format!("{}{} ({cores})", if at == 0 { "" } else { "+" }, planned.added)
            }));
        }
        rows.push(row("Cores in all", self.today.as_ref().map(|today| rounded(today.cores)), &|_, rung| {
            rounded(rung.cores)
        }));
        for (index, entry) in self.rungs[0].latencies.iter().enumerate() {
            let label =
                format!("p{} of {}, target {} ms", entry.percentile, entry.service, rounded(entry.target_ms));
            rows.push(row(&label, None, &|_, rung| format!("{:.0} ms", rung.latencies[index].predicted_ms)));
        }
        let header =
            row("Replicas (cores)", Some("Today".into()), &|_, rung| format!("{} rps", rounded(rung.rate)));
        Table { header, rows }
    }

    pub fn remarks(&self) -> Vec<String> {
        let unattainable = self.rungs[0].latencies.iter().filter(|entry| !entry.is_attainable).map(|entry| {
            format!("No size meets the target of {}, which is only kept clear of long queues.", entry.service)
        });
        let is_attainable = self.rungs[0].latencies.iter().all(|entry| entry.is_attainable);
        let today = self.today.iter().filter(|_| is_attainable).map(|today| {
            format!(
                "Today's size carries up to {:.0} rps. The first bottleneck is {}.",
                today.highest_rate.floor(),
                today.bottleneck
            )
        });
        let nodes = self.rungs.iter().filter_map(|rung| {
            let nodes = rung.nodes.as_ref()?;
            let counts: Vec<_> =
                nodes.counts.iter().map(|(name, count)| format!("{count} × {name}")).collect();
            let quality = match nodes.gap {
                0.0 => "the cheapest".into(),
                gap => format!("within {}% of the cheapest", (gap * 1e3).ceil() / 10.0),
            };
            let ready = humantime::format_duration(Duration::from_secs(nodes.ready_seconds.ceil() as u64));
            let (rate, price) = (rounded(rung.rate), rounded(nodes.price));
            Some(format!(
                "Nodes for {rate} rps: {}. Price {price}, {quality}; all ready in {ready}.",
                counts.join(", ")
            ))
        });
        let legend = self.rungs.get(1).map(|second| {
            format!(
                "The {} rps column is a whole size. From {} rps on, + is what to add to the column before; cores in all are totals.",
                rounded(self.rungs[0].rate),
                rounded(second.rate)
            )
        });
        legend.into_iter().chain(unattainable).chain(today).chain(nodes).collect()
    }
}

fn rounded(number: f64) -> String {
    ((number * 1e3).round() / 1e3).to_string()
}
