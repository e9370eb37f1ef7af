//! Reads one object's annotations, and lays a workload's over its namespace's.

use std::fmt;

use serde::Serialize;

use super::values::{self, Fault, nearest, quoted};
use super::{Bound, Mode, Policy, Priority, Schedule, Slo, Strategy, parse_resize};
use crate::size::{PerResource, Resource};

const DOMAIN: &str = "meshscale.dev";
pub(super) const NAMES: [&str; 14] = [
    "slo",
    "mode",
    "min-replicas",
    "max-replicas",
    "max-cores",
    "priority",
    "strategy",
    "schedule",
    "ignore-paths",
    "resize",
    "min-cpu",
    "max-cpu",
    "min-memory",
    "max-memory",
];
const MAX_VALUE_BYTES: usize = 4096;
/// Kubernetes' own limit: a prefix of 253 bytes, a slash and a name of 63.
const MAX_KEY_BYTES: usize = 317;
/// No more than this are given for the keys in one place of an object.
pub const MAX_PROBLEMS: usize = 16;

/// Where keys were written. Only the first two places are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Workload,
    Namespace,
    PodTemplate,
    Labels,
    /// Beside `annotations` rather than under it, as a slip in indentation leaves it.
    Metadata,
    /// An object that cannot be scaled, such as a Service.
    OtherKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub key: String,
    pub cause: String,
    pub fix: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}; {}", self.key.escape_debug(), self.cause, self.fix)
    }
}

/// What one object says. A key with a problem is left unset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    pub slos: Option<Vec<Slo>>,
    pub mode: Option<Mode>,
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
    pub max_cores: Option<f64>,
    pub strategy: Option<Strategy>,
    pub priority: Option<Priority>,
    pub ignore_paths: Option<Vec<String>>,
    pub schedule: Option<Schedule>,
    pub resize: Option<PerResource<bool>>,
    pub min_size: PerResource<Option<Bound>>,
    pub max_size: PerResource<Option<Bound>>,
    pub problems: Vec<Problem>,
}

/// Whether a key was meant for meshscale, even with a slip in its prefix.
pub fn is_ours(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else {
        return key.get(..DOMAIN.len()).is_some_and(|start| start.eq_ignore_ascii_case(DOMAIN));
    };
    let domain = domain.to_ascii_lowercase();
    domain.split('.').next() == Some("meshscale")
        || (domain.len().abs_diff(DOMAIN.len()) <= 2 && strsim::osa_distance(&domain, DOMAIN) <= 2)
}

impl Annotations {
    /// Reads the keys found in one place, passing over those that are not meshscale's.
    pub fn read<'a>(&mut self, place: Place, entries: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (key, value) in entries.into_iter().filter(|(key, _)| is_ours(key)) {
            let key = &key[..key.floor_char_boundary(MAX_KEY_BYTES)];
            if let Err(fault) = self.read_one(place, key, value.trim()) {
                self.complain(key, fault);
            }
        }
        if let Some((min, max)) = self.min_replicas.zip(self.max_replicas).filter(|(min, max)| min > max) {
            (self.min_replicas, self.max_replicas) = (None, None);
            let fault =
                Fault::new(format!("{min} is above max-replicas, {max}"), "lower it, or raise max-replicas");
            self.complain("meshscale.dev/min-replicas", fault);
        }
        for resource in Resource::ALL {
            let bounds = self.min_size[resource].as_ref().zip(self.max_size[resource].as_ref());
            if let Some((min, max)) = bounds.and_then(|(min, max)| min.crossing(max)) {
                (self.min_size[resource], self.max_size[resource]) = (None, None);
                let fault = Fault::new(
                    format!("{} is above max-{resource}, {}", resource.quantity(min), resource.quantity(max)),
                    format!("lower it, or raise max-{resource}"),
                );
                self.complain(&format!("{DOMAIN}/min-{resource}"), fault);
            }
        }
    }

    /// Finds bounds for containers that its pods lack. With `may_have_more`, only those that look like slips.
    pub fn check_containers(&mut self, containers: &[&str], may_have_more: bool) {
        for (end, bounds) in [("min", self.min_size.clone()), ("max", self.max_size.clone())] {
            for resource in Resource::ALL {
                for name in
                    bounds[resource].iter().flat_map(Bound::names).filter(|it| !containers.contains(it))
                {
                    let fix = match nearest(name, containers.iter().copied()) {
                        Some(meant) => format!("write {meant}"),
                        None if may_have_more => continue,
                        None => format!(
                            "write one of {:.300}; for a container that is injected, set the bound on the Namespace",
                            containers.join(", ").escape_debug().to_string()
                        ),
                    };
                    let fault = Fault::new(format!("its pods have no container {}", quoted(name)), fix);
                    self.complain(&format!("{DOMAIN}/{end}-{resource}"), fault);
                }
            }
        }
    }

    fn complain(&mut self, key: &str, Fault { cause, fix }: Fault) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { key: key.to_owned(), cause, fix });
        }
    }

    fn read_one(&mut self, place: Place, key: &str, value: &str) -> Result<(), Fault> {
        check_place(place)?;
        if value.len() > MAX_VALUE_BYTES {
            return Err(Fault::new(
                format!("the value has {} bytes", value.len()),
                format!("shorten it to {MAX_VALUE_BYTES}"),
            ));
        }
        match key.strip_prefix("meshscale.dev/").unwrap_or_default() {
            "slo" => self.slos = Some(values::parse_slos(value)?),
            "mode" => {
                let modes = [("auto", Mode::Auto), ("recommend", Mode::Recommend), ("off", Mode::Off)];
                self.mode = Some(values::parse_choice(value, &modes)?);
            }
            "min-replicas" => self.min_replicas = Some(values::parse_replicas(value)?),
            "max-replicas" => self.max_replicas = Some(values::parse_replicas(value)?),
            "max-cores" if place == Place::Namespace => self.max_cores = Some(values::parse_cores(value)?),
            "max-cores" => {
                return Err(Fault::new(
                    "this is a budget for a whole namespace",
                    "move it to the Namespace, or bound this workload with max-replicas",
                ));
            }
            "strategy" => {
                let strategies = [("auto", Strategy::Auto), ("microscaler", Strategy::Microscaler)];
                self.strategy = Some(values::parse_choice(value, &strategies)?);
            }
            "priority" => {
                let priorities = [
                    ("cost", Priority::Cost),
                    ("balanced", Priority::Balanced),
                    ("latency", Priority::Latency),
                ];
                self.priority = Some(values::parse_choice(value, &priorities)?);
            }
            "ignore-paths" => self.ignore_paths = Some(values::parse_paths(value)?),
            "resize" => self.resize = Some(parse_resize(value)?),
            "min-cpu" => self.min_size.cpu = Some(Bound::parse(Resource::Cpu, value)?),
            "max-cpu" => self.max_size.cpu = Some(Bound::parse(Resource::Cpu, value)?),
            "min-memory" => self.min_size.memory = Some(Bound::parse(Resource::Memory, value)?),
            "max-memory" => self.max_size.memory = Some(Bound::parse(Resource::Memory, value)?),
            "schedule" => self.schedule = Some(Schedule::parse(value)?),
            _ => return Err(unknown_key(key)),
        }
        Ok(())
    }
}

