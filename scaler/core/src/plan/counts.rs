//! The pods that each service needs: at the forecast load, with a node lost, and while new pods are cold.

use std::ops::RangeInclusive;

use super::floors::{self, MOST_REPLICAS, pods_for};
use super::overload;
use super::search::cheapest;
use super::service::{ColdPods, Service};
use super::slos::Goals;
use crate::application::Application;
use crate::forecast::demand::Demand;
use crate::graph::Node;
use crate::{PodState, Reason, Time};

/// A count is given up only if fewer pods would carry this multiple of the planned load.
const HYSTERESIS: f64 = 1.04;
/// Pods are cold for so short a time that this share of the forecast's margin will do.
const MARGIN_WHILE_COLD: f64 = 0.3;
/// A new revision may cost this multiple of the last, and being cold hides that until it is too late.
const DEARER_REVISION: f64 = 1.3;
/// A count grows by at least this factor, so that a large one does not creep.
const LEAST_STEP: f64 = 1.06;
/// While pods are cold, a service has at most this multiple of the pods that it would otherwise need.
const MOST_FOR_COLD: f64 = 2.5;
/// Past a target, 1% less latency is worth this many percent of the cores that the load keeps busy, or the second
/// number against cold pods, which pass. So where more pods hardly help, they are not bought.
const PRICE: f64 = 12.0;
const PRICE_WHILE_COLD: f64 = 8.0;
/// Workers that wait for cold callees are planned at most this busy.
const HELD_WORKERS_BUSY: f64 = 0.8;
/// A rollout that has made no new pod in this many start-up and warm-up times is stuck.
const STUCK_ROLLOUT: f64 = 2.0;

/// What is already decided of one member.
pub(crate) struct Request {
    /// Its count, or the last advice where it is only advised.
    pub count: u32,
    pub min_replicas: u32,
    /// The last steady need, where the search starts.
    pub last_need: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    /// The pods that it needs now, and why.
    pub now: u32,
    pub reason: Reason,
    /// The pods that it would need with no backlog and no cold pods.
    pub steady: u32,
}

/// All the slices are by member.
pub(crate) fn needs(
    now: Time,
    application: &Application,
    nodes: &[&Node],
    goals: &Goals,
    demand: &Demand,
    requests: &[Request],
) -> Vec<Need> {
    let members = || 0..nodes.len();
    let is_free = |member: usize| {
        nodes[member].estimate.is_some() && nodes[member].state.diagnosis.futile_above().is_none()
    };
    let floors_at = |member: usize, margin: f64| {
        let (node, level, planned) =
            (nodes[member], margin * demand.level[member], margin * demand.planned[member]);
        let Some(estimate) = node.estimate.filter(|_| is_free(member)) else {
            return (requests[member].count, 0);
        };
        let for_load = floors::for_load(node, &estimate, level, planned, goals);
        (for_load, floors::for_cold_pods(node, planned, goals))
    };
    let least = |member: usize, margin: f64| {
        let (for_load, for_cold_pods) = floors_at(member, margin);
        for_load.max(for_cold_pods)
    };
    let rate = |member: usize, with_cold: bool| {
        let (level, planned) = (demand.level[member].min(demand.planned[member]), demand.planned[member]);
        if with_cold { level + MARGIN_WHILE_COLD * (planned - level) } else { planned }
    };
    let services = |margin: f64, with_cold: bool| -> Vec<Service> {
        let service = |member: usize| Service {
            estimate: nodes[member].estimate,
            rate: margin * if is_free(member) { rate(member, with_cold) } else { 0.0 },
            cores_per_pod: nodes[member].workload.cores_per_pod.max(0.01),
            min_replicas: requests[member].min_replicas,
            cold: cold_pods(now, application, nodes, member).filter(|_| with_cold),
        };
        members().map(service).collect()
    };
    let search =
        |services: &[Service], price: f64, range: &dyn Fn(usize) -> RangeInclusive<u32>, start: &[u32]| {
            let ranges: Vec<_> =
                members().map(|it| if is_free(it) { range(it) } else { start[it]..=start[it] }).collect();
            cheapest(services, &goals.objectives, price, &ranges, start)
        };

    // Pods that it has are free to keep, so growth is planned first and alone.
    let counts: Vec<u32> = requests.iter().map(|request| request.count).collect();
    let floor: Vec<u32> = members().map(|member| counts[member].max(least(member, 1.0))).collect();
    let warm = search(&services(1.0, false), PRICE, &|it| floor[it]..=MOST_REPLICAS.max(floor[it]), &counts);
    let in_one_step = |(pods, count): (u32, &u32)| {
        if pods > *count { pods.max((LEAST_STEP * f64::from(*count)).round() as u32) } else { pods }
    };
    let warm: Vec<u32> = warm.into_iter().zip(&counts).map(in_one_step).collect();
    let last: Vec<u32> =
        members().map(|it| requests[it].last_need.filter(|_| is_free(it)).unwrap_or(counts[it])).collect();
    let lowest =
        |it: usize| if warm[it] > counts[it] { warm[it] } else { least(it, HYSTERESIS).min(warm[it]) };
    let steady = search(&services(HYSTERESIS, false), PRICE, &|it| lowest(it)..=warm[it], &last);

    let with_cold = services(1.0, true);
    let mut needed = steady.clone();
    if members().any(|it| with_cold[it].cold.is_some_and(|cold| cold.warm < warm[it])) {
        // Outside a rollout, more cold pods would do more harm than they share.
        let may_grow = |it: usize| with_cold[it].cold.is_none() || is_replacing_pods(now, nodes[it]);
        let most =
            |it: usize| if may_grow(it) { pods_for(MOST_FOR_COLD * f64::from(steady[it]), 1.0) } else { 0 };
        let grown = search(&with_cold, PRICE_WHILE_COLD, &|it| warm[it]..=most(it).max(warm[it]), &warm);
        let lowest = |it: usize| if grown[it] > counts[it] { grown[it] } else { steady[it].min(grown[it]) };
        needed = search(&services(HYSTERESIS, true), PRICE_WHILE_COLD, &|it| lowest(it)..=grown[it], &grown);
        for member in members().filter(|&it| is_free(it)) {
            let held = for_held_workers(application, &with_cold, &needed, member);
            needed[member] = needed[member].max(held.min(most(member)));
        }
    }

    let own_backlogs: Vec<f64> = members()
        .map(|it| overload::backlog_rate(now, nodes[it], demand.level[it], goals.spare_seconds))
        .collect();
    let room: Vec<f64> = members().map(|it| (demand.passes[it] - demand.level[it]).max(0.0)).collect();
    let backlogs = application.spread(&room, |member, passed| passed.max(own_backlogs[member]));
    let need = |member: usize| {
        let (for_load, for_cold_pods) = floors_at(member, HYSTERESIS);
        let reason = if needed[member] > steady[member] {
            Reason::ColdPods
        } else if for_cold_pods >= steady[member]
            && for_cold_pods > for_load.max(requests[member].min_replicas)
        {
            Reason::RoomForColdPods
        } else {
            Reason::Load
        };
        let lasting = if with_cold[member].cold.is_some() { steady[member] } else { needed[member] };
        let need = Need { now: needed[member], reason, steady: lasting.min(needed[member]) };
        overload::allow_for(
            nodes[member],
            need,
            demand.level[member].min(demand.planned[member]),
            backlogs[member],
        )
    };
    members().map(need).collect()
}

