//! Turns the counters of the containers that the scaler asks for into their use since the last sample.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use meshscale_core::size::Usage;

use super::cgroups::{Counters, Hierarchy};

/// A container that has ended stays in its pod's status for a moment.
const GRACE: Duration = Duration::from_secs(10);
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Sampler {
    hierarchy: Hierarchy,
    containers: BTreeMap<Arc<str>, Container>,
    searched_at: Option<Instant>,
}

struct Container {
    group: Option<PathBuf>,
    last: Option<Counters>,
    /// When `last` was read, or else when the scaler first asked for it.
    since: Instant,
    /// A lost second of CPU matters little, but a kill must not be lost.
    undelivered_oom_kills: u32,
}

impl Sampler {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self { hierarchy, containers: BTreeMap::new(), searched_at: None }
    }

    /// Also gives why some container has not been readable for a while.
    pub fn sample(&mut self, now: Instant) -> (Vec<Usage>, Option<anyhow::Error>) {
        let (mut usage, mut unreadable) = (Vec::new(), None);
        for (id, container) in &mut self.containers {
            let group = container.group.as_ref().with_context(|| format!("found no cgroup for {id}"));
            match group.and_then(|group| self.hierarchy.read(group)) {
                Ok(counters) => usage.extend(container.advance(id, now, counters)),
                Err(error) if now - container.since > GRACE => unreadable = Some(error),
                Err(_) => {}
            }
        }
        (usage, unreadable)
    }

    /// The scaler has taken the last sample, and wants these containers next.
    pub fn delivered(&mut self, now: Instant, wanted: Vec<Arc<str>>) {
        let mut before = std::mem::take(&mut self.containers);
        for id in wanted {
            let container = before.remove(&id).unwrap_or_else(|| {
                self.searched_at = None;
                Container { group: None, last: None, since: now, undelivered_oom_kills: 0 }
            });
            self.containers.insert(id, Container { undelivered_oom_kills: 0, ..container });
        }
        let mut unlocated = self.containers.iter_mut().filter(|(_, it)| it.group.is_none()).peekable();
        if unlocated.peek().is_some() && self.searched_at.is_none_or(|at| now - at >= SEARCH_INTERVAL) {
            self.searched_at = Some(now);
            let mut groups = self.hierarchy.containers();
            for (id, container) in unlocated {
                container.group = groups.remove(&**id);
                container.last = container.group.as_ref().and_then(|group| self.hierarchy.read(group).ok());
                container.since = if container.last.is_some() { now } else { container.since };
            }
        }
    }
}

impl Container {
    /// `None` for the first reading, and after a counter went back.
    fn advance(&mut self, id: &Arc<str>, now: Instant, counters: Counters) -> Option<Usage> {
        let interval = now - std::mem::replace(&mut self.since, now);
        let last = self.last.replace(counters)?;
        let rise = |now: u64, last: u64| u32::try_from(now.checked_sub(last)?).ok();
        let periods = rise(counters.periods, last.periods)?;
        self.undelivered_oom_kills += rise(counters.oom_kills, last.oom_kills)?;
        Some(Usage {
            container: id.clone(),
            interval,
            cpu_time: counters.cpu_time.checked_sub(last.cpu_time)?,
            periods,
            // The kernel does not update the two at once.
            throttled_periods: rise(counters.throttled_periods, last.throttled_periods)?.min(periods),
            working_set: counters.working_set,
            peak_memory: counters.peak_memory,
            oom_kills: self.undelivered_oom_kills,
        })
    }
}