fn check_place(place: Place) -> Result<(), Fault> {
    let (cause, fix) = match place {
        Place::Workload | Place::Namespace => return Ok(()),
        Place::PodTemplate => {
            ("it has no effect on a pod template", "move it up to the workload's own metadata.annotations")
        }
        Place::Labels => ("it has no effect as a label", "move it to metadata.annotations"),
        Place::Metadata => ("it is not under metadata.annotations", "indent it below an annotations: line"),
        Place::OtherKind => (
            "it has no effect on this kind of object",
            "move it to a Deployment, a StatefulSet, another kind that can be scaled, or a Namespace",
        ),
    };
    Err(Fault::new(cause, fix))
}

fn unknown_key(key: &str) -> Fault {
    let name = key.rsplit(['/', '.']).next().unwrap_or(key);
    let fix = match nearest(name, NAMES.into_iter()) {
        Some(name) => format!("rename it to {DOMAIN}/{name}"),
        None => format!("remove it, or write {DOMAIN}/ and one of {}", NAMES.join(", ")),
    };
    Fault::new(format!("{} is not a key that meshscale knows", quoted(key)), fix)
}

impl Policy {
    /// Lays a workload's annotations over its namespace's.
    ///
    /// While either has a problem, the last valid policy stays in force. With none, the workload is only
    /// advised: the unreadable value may have been its `mode` or its ceiling. A readable `off` or
    /// `recommend` always takes effect, so that a typo elsewhere cannot keep meshscale acting.
    pub fn resolve(namespace: &Annotations, own: &Annotations, last_valid: Option<&Self>) -> Self {
        let written = Self::overlay(namespace, own);
        if namespace.problems.is_empty() && own.problems.is_empty() {
            return written;
        }
        let mut policy = last_valid.cloned().unwrap_or(Self { mode: Mode::Recommend, ..written });
        match own.mode.or(namespace.mode) {
            Some(Mode::Off) => policy.mode = Mode::Off,
            Some(Mode::Recommend) => policy.mode = Mode::Recommend,
            Some(Mode::Auto) | None => {}
        }
        policy
    }

    fn overlay(namespace: &Annotations, own: &Annotations) -> Self {
        let implied_mode = if own.slos.is_some() { Mode::Auto } else { Mode::Recommend };
        // Where a namespace's bound crosses the workload's other bound, the workload's wins.
        let inherited_min = namespace.min_replicas.map(|min| min.min(own.max_replicas.unwrap_or(min)));
        let inherited_max = namespace.max_replicas.map(|max| max.max(own.min_replicas.unwrap_or(max)));
        let sizes = |own: &PerResource<Option<Bound>>, outer: &PerResource<Option<Bound>>| {
            let pick =
                |resource| own[resource].as_ref().or(outer[resource].as_ref()).cloned().unwrap_or_default();
            PerResource { cpu: pick(Resource::Cpu), memory: pick(Resource::Memory) }
        };
        Self {
            resize: own.resize.or(namespace.resize).unwrap_or_default(),
            min_size: sizes(&own.min_size, &namespace.min_size),
            max_size: sizes(&own.max_size, &namespace.max_size),
            slos: own.slos.as_ref().or(namespace.slos.as_ref()).cloned().unwrap_or_default(),
            mode: own.mode.or(namespace.mode).unwrap_or(implied_mode),
            opted_in_itself: own.mode.is_some() || own.slos.is_some(),
            min_replicas: own.min_replicas.or(inherited_min),
            max_replicas: own.max_replicas.or(inherited_max),
            max_cores: namespace.max_cores,
            strategy: own.strategy.or(namespace.strategy).unwrap_or_default(),
            priority: own.priority.or(namespace.priority).unwrap_or_default(),
            schedule: own.schedule.as_ref().or(namespace.schedule.as_ref()).cloned(),
            ignore_paths: own
                .ignore_paths
                .as_ref()
                .or(namespace.ignore_paths.as_ref())
                .cloned()
                .unwrap_or_default(),
        }
    }
}
