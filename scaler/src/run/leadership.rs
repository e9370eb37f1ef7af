//! Whether this replica may write, and which one does.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

pub const LEASE_DURATION: Duration = Duration::from_secs(10);

/// The Lease, as this replica last saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Leadership {
    pub role: Role,
    pub seen_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    NoLeader,
    Following {
        leader: Option<SocketAddr>,
    },
    /// `term` changes whenever another replica may have led in between.
    Leading {
        term: u64,
        writes_until: Instant,
    },
}

impl Leadership {
    pub fn term(self) -> Option<u64> {
        if let Role::Leading { term, .. } = self.role { Some(term) } else { None }
    }

    /// For how much longer this replica is sure to be the only writer.
    pub fn time_to_write(self) -> Option<Duration> {
        let Role::Leading { writes_until, .. } = self.role else { return None };
        writes_until.checked_duration_since(Instant::now())
    }

    pub fn is_in_touch(self) -> bool {
        self.seen_at.is_some_and(|seen_at| seen_at.elapsed() < LEASE_DURATION)
    }
}
