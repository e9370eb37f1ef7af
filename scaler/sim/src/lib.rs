//! A request-level simulator of a service mesh, in virtual time, with meshscale and its rivals as strategies.
//!
//! meshscale's core runs unchanged. It is fed by the filter's own recorder, and its crate does not
//! depend on this one, so it cannot read a scenario.
//!
//! ```
//! use meshscale_sim::{generate, run};
//!
//! let outcome = run(&generate::scenario(7), &"hpa:target=0.6".parse()?);
//! assert!(outcome.score.bill > 1.0);
//! # Ok::<(), meshscale_sim::InvalidStrategy>(())
//! ```

pub mod bench;
mod clock;
pub mod explain;
pub mod generate;
pub mod learned;
mod least;
pub mod plan;
pub mod report;
mod scenario;
mod score;
mod scoreboard;
mod sheet;
mod simulation;
mod strategy;
mod tuning;
mod world;

use rand::SeedableRng;

pub use scenario::{
    Balancing, Call, Clients, Distribution, Entry, InvalidScenario, Reading, ReportFaults, Runtime, Scenario,
    Service, Sizes, Step, WriteFaults, limits, read_trace,
};
pub use score::{EntryScore, Point, Score, ServiceScore, Totals};
pub use simulation::{Outcome, Simulation};
pub use strategy::{Family, InvalidStrategy, KpaMetric, Setup, Strategy, Vertical, papers};
pub use tuning::{Progress, Promise, run};

/// The scenario that `meshscale simulate` runs when it is given none.
pub const EXAMPLE: &str = include_str!("../../../scenarios/shop-day.yaml");

type Random = rand_pcg::Pcg64Mcg;

/// Each use of randomness has a stream of its own, so that one cannot disturb another.
#[derive(Clone, Copy)]
enum Stream {
    Arrivals,
    Requests,
    Proxies,
    Generator,
    Exploration,
    Writes,
    Pods,
    ProductionGenerator,
    Noise(usize),
}

fn random(seed: u64, stream: Stream) -> Random {
    let number = match stream {
        Stream::Arrivals => 0,
        Stream::Requests => 1,
        Stream::Proxies => 2,
        Stream::Generator => 3,
        Stream::ProductionGenerator => 252,
        Stream::Pods => 253,
        Stream::Writes => 254,
        Stream::Exploration => 255,
        Stream::Noise(entry) => 4 + entry as u64,
    };
    Random::seed_from_u64(seed ^ number << 56)
}
