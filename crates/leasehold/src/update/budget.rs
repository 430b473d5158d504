//! What one call may spend on conflicts and outages, and the error when that is gone.

use std::time::Duration;

use tokio::time::Instant;

use crate::tries::after;
use crate::{Client, Error, ErrorKind, Result};

const DEFAULT_ATTEMPTS: u32 = 100;

/// What the caller has asked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub attempts: u32,
    /// `None` leaves the call with no deadline.
    pub timeout: Option<Duration>,
}

impl Limits {
    pub fn of(client: &Client) -> Self {
        Self {
            attempts: DEFAULT_ATTEMPTS,
            timeout: Some(client.shared.timeout),
        }
    }

    pub fn start(self, client: &Client) -> Result<Budget> {
        if self.attempts == 0 {
            return Err(Error::invalid("the number of attempts is zero"));
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err(Error::invalid("the timeout is zero"));
        }
        Ok(Budget {
            deadline: after(self.timeout.unwrap_or(Duration::MAX)),
            longest_outage: self.timeout.unwrap_or(client.shared.timeout),
            max_attempts: self.attempts,
            conflicts: 0,
            outage: None,
        })
    }
}

pub(super) struct Budget {
    pub deadline: Instant,
    longest_outage: Duration,
    max_attempts: u32,
    conflicts: u32,
    /// The last error of the present outage, and when the call must give up on it.
    outage: Option<(Error, Instant)>,
}

impl Budget {
    /// When the call ends if the store does not answer from now on.
    pub fn horizon(&self) -> Instant {
        match &self.outage {
            Some((_, end)) => *end,
            None => self.fresh_horizon(),
        }
    }

    /// The same, for an outage that begins now.
    pub fn fresh_horizon(&self) -> Instant {
        after(self.longest_outage).min(self.deadline)
    }

    /// Fails if no time is left. `is_hot` says whether the key is being fought over.
    pub fn check(&self, is_hot: impl FnOnce() -> bool) -> Result<()> {
        if Instant::now() < self.horizon() {
            Ok(())
        } else {
            Err(self.spent(is_hot()))
        }
    }

    pub fn spent(&self, is_hot: bool) -> Error {
        match &self.outage {
            Some((error, _)) => error.clone(),
            None if is_hot || self.conflicts > 0 => self.contended("before the timeout"),
            None => Error::unavailable("the timeout passed before the store answered"),
        }
    }

    pub fn conflict(&mut self) -> Result<()> {
        self.conflicts += 1;
        self.outage = None;
        if self.conflicts < self.max_attempts {
            Ok(())
        } else {
            Err(self.contended("in all"))
        }
    }

    /// Notes a failure that wrote nothing. `horizon` is from before the request that failed.
    pub fn failed(&mut self, error: &Error, horizon: Instant) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error.clone());
        }
        self.outage = Some((error.clone(), horizon.min(self.horizon())));
        Ok(())
    }

    fn contended(&self, when: &str) -> Error {
        let (count, plural) = (self.conflicts, if self.conflicts == 1 { "" } else { "s" });
        let message = format!(
            "other writers kept changing it: {count} attempt{plural} {when}, and nothing was written"
        );
        Error::new(ErrorKind::Conflict, message).after_attempts(count)
    }
}
