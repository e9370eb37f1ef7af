//! Forecast: the load on each service by the time that a pod asked for now is of use, with a margin.

mod calendar;
pub(crate) mod demand;
mod forecaster;
mod horizon;
mod repeats;
pub(crate) mod ridge;
mod series;
mod trend;
