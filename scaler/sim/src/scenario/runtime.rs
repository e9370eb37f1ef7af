//! How a service differs from an ideal pool of workers: uneven and cold pods, routes, shedding and balancing.

use std::time::Duration;

use serde::Deserialize;

use super::check::{Checked, limits, positive_wait, refuse, too_many, wait_or, within, within_or};
use super::file::{ColdFile, ConnectionsFile, RouteFile, ServiceFile};

pub(super) const MOST_CORES: f64 = 1_000.0;

/// What a caller compares two pods by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Balancing {
    /// All their open requests.
    #[default]
    Global,
    /// Its own open requests to each, as Envoy does.
    Local,
}

#[derive(Clone, Debug)]
pub struct Runtime {
    pub startup_cv: f64,
    pub speed_cv: f64,
    pub cold: Cold,
    pub balancing: Balancing,
    /// A new pod's weight in the balancer rises over this time.
    pub slow_start: Duration,
    /// The most requests that may wait for a worker.
    pub queue_limit: usize,
    /// It does no work for a request whose entry has timed out.
    pub abandons: bool,
    pub idle_cores: f64,
    pub routes: Vec<Route>,
    /// The most pods of its callers that it has connections for.
    pub most_callers: Option<usize>,
}

/// How slow a pod is just after it turns Ready.
#[derive(Clone, Copy, Debug)]
pub struct Cold {
    pub lasting: Duration,
    pub work_factor: f64,
    /// The factor falls to 1 over that time, by the same ratio in each second.
    pub fades: bool,
    /// The work of a JIT compiler, which shares the pod's quota with its workers. With one, `lasting` is a
    /// part of that work, since a pod whose workers crowd out its compiler stays cold.
    pub compiling: Option<Duration>,
}

/// Requests whose work differs from the service's other requests.
#[derive(Clone, Debug)]
pub struct Route {
    pub name: Option<String>,
    pub share: f64,
    pub work_factor: f64,
}

impl Cold {
    const NEVER: Self = Self { lasting: Duration::ZERO, work_factor: 1.0, fades: false, compiling: None };

    fn of(file: &ColdFile) -> Checked<Self> {
        let lasting = positive_wait("for", &file.lasting)?;
        let compiling = file.compiling.as_ref().map(|it| positive_wait("compiling", it)).transpose()?;
        if compiling.is_some_and(|compiling| compiling < lasting) {
            return Err(refuse(
                &file.lasting,
                "with `compiling`, `for` counts the compiler's work, and cannot be longer",
            ));
        }
        let work_factor = within("workFactor", &file.work_factor, 1.0..=1_000.0)?;
        Ok(Self { lasting, work_factor, fades: file.fades, compiling })
    }

    /// The factor on the work of a pod that has this long left until it is warm.
    pub(crate) fn work_factor_with(&self, left: Duration) -> f64 {
        if self.fades { self.work_factor.powf(left.div_duration_f64(self.lasting)) } else { self.work_factor }
    }
}

impl Runtime {
    pub(super) fn of(file: &ServiceFile) -> Checked<Self> {
        Ok(Self {
            startup_cv: within_or("startupCv", &file.startup_cv, 0.0..=2.0, 0.0)?,
            speed_cv: within_or("speedCv", &file.speed_cv, 0.0..=2.0, 0.0)?,
            cold: file.cold.as_ref().map_or(Ok(Cold::NEVER), Cold::of)?,
            balancing: file.balancing,
            slow_start: wait_or("slowStart", &file.slow_start, Duration::ZERO)?,
            queue_limit: file.queue.as_ref().map_or(usize::MAX, |queue| queue.value as usize),
            abandons: file.abandons.unwrap_or(true),
            idle_cores: within_or("idleCpu", &file.idle_cpu, 0.0..=MOST_CORES, 0.0)?,
            routes: routes(&file.routes)?,
            most_callers: file.connections.as_ref().map(most_callers).transpose()?,
        })
    }

    /// The mean work of a request over `work`, where the routes have these shares.
    pub(crate) fn mean_work_factor(&self, shares: impl IntoIterator<Item = f64>) -> f64 {
        let extra = self.routes.iter().zip(shares).map(|(route, share)| share * (route.work_factor - 1.0));
        1.0 + extra.sum::<f64>()
    }
}

fn routes(files: &[RouteFile]) -> Checked<Vec<Route>> {
    if let Some(extra) = files.get(limits::ROUTES) {
        return Err(refuse(&extra.share, too_many(files.len(), "routes", limits::ROUTES)));
    }
    let mut routes: Vec<Route> = Vec::new();
    for file in files {
        let name = file.name.as_ref();
        if let Some(name) = name.filter(|name| routes.iter().any(|it| it.name.as_ref() == Some(&name.value)))
        {
            return Err(refuse(name, format!("there are two routes named `{}`", name.value)));
        }
        routes.push(Route {
            name: name.map(|name| name.value.clone()),
            share: within("share", &file.share, 0.0..=1.0)?,
            work_factor: within("workFactor", &file.work_factor, 0.001..=100_000.0)?,
        });
        check_shares(routes.iter().map(|route| route.share)).map_err(|cause| refuse(&file.share, cause))?;
    }
    Ok(routes)
}

pub(super) fn check_shares(shares: impl Iterator<Item = f64>) -> Result<(), String> {
    match shares.sum::<f64>() {
        total if total > 1.0 + 1e-9 => {
            Err(format!("the routes' shares add up to {total:.3}, which is over 1"))
        }
        _ => Ok(()),
    }
}

fn most_callers(file: &ConnectionsFile) -> Checked<usize> {
    let limit = within("limit", &file.limit, 1..=1_000_000)?;
    Ok((limit / within("perPod", &file.per_pod, 1..=limit)?) as usize)
}
