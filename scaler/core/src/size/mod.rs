//! Size: the CPU and memory of each container, changed in place.
//!
//! It wraps the planning of replicas. [`sizing::Sizing::observe`] and [`axes::widen`] come before a strategy,
//! [`axes::order`] after it, and [`resize`] after the safety rules have settled the counts.

mod action;
pub(crate) mod axes;
mod bounds;
mod captain;
mod correction;
mod cpu_round;
mod facts;
mod pods;
mod records;
pub(crate) mod sizing;
pub(crate) mod targets;
mod throttling;
mod tower;
mod turn;
mod watermarks;
mod wishes;

pub use self::action::{Change, ContainerEvidence, PodResize, SizeFinding, SizeReason};
pub use self::facts::{
    Allotment, Container, LimitRange, PerResource, PodSize, Qos, Range, ResizeState, Resource, Resources,
    Usage,
};
pub(crate) use self::pods::resize;
