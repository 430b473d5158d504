//! The guard of a run that is under way.

use std::fmt;

use super::RunState;
use super::history::{History, StoreClock};
use crate::{Change, Client, Error, Lease, Result};

/// A run that holds its job's lock and is recorded as running. Dropping it releases the lock and
/// leaves the run abandoned.
///
/// # Example
///
/// ```
/// # async fn example(job: leasehold::OnceJob) -> leasehold::Result<()> {
/// if let leasehold::OnceOutcome::Here(run) = job.start().await? {
///     println!("running slot {} with token {}", run.slot(), run.lease().token());
///     match std::fs::copy("orders.db", "orders.backup") {
///         Ok(_) => run.succeed().await?,
///         Err(_) => run.fail().await?,
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "a run that is dropped counts as abandoned"]
pub struct Started {
    client: Client,
    lease: Lease,
    slot: String,
    clock: StoreClock,
}

impl Started {
    pub(super) fn new(client: Client, lease: Lease, slot: String, clock: StoreClock) -> Self {
        Self {
            client,
            lease,
            slot,
            clock,
        }
    }

    /// The name of the slot.
    ///
    /// See the [example](Self#example).
    pub fn slot(&self) -> &str {
        &self.slot
    }

    /// The lease on the job's lock.
    ///
    /// See the [example](Self#example).
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Records that the run succeeded, and then releases the lock as [`Lease::release`] does. It
    /// bears an outage for as long as the lease lasts. If it fails to record, or is cancelled before
    /// it has, the run is abandoned.
    ///
    /// See the [example](Self#example).
    pub async fn succeed(self) -> Result<()> {
        self.end(RunState::Succeeded).await
    }

    /// Records that the run failed. Errors and cancelling are as in [`succeed`](Self::succeed).
    ///
    /// See the [example](Self#example).
    pub async fn fail(self) -> Result<()> {
        self.end(RunState::Failed).await
    }

    pub(super) async fn end(self, state: RunState) -> Result<()> {
        let (token, now) = (self.lease.token(), self.clock.now());
        let job = self.lease.name().to_owned();
        let record = move |stored: Option<Vec<u8>>| {
            let mut history = History::decode(&job, stored.as_deref())?;
            // A run that was taken for abandoned knows better.
            let Some(run) = history.runs.iter_mut().rfind(|run| run.token == token) else {
                return Ok(Change::Keep);
            };
            (run.state, run.ended_at) = (state, Some(now));
            Ok::<_, Error>(Change::Set(history.encode()?))
        };
        let update = self.client.update(History::key(self.lease.name())?, record);
        let recorded = update
            .timeout(self.lease.remaining().max(self.client.shared.timeout))
            .await;
        let context = |error: Error| {
            error.context(format_args!("recording that slot {:?} {state}", self.slot))
        };
        recorded.flatten().map_err(context)?;
        self.lease.release().await
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Started")
            .field("slot", &self.slot)
            .field("lease", &self.lease)
            .finish()
    }
}
