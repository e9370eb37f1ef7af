//! One workload's numbers, in words.

use meshscale_core::Pause;

use super::{Detail, State, bounds, latency, pauses, rate, shown};

const MAX_LISTED: usize = 8;

impl Detail {
    /// The numbers behind the decision, in words.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (evidence, policy) = (&self.decision.evidence, &self.policy);
        let slos = evidence
            .slos
            .iter()
            .map(|it| ("SLO", format!("{}, now {}", it.slo, shown(it.observed, latency))));
        let served = self
            .serves
            .iter()
            .take(MAX_LISTED)
            .map(|(caller, slo)| ("Sized for", format!("{slo} on {caller}")));
        let bound = if evidence.capacity_is_lower_bound { "at least " } else { "" };
        let total = evidence.capacity_per_pod.map(|capacity| capacity * f64::from(evidence.ready));
        let headroom = total.zip(self.row.rate).filter(|(total, _)| *total > 0.0).map(|(total, rate)| {
            format!(
                "{bound}{:.0}% of the {total:.0}/s that its Ready pods can serve",
                100.0 * (1.0 - rate / total)
            )
        });
        let power = evidence.service_power.map(|power| {
            format!(
                "{power:.2}, against {} unloaded",
                shown(evidence.unloaded_service_power, |it| format!("{it:.2}"))
            )
        });
        let calls =
            evidence.callees.iter().take(MAX_LISTED).map(|it| format!("{} {}", it.name, rate(it.rate)));
        let calls: Vec<_> = calls.collect();
        let ((min, max), cores) = (self.bounds(), (evidence.cores_per_pod * 1e3).round() / 1e3);
        let known = [
            (
                "Pods",
                Some(format!(
                    "{} Ready of {}, each with {cores} {}",
                    evidence.ready,
                    self.row.replicas,
                    if cores == 1.0 { "core" } else { "cores" }
                )),
            ),
            (
                "Latency",
                evidence.p50.zip(evidence.p90).map(|(p50, p90)| {
                    format!("P50 {}, P90 {}, over the last ten seconds", latency(p50), latency(p90))
                }),
            ),
            ("Service power", power),
            (
                "Load",
                self.row.rate.map(|load| {
                    let now = evidence.rate.map(|now| format!(", and {} this second", rate(now)));
                    format!("{} over the last ten seconds{}", rate(load), now.unwrap_or_default())
                }),
            ),
            (
                "Forecast",
                evidence.planned_rate.map(|load| {
                    format!(
                        "{}, one start-up time ahead, with a margin for recent peaks and errors",
                        rate(load)
                    )
                }),
            ),
            (
                "Capacity",
                evidence.capacity_per_pod.map(|capacity| format!("{bound}{} a pod", rate(capacity))),
            ),
            ("Headroom", headroom),
            ("Calls", (!calls.is_empty()).then(|| calls.join(", "))),
            ("Start-up", evidence.startup.map(|seconds| format!("{seconds:.0}s"))),
            ("Warm-up", evidence.cold_start.map(|cold| cold.to_string())),
            (
                "Policy",
                Some(
                    format!(
                        "mode {:?}, strategy {:?}, {min} to {max} replicas",
                        policy.mode, self.decision.strategy
                    )
                    .to_lowercase(),
                ),
            ),
            (
                "Schedule",
                (self.scheduled_floor > 0).then(|| format!("a floor of {} now", self.scheduled_floor)),
            ),
        ];
        let known = known.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let containers = evidence.containers.iter().take(MAX_LISTED).map(|it| ("Container", it.to_string()));
        let resize = self.decision.resizes.iter().take(1).flat_map(|resize| &resize.changes);
        let verb = if self.decision.advice_only.is_some() { "Would resize" } else { "Resizing" };
        let paused = pauses([&self.row]).into_iter().map(|sentence| ("Paused", sentence));
        paused
            .chain(self.on_resume().map(|change| ("On resume", change)))
            .chain(slos)
            .chain(served)
            .chain(known)
            .chain(containers)
            .chain(resize.take(MAX_LISTED).map(|change| (verb, change.to_string())))
            .chain(self.problems.iter().map(|problem| ("Bad annotation", problem.clone())))
            .collect()
    }

    /// The floor or ceiling that a pause keeps from taking effect.
    fn on_resume(&self) -> Option<String> {
        let (replicas, max) = (self.row.replicas, self.bounds().1);
        if self.decision.advice_only.is_some() || replicas == 0 {
            return None;
        }
        let floors =
            [(self.scheduled_floor, "its schedule"), (self.policy.min_replicas.unwrap_or(0), "min-replicas")];
        let (floor, source) = floors.into_iter().max()?;
        match self.row.pauses.iter().map(|pause| pause.scope).max()? {
            Pause::AllChanges if floor.min(max) > replicas => {
                Some(format!("{source} raises it to {}", floor.min(max)))
            }
            _ => self
                .policy
                .max_replicas
                .filter(|&max| max < replicas)
                .map(|max| format!("max-replicas lowers it to {max}")),
        }
    }

    /// What is wrong, where neither the decision nor the facts say so.
    pub fn further_trouble(&self) -> Option<&str> {
        let own_part = self.row.trouble.as_deref()?.split("; ").next();
        own_part.filter(|_| matches!(self.row.state, State::Failing | State::OverSlo | State::NoData))
    }

    pub fn bounds(&self) -> (u32, u32) {
        bounds(&self.policy, &self.decision)
    }
}
