//! How the clients of an entry behave when it is slow or fails.

use std::time::Duration;

use super::check::{Checked, positive_wait, within, within_or};
use super::file::ClientsFile;

#[derive(Clone, Copy, Debug, Default)]
pub struct Clients {
    /// Further tries after a failure, and how long each try is waited for.
    pub retries: u8,
    pub timeout: Option<Duration>,
    /// The size of a fixed crowd, in which a user who waits for an answer sends nothing.
    pub users: Option<u32>,
}

impl Clients {
    pub(super) fn of(file: &ClientsFile) -> Checked<Self> {
        Ok(Self {
            retries: within_or("retries", &file.retries, 0..=5, 0)? as u8,
            timeout: file.timeout.as_ref().map(|timeout| positive_wait("timeout", timeout)).transpose()?,
            users: file.users.as_ref().map(|users| within("users", users, 1..=100_000_000)).transpose()?,
        })
    }
}