/// A pod that holds a worker while it waits for callees holds it for longer while their pods are cold.
fn for_held_workers(application: &Application, services: &[Service], counts: &[u32], member: usize) -> u32 {
    let Some(pod) = services[member].estimate.filter(|it| it.holds_workers).map(|it| it.pod) else {
        return 0;
    };
    let visits = application.visits_from(member, |link| link.awaited);
    let longer =
        (0..services.len()).filter(|&callee| callee != member && visits[callee] > 0.0).map(|callee| {
            let (service, pods) = (services[callee], counts[callee]);
            visits[callee]
                * (service.planned_delay(pods).mean
                    - Service { cold: None, ..service }.planned_delay(pods).mean)
        });
    let longer: f64 = longer.sum();
    let rate_per_pod = HELD_WORKERS_BUSY * f64::from(pod.workers) / (pod.hold_time + longer);
    if longer > 0.0 { pods_for(services[member].rate, rate_per_pod) } else { 0 }
}

fn cold_pods(now: Time, application: &Application, nodes: &[&Node], member: usize) -> Option<ColdPods> {
    let node = nodes[member];
    let cold = node.state.learned.warmup.cold_start().filter(|_| node.advice_only().is_none())?;
    let pods = &node.workload.pods;
    let coming = pods.iter().max_by_key(|pod| pod.created).filter(|_| is_replacing_pods(now, node));
    let warm = pods.iter().filter(|pod| {
        pod.state == PodState::Ready
            && pod.ready_since.is_none_or(|since| now.since(since).as_secs() >= cold.seconds)
            && coming.is_none_or(|newest| newest.revision == pod.revision)
    });
    let callers: u32 = application.callers[member].iter().map(|link| nodes[link.from].round.ready).sum();
    let cost = cold.cost * if coming.is_some() { DEARER_REVISION } else { 1.0 };
    Some(ColdPods { warm: warm.count() as u32, cost, balancers: f64::from(callers.max(1)) })
}

/// A rollout is under way, and is getting somewhere.
fn is_replacing_pods(now: Time, node: &Node) -> bool {
    let (workload, learned) = (node.workload, &node.state.learned);
    let patience = STUCK_ROLLOUT * (learned.startup.seconds() + learned.warmup_time().as_secs_f64());
    let newest = workload.pods.iter().max_by_key(|pod| pod.created);
    workload.is_rolling_out
        && newest.is_some_and(|pod| {
            pod.state != PodState::Crashing && now.since(pod.created).as_secs_f64() < patience
        })
}
