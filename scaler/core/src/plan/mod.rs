//! Plan: the cheapest counts for a whole application at once, so that no tier waits for the one before it.

mod budget;
mod counts;
mod floors;
mod objective;
mod overload;
mod search;
mod service;
mod slos;
mod tracking;

pub(crate) use self::counts::{Need, Request, needs};
pub(crate) use self::floors::pods_for;
pub(crate) use self::slos::{Goals, Slos};
