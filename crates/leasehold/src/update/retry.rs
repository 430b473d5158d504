//! From one attempt to the next, and from a lost reply to its answer.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::budget::Budget;
use super::protocol::{Commit, Fate, Times};
use super::turns::Turns;
use crate::tries::{SHORTEST_REQUEST, Tries, after};
use crate::{Client, Error, ErrorKind, Result};

/// How an attempt that reached its commit has ended.
pub(super) enum Ending<T> {
    Committed(T),
    /// A token was stored, and the attempt proper is still to come.
    FenceRaised,
    Conflict,
}

impl<T> Ending<T> {
    pub fn or_conflict(self, committed: bool) -> Self {
        if committed { self } else { Self::Conflict }
    }
}

/// The pace of one writer's attempts on one key.
pub(super) struct Pace {
    pub turns: Turns,
    tries: Tries,
}

impl Pace {
    pub fn new(client: &Client, key: &str) -> Self {
        Self {
            turns: Turns::new(client, key),
            tries: Tries::within(Duration::MAX),
        }
    }

    /// When a request that starts now must end.
    pub fn until(&mut self, horizon: Instant) -> Instant {
        self.tries.until().min(horizon.max(after(SHORTEST_REQUEST)))
    }

    /// Commits, and settles a lost reply until `horizon`. Only `Unknown` leaves the outcome open.
    pub async fn commit(&mut self, attempt: &mut dyn Commit, horizon: Instant) -> Result<bool> {
        let deadline = horizon.max(after(SHORTEST_REQUEST));
        let until = self.until(deadline);
        match attempt.commit(Times { until, deadline }).await {
            Err(cause) if cause.kind() == ErrorKind::Unknown => {
                Box::pin(settle(attempt, cause, deadline)).await
            }
            outcome => outcome,
        }
    }

    /// Notes how an attempt ended, and pauses after a failure that may pass.
    pub async fn note<T>(&mut self, ending: Result<Ending<T>>) -> Result<Ending<T>> {
        let mut failure = None;
        match &ending {
            Ok(Ending::Committed(_)) => {
                self.turns.won();
                self.tries = Tries::within(Duration::MAX);
            }
            Ok(Ending::FenceRaised) => {}
            Ok(Ending::Conflict) => self.turns.lost(),
            Err(error) => failure = Some(error.clone()),
        }
        if let Some(error) = failure.filter(|error| error.kind() == ErrorKind::Unavailable) {
            // Whether to go on is for each caller's budget to say.
            let _ = self.tries.failed(error).await;
        }
        ending
    }
}

async fn settle(attempt: &mut dyn Commit, cause: Error, deadline: Instant) -> Result<bool> {
    tracing::debug!(%cause, "settling a commit");
    let unknown = |error: Error| {
        error
            .with_kind(ErrorKind::Unknown)
            .context("it may or may not have been written")
    };
    let mut tries = Tries::ending_at(deadline);
    tries.failed(cause.clone()).await.map_err(unknown)?;
    loop {
        match attempt.settle(tries.until()).await {
            Ok(Fate::Ran) => return Ok(true),
            Ok(Fate::Void) => return Err(cause.harmless()),
            Ok(Fate::Forgotten) => {
                return Err(unknown(cause.context("the store has lost the receipt")));
            }
            Err(error) => tries.failed(error).await.map_err(unknown)?,
        }
    }
}

/// The attempts of a call that is combined with no other.
pub(super) struct Retry {
    pub pace: Pace,
    budget: Budget,
    /// The horizon when the last request began.
    horizon: Instant,
}

impl Retry {
    pub fn new(client: &Client, key: &str, budget: Budget) -> Self {
        Self {
            pace: Pace::new(client, key),
            horizon: budget.horizon(),
            budget,
        }
    }

    /// Waits for the next attempt, and gives the times of its first request.
    pub async fn begin(&mut self) -> Result<Times> {
        self.pace.turns.wait(self.budget.deadline).await;
        self.check()?;
        Ok(Times {
            until: self.until(),
            deadline: self.budget.deadline,
        })
    }

    pub fn until(&mut self) -> Instant {
        self.horizon = self.budget.horizon();
        self.pace.until(self.horizon)
    }

    pub fn deadline(&self) -> Instant {
        self.budget.deadline
    }

    /// The error for a closure that is still running at the deadline.
    pub fn overdue(&self) -> Error {
        match self.budget.spent(false) {
            error if error.kind() == ErrorKind::Conflict => error,
            _ => Error::unavailable("the timeout passed before the closure had finished"),
        }
    }

    /// Runs the caller's closure until the deadline.
    pub async fn run<T>(&mut self, closure: impl Future<Output = T>) -> Result<T> {
        let finished = timeout_at(self.budget.deadline, closure).await;
        finished.map_err(|_| self.overdue())
    }

    pub async fn commit(&mut self, attempt: &mut dyn Commit) -> Result<bool> {
        self.horizon = self.budget.fresh_horizon();
        self.pace.commit(attempt, self.horizon).await
    }

    /// Gives the call's result, or `None` if another attempt is due.
    pub async fn end<T>(&mut self, ending: Result<Ending<T>>) -> Result<Option<T>> {
        match self.pace.note(ending).await {
            Ok(Ending::Committed(result)) => return Ok(Some(result)),
            Ok(Ending::FenceRaised) => {}
            Ok(Ending::Conflict) => self.budget.conflict()?,
            Err(error) => self.budget.failed(&error, self.horizon)?,
        }
        self.check().map(|()| None)
    }

    fn check(&self) -> Result<()> {
        self.budget.check(|| self.pace.turns.is_hot())
    }
}
