//! Turns what the controllers want into writes to pods. Every rule for a resize is enforced here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::axes::{cpu_bounds, limit_range};
use super::bounds::{Bounds, keep_qos};
use super::captain::Orders;
use super::records::{BARRED_FOR, PodRecord};
use super::sizing::{FULL_WINDOW_ROUNDS, sized_pods};
use super::turn::Turn;
use super::wishes::{Wish, wish};
use super::{
    Allotment, Change, LimitRange, PodResize, Qos, ResizeState, Resource, Resources, SizeFinding, SizeReason,
    targets,
};
use crate::graph::Node;
use crate::safety::Allowed;
use crate::{Cluster, Finding, Hold, Pause, PodState, Time};

/// How long a write may take to show in the cluster's view.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// A new pod keeps the size that it started with for this long after it is Ready.
const SETTLING: Duration = Duration::from_secs(15);
/// A change that had to be cut to less than this share of the size is not worth a write.
const LEAST_CUT_CHANGE: f64 = 0.02;

/// How long the kubelet gets to apply a resize.
fn patience(state: ResizeState) -> Duration {
    Duration::from_secs(match state {
        ResizeState::Infeasible => 2,
        ResizeState::Deferred => 5,
        ResizeState::Settled | ResizeState::InProgress => 15,
    })
}

/// Sets each node's resizes, given the counts that the safety rules allow.
pub(crate) fn resize(now: Time, nodes: &mut [Node], allowed: &[Allowed], cluster: &Cluster) {
    for (node, allowed) in nodes.iter_mut().zip(allowed) {
        // Pods that stay are grown for the load of those that leave.
        let staying = if node.advice_only().is_none() { allowed.target } else { node.replicas };
        let pods = f64::from(node.round.ready.min(staying).max(1));
        let rate = node.proposal.rate.unwrap_or(node.state.observer.arrivals.rate());
        let rate = if node.round.has_data() { node.state.size.rate_ahead(rate) } else { 0.0 };
        node.state.size.containers.values_mut().for_each(|sizer| sizer.cpu.expect(rate / pods));
    }
    targets::set(nodes);

    let mut spare = spare_cores(nodes, allowed, cluster);
    for (node, allowed) in nodes.iter_mut().zip(allowed) {
        report(now, node);
        if !node.state.size.is_active() || node.workload.pause == Some(Pause::AllChanges) {
            continue;
        }
        let range = limit_range(cluster, node);
        let is_shedding = node.advice_only().is_none()
            && (allowed.target < node.round.ready || allowed.hold == Some(Hold::ShrinkingInSteps));
        let may_shrink =
            allowed.may_shrink_pods && !is_shedding && node.state.size.complete_rounds >= FULL_WINDOW_ROUNDS;
        steer(node, &range, may_shrink);
        let mut unlimited = f64::INFINITY;
        let spare = spare.get_mut(&*node.id.namespace).filter(|_| node.advice_only().is_none());
        let spare = spare.unwrap_or(&mut unlimited);
        let mut pods_left = sized_pods(node.workload).count() as f64;
        for (pod, size) in sized_pods(node.workload) {
            let is_settled = pod.state == PodState::Ready
                && pod.ready_since.is_none_or(|since| now.since(since) >= SETTLING);
            let turn = Turn {
                now,
                pod,
                size,
                range,
                is_calm: allowed.may_shrink_pods,
                may_shrink: may_shrink && is_settled,
                spare: *spare / pods_left,
            };
            let changes = turn.changes(node);
            pods_left -= 1.0;
            let cpu = changes.iter().filter(|change| change.resource == Resource::Cpu);
            *spare -= cpu.map(|change| growth(change.from, change.to)).sum::<f64>();
            if !changes.is_empty() {
                node.resizes.push(PodResize { pod: pod.name.clone(), changes });
            }
        }
        forget_restored(node);
    }
}

/// Cores of request that a change adds.
fn growth(from: Allotment, to: Allotment) -> f64 {
    to.request.unwrap_or(0).saturating_sub(from.request.unwrap_or(0)) as f64 / 1e3
}

