//! Runs work in fresh transactions from the user's pool until one commits.
//!
//! Up to its COMMIT an attempt has changed nothing, and may be made again. From then on it is
//! repeated only after an error that proves a rollback. Any other answer, or none, is settled by
//! asking the server, or is `Unknown`.

use std::time::Duration;

use sqlx::Pool;
use tokio::time::Instant;

use super::Database;
use super::deadline::Deadline;
use super::failure::within;
use super::galera::Start;
use super::loan::{Commit, Loan};
use super::receipt::{Receipt, in_doubt};
use crate::support::retry::{Limits, Retry, after};
use crate::{Error, ErrorKind, Result};

pub(super) const DEFAULT_LIMITS: Limits = Limits::new(Duration::from_secs(5));

/// What one transaction does.
pub(super) trait Work<DB: Database>: Send {
    type Answer: Send;

    /// `conflicts` counts the attempts that other writers have won.
    fn run(
        &mut self,
        connection: &mut DB::Connection,
        conflicts: u32,
        deadline: Deadline,
        is_galera: bool,
    ) -> impl Future<Output = Result<Done<Self::Answer>>> + Send;
}

/// Runs the work in a transaction that is open, and makes sure that it still is.
pub(super) async fn perform<DB: Database, W: Work<DB>>(
    work: &mut W,
    connection: &mut DB::Connection,
    conflicts: u32,
    deadline: Deadline,
    is_galera: bool,
) -> Result<Done<W::Answer>> {
    let start = Start::mark::<DB>(connection, is_galera).await?;
    let done = work.run(connection, conflicts, deadline, is_galera).await;
    start.confirm::<DB, _>(connection, done).await
}

pub(super) enum Done<T> {
    Wrote(T),
    Read(T),
}

pub(super) async fn repeat<DB: Database, W: Work<DB>>(
    pool: &Pool<DB>,
    limits: Limits,
    work: &mut W,
) -> Result<W::Answer> {
    let deadline = Deadline::after(limits.time()?);
    let (mut attempts, mut conflicts, mut retry) = (0, 0, Retry::ending_at(deadline.work));
    loop {
        attempts += 1;
        let error = match attempt(pool, work, conflicts, deadline).await {
            Ok(outcome) => return outcome,
            Err(error) => error.without_doubt(),
        };
        tracing::debug!(%error, attempts, "a transaction failed");
        match error.kind() {
            ErrorKind::Conflict => conflicts += 1,
            ErrorKind::Unavailable => {}
            _ => return Err(error),
        }
        if attempts >= limits.attempts || !retry.back_off().await {
            // The deadline may have cut the last attempt short.
            let contended = conflicts > 0 && conflicts + 1 >= attempts;
            let error = if contended || error.kind() == ErrorKind::Conflict {
                error
                    .with_kind(ErrorKind::Conflict)
                    .after_attempts(conflicts)
            } else {
                error
            };
            let plural = if attempts == 1 { "" } else { "s" };
            return Err(error.context(format_args!(
                "nothing was written in {attempts} attempt{plural}"
            )));
        }
    }
}

/// The outer error says that nothing was written, and the inner result ends the call.
async fn attempt<DB: Database, W: Work<DB>>(
    pool: &Pool<DB>,
    work: &mut W,
    conflicts: u32,
    deadline: Deadline,
) -> Result<Result<W::Answer>> {
    let mut loan = within(deadline.reply, Loan::from(pool, deadline)).await?;
    let (answer, commit, receipt) = match transact(&mut loan, work, conflicts).await {
        Ok(transacted) => transacted,
        Err(error) => {
            loan.end().await;
            return Err(error);
        }
    };
    let settled = match (commit, receipt) {
        (Some(Commit::Acknowledged), Some(receipt)) => receipt.confirm(pool, loan, deadline).await,
        (None | Some(Commit::Acknowledged), _) => Ok(()),
        (Some(Commit::RolledBack(error)), _) => {
            loan.end().await;
            return Err(error);
        }
        (Some(Commit::InDoubt(cause)), receipt) => {
            loan.end().await;
            match receipt {
                Some(receipt) => receipt.settle(pool, cause, deadline).await,
                None => Err(in_doubt(cause)),
            }
        }
    };
    Ok(settled.map(|()| answer))
}

/// Runs the work, and sends COMMIT if it wrote.
async fn transact<DB: Database, W: Work<DB>>(
    loan: &mut Loan<DB>,
    work: &mut W,
    conflicts: u32,
) -> Result<(W::Answer, Option<Commit>, Option<Receipt>)> {
    let deadline = loan.deadline();
    let mut open = within(deadline.reply, loan.begin()).await?;
    let is_galera = open.is_galera;
    let done = perform(work, open.connection(), conflicts, deadline, is_galera);
    let answer = match within(deadline.reply, done).await {
        Ok(Done::Wrote(answer)) => answer,
        Ok(Done::Read(answer)) => {
            open.rollback().await;
            return Ok((answer, None, None));
        }
        Err(error) => return Err(open.fail(error).await),
    };
    let receipt = match within(deadline.reply, Receipt::of::<DB>(open.connection())).await {
        Ok(receipt) => receipt,
        Err(error) => return Err(open.fail(error).await),
    };
    let left = deadline.reply.saturating_duration_since(Instant::now());
    if left.is_zero() {
        return Err(Error::unavailable("no time was left to commit"));
    }
    // Where the outcome can be asked for, half of the time is kept for that.
    let patience = if receipt.is_some() { left / 2 } else { left };
    let commit = open.commit(after(patience)).await;
    Ok((answer, Some(commit), receipt))
}