/// What each namespace's `max-cores` leaves once the replicas have theirs.
fn spare_cores<'a>(nodes: &[Node], allowed: &[Allowed], cluster: &'a Cluster) -> BTreeMap<&'a str, f64> {
    let mut spare: BTreeMap<_, _> =
        cluster.core_budgets.iter().map(|(name, &cores)| (&**name, cores)).collect();
    for (node, allowed) in nodes.iter().zip(allowed).filter(|(node, _)| node.advice_only().is_none()) {
        if let Some(spare) = spare.get_mut(&*node.id.namespace) {
            let added = f64::from(allowed.target.saturating_sub(node.replicas));
            let kept = f64::from(allowed.target.min(node.replicas));
            *spare -= kept * node.cores_per_pod() + added * node.cores_per_new_pod();
        }
    }
    spare
}

fn steer(node: &mut Node, range: &LimitRange, may_shrink: bool) {
    let containers = node.state.size.containers.iter();
    let bounds: Vec<Bounds> = containers.map(|(name, sizer)| cpu_bounds(node, range, name, sizer)).collect();
    for (sizer, bounds) in node.state.size.containers.values_mut().zip(bounds) {
        sizer.cpu.steer(Orders {
            least: bounds.least as f64 / 1e3,
            most: bounds.most as f64 / 1e3,
            may_shrink,
        });
    }
}

/// Once pods are back at their size, a resource that is no longer annotated is not ours to touch.
fn forget_restored(node: &mut Node) {
    for resource in Resource::ALL.into_iter().filter(|&resource| !node.workload.policy.resize[resource]) {
        let mut containers = sized_pods(node.workload).flat_map(|(_, size)| &size.containers);
        node.state.size.has_resized[resource] &=
            containers.any(|it| it.wanted[resource] != it.original[resource]);
    }
}

fn report(now: Time, node: &mut Node) {
    let (workload, sizing) = (node.workload, &node.state.size);
    if !Resource::ALL.into_iter().any(|resource| workload.policy.resize[resource]) || node.round.ready == 0 {
        return;
    }
    let count = |when: fn(&PodRecord) -> Option<Time>| {
        sizing.pods.values().filter_map(when).filter(|&at| now.is_within(BARRED_FOR, at)).count() as u32
    };
    let some = |pods: u32| (pods > 0).then_some(pods);
    let findings = [
        sized_pods(workload)
            .all(|(_, size)| size.qos == Qos::BestEffort)
            .then_some(SizeFinding::NotResizable),
        sizing
            .is_active()
            .then(|| some(sizing.silent_pods(now, workload)))
            .flatten()
            .map(|pods| SizeFinding::NoUsage { pods }),
        some(count(|record| record.withdrawn)).map(|pods| SizeFinding::NotApplied { pods }),
        some(count(|record| record.refused)).map(|pods| SizeFinding::Refused { pods }),
    ];
    node.findings.extend(findings.into_iter().flatten().map(|finding| Finding::Size { finding }));
}

impl Turn<'_> {
    fn changes(self, node: &mut Node) -> Vec<Change> {
        let Some(record) = node.state.size.pods.get_mut(&self.pod.name) else { return Vec::new() };
        let shows = |change: &Change| {
            let mut containers = self.size.containers.iter();
            containers.any(|it| it.name == change.container && it.wanted[change.resource] == change.to)
        };
        record
            .sent
            .take_if(|(at, sent)| !self.now.is_within(WATCH_LAG, *at) || sent.changes.iter().all(shows));
        if record.sent.is_some() || self.size.qos == Qos::BestEffort {
            return Vec::new();
        }
        // A container that is not running takes its size when it next starts.
        let can_apply = self.lacks_room() || matches!(self.pod.state, PodState::Ready | PodState::Unready);
        match record.waiting_since {
            Some(since) if can_apply && self.now.since(since) >= patience(self.size.resize) => {
                self.withdraw(node)
            }
            Some(_) if self.lacks_room() => Vec::new(),
            Some(_) => Self { may_shrink: false, ..self }.fulfil(node),
            None => self.fulfil(node),
        }
    }

    fn lacks_room(self) -> bool {
        matches!(self.size.resize, ResizeState::Deferred | ResizeState::Infeasible)
    }

    fn list(self, to: &[Resources], reason: impl Fn(usize, Resource) -> SizeReason) -> Vec<Change> {
        let places = (0..to.len()).flat_map(|index| Resource::ALL.map(|resource| (index, resource)));
        let changes = places.map(|(index, resource)| Change {
            container: self.size.containers[index].name.clone(),
            resource,
            from: self.size.containers[index].wanted[resource],
            to: to[index][resource],
            reason: reason(index, resource),
        });
        changes.filter(|change| change.from != change.to).collect()
    }

    /// Takes back a resize that the kubelet has not applied, since it blocks every later one.
    fn withdraw(self, node: &mut Node) -> Vec<Change> {
        let applied: Vec<Resources> =
            self.size.containers.iter().map(|container| container.applied).collect();
        let mut changes = self.list(&applied, |_, _| SizeReason::Withdrawn);
        changes.retain(|change| {
            let is_ours =
                node.workload.policy.resize[change.resource] || node.state.size.has_resized[change.resource];
            is_ours && change.from.map(|_| 0) == change.to.map(|_| 0)
        });
        let Some(record) = node.state.size.pods.get_mut(&self.pod.name) else { return changes };
        let asked =
            changes.iter().map(|undone| Change { from: undone.to, to: undone.from, ..undone.clone() });
        // A node with a static CPU policy finds even a shrink infeasible.
        let lacks_room = self.lacks_room() && asked.clone().any(|change| change.grows());
        for asked in asked {
            if lacks_room && asked.grows() {
                // Half as much may fit.
                let is_wide =
                    asked.to.request > asked.from.request.map(|amount| amount.saturating_add(amount / 2));
                record.bar(self.now, &asked, asked.from.towards(asked.to, if is_wide { 0.5 } else { 0.0 }));
            } else if !lacks_room {
                record.bar(self.now, &asked, asked.from);
            }
            record.withdrawn = Some(self.now);
            let sizer = node.state.size.containers.get_mut(&asked.container);
            let limit = asked.from.limit.filter(|_| asked.resource == Resource::Cpu && asked.grows());
            sizer.zip(limit).into_iter().for_each(|(sizer, limit)| sizer.cpu.cramp(self.now, limit));
        }
        changes
    }

    fn fulfil(self, node: &mut Node) -> Vec<Change> {
        let containers = &self.size.containers;
        let from: Vec<Resources> = containers.iter().map(|container| container.wanted).collect();
        let (mut to, mut reasons) = (from.clone(), BTreeMap::new());
        for resource in Resource::ALL {
            let wishes: Vec<Option<Wish>> =
                containers.iter().map(|it| wish(node, self, it, resource)).collect();
            let at = |share: f64| {
                let pairs = from.iter().zip(&wishes);
                pairs.map(move |(from, wish)| {
                    wish.map_or(from[resource], |it| from[resource].towards(it.to, share))
                })
            };
            let fits = |share: f64| {
                let added: f64 =
                    from.iter().zip(at(share)).map(|(from, to)| growth(from[resource], to)).sum();
                self.range.pod[resource].admits(at(share))
                    && (resource != Resource::Cpu || added <= self.spare.max(0.0))
            };
            let share = if fits(1.0) { 1.0 } else { largest_share(fits) };
            for (index, (granted, wish)) in at(share).zip(&wishes).enumerate() {
                let Some(wish) = wish else { continue };
                let before = from[index][resource];
                let is_slight = share < 1.0 && before.is_within(LEAST_CUT_CHANGE, granted);
                to[index][resource] = if is_slight { before } else { granted };
                reasons.insert((index, resource), wish.reason);
                if resource == Resource::Cpu && to[index].cpu.limit < wish.needed_limit {
                    let sizer = node.state.size.containers.get_mut(&containers[index].name);
                    let limit = containers[index].applied.cpu.limit;
                    sizer.zip(limit).into_iter().for_each(|(sizer, limit)| sizer.cpu.cramp(self.now, limit));
                }
            }
            if !self.range.pod[resource].admits(to.iter().map(|to| to[resource])) {
                to.iter_mut().zip(&from).for_each(|(to, from)| to[resource] = from[resource]);
            }
        }
        keep_qos(self.size.qos, &from, &mut to);
        self.list(&to, |index, resource| {
            reasons.get(&(index, resource)).copied().unwrap_or(SizeReason::Bounds)
        })
    }
}

/// The largest share of a change that fits, by bisection.
fn largest_share(fits: impl Fn(f64) -> bool) -> f64 {
    let halve = |(low, high): (f64, f64), _| {
        let middle = low.midpoint(high);
        if fits(middle) { (middle, high) } else { (low, middle) }
    };
    (0..12).fold((0.0, 1.0), halve).0
}
