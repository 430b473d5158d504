//! Runs work in fresh transactions from the user's pool until one commits.
//!
//! Up to its COMMIT an attempt has changed nothing, and may be made again. From then on it is
//! never repeated: a lost reply is settled by asking the server, or is `Unknown`.

use std::time::Duration;

use futures_util::TryFutureExt;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, Pool};
use tokio::time::{Instant, sleep_until};

use super::Database;
use super::failure::{explain, only_row, run, within};
use crate::store::Dialect;
use crate::tries::{Tries, after};
use crate::{Error, ErrorKind, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(64);
/// Changes with every restart, crash and failover. After one of those PostgreSQL may give a
/// transaction's id to another.
const SERVER_LIFE: &str = "concat(extract(epoch FROM pg_postmaster_start_time()), ' ', \
                           extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))";

/// How long a call may go on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    pub timeout: Duration,
    pub attempts: u32,
}

impl Budget {
    pub const DEFAULT: Self = Self {
        timeout: Duration::from_secs(5),
        attempts: 100,
    };

    pub fn deadline(self) -> Result<Instant> {
        match self {
            Self { attempts: 0, .. } => Err(Error::invalid("the number of attempts is zero")),
            Self {
                timeout: Duration::ZERO,
                ..
            } => Err(Error::invalid("the timeout is zero")),
            _ => Ok(after(self.timeout)),
        }
    }
}

/// What one transaction does.
pub(super) trait Work<DB: Database>: Send {
    type Answer: Send;

    /// `conflicts` counts the attempts that other writers have won.
    fn run(
        &mut self,
        connection: &mut DB::Connection,
        conflicts: u32,
    ) -> impl Future<Output = Result<Done<Self::Answer>>> + Send;
}

pub(super) enum Done<T> {
    Wrote(T),
    Read(T),
}

pub(super) async fn repeat<DB: Database, W: Work<DB>>(
    pool: &Pool<DB>,
    budget: Budget,
    work: &mut W,
) -> Result<W::Answer> {
    let deadline = budget.deadline()?;
    let (mut attempts, mut conflicts, mut pause) = (0, 0, Duration::from_millis(1));
    loop {
        attempts += 1;
        let error = match attempt(pool, work, conflicts, deadline).await {
            Ok(Committed::Surely(answer)) => return Ok(answer),
            Ok(Committed::Perhaps {
                answer,
                receipt,
                cause,
            }) => {
                return settle(pool, receipt, cause, deadline)
                    .await
                    .map(|()| answer);
            }
            Err(error) => error.harmless(),
        };
        tracing::debug!(%error, attempts, "a transaction failed");
        match error.kind() {
            ErrorKind::Conflict => conflicts += 1,
            ErrorKind::Unavailable => {}
            _ => return Err(error),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
        let next = after(pause.mul_f32(fastrand::f32()));
        if attempts >= budget.attempts || next >= deadline {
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
        sleep_until(next).await;
    }
}

enum Committed<T> {
    Surely(T),
    Perhaps {
        answer: T,
        receipt: Option<Receipt>,
        cause: Error,
    },
}

async fn attempt<DB: Database, W: Work<DB>>(
    pool: &Pool<DB>,
    work: &mut W,
    conflicts: u32,
    deadline: Instant,
) -> Result<Committed<W::Answer>> {
    let mut loan = within(deadline, Loan::from(pool)).await?;
    let mut transaction = within(deadline, loan.connection.begin().map_err(explain::<DB>)).await?;
    let answer = match within(deadline, work.run(&mut transaction, conflicts)).await {
        Ok(Done::Wrote(answer)) => answer,
        Err(error) if error.kind() == ErrorKind::Unknown => return Err(error),
        Ok(Done::Read(answer)) => {
            loan.is_clean = within(deadline, transaction.rollback().map_err(explain::<DB>))
                .await
                .is_ok();
            return Ok(Committed::Surely(answer));
        }
        Err(error) => {
            loan.is_clean = within(deadline, transaction.rollback().map_err(explain::<DB>))
                .await
                .is_ok();
            return Err(error);
        }
    };
    let receipt = within(deadline, Receipt::of::<DB>(&mut transaction)).await?;
    // Where the outcome can be asked for, half of the time is kept for that.
    let left = deadline.saturating_duration_since(Instant::now());
    let patience = if receipt.is_some() { left / 2 } else { left };
    if patience.is_zero() {
        return Err(Error::unavailable("no time was left to commit"));
    }
    match within(after(patience), transaction.commit().map_err(explain::<DB>)).await {
        Ok(()) => {
            loan.is_clean = true;
            Ok(Committed::Surely(answer))
        }
        Err(cause) if cause.kind() == ErrorKind::Unknown => Ok(Committed::Perhaps {
            answer,
            receipt,
            cause,
        }),
        Err(refusal) => Err(refusal),
    }
}

/// Names a transaction in PostgreSQL, which remembers how each one ended. MySQL and SQLite do
/// not, and there the row cannot tell our write from an equal one by a rival.
struct Receipt {
    transaction: i64,
    server_life: String,
}

impl Receipt {
    async fn of<DB: Database>(connection: &mut DB::Connection) -> Result<Option<Self>> {
        if DB::DIALECT != Dialect::Postgres {
            return Ok(None);
        }
        let reply = run::<DB>(connection, format!("SELECT txid_current(), {SERVER_LIFE}")).await?;
        let row = only_row(&reply)?;
        Ok(Some(Self {
            transaction: DB::integer(row, 0).map_err(explain::<DB>)?,
            server_life: DB::text(row, 1).map_err(explain::<DB>)?,
        }))
    }

    async fn has_committed<DB: Database>(&self, pool: &Pool<DB>) -> Result<bool> {
        let mut loan = Loan::from(pool).await?;
        let question = format!("SELECT txid_status({}), {SERVER_LIFE}", self.transaction);
        let reply = run::<DB>(&mut loan.connection, question).await?;
        loan.is_clean = true;
        let row = only_row(&reply)?;
        let text = |column| DB::text(row, column).map_err(explain::<DB>);
        if text(1)? != self.server_life {
            return Err(Error::unsupported(
                "the server has restarted or failed over since",
            ));
        }
        match text(0)?.as_str() {
            "committed" => Ok(true),
            "aborted" => Ok(false),
            _ => Err(Error::unavailable(
                "the transaction is still open on the server",
            )),
        }
    }
}

async fn settle<DB: Database>(
    pool: &Pool<DB>,
    receipt: Option<Receipt>,
    cause: Error,
    deadline: Instant,
) -> Result<()> {
    let unknown = |why: Error| {
        why.with_kind(ErrorKind::Unknown)
            .context("COMMIT got no reply, so read the row to learn whether it was written")
    };
    let Some(receipt) = receipt else {
        return Err(unknown(cause));
    };
    let asked =
        Tries::ending_at(deadline).repeat(|until| within(until, receipt.has_committed(pool)));
    match asked.await {
        Ok(true) => Ok(()),
        Ok(false) => Err(cause.harmless().context("nothing was written")),
        Err(why) => Err(unknown(why)),
    }
}

/// A connection of the user's pool, which goes back only if no transaction can be open on it.
/// `sqlx` would take back a MySQL connection whose BEGIN was cancelled.
struct Loan<DB: Database> {
    connection: PoolConnection<DB>,
    is_clean: bool,
}

impl<DB: Database> Loan<DB> {
    async fn from(pool: &Pool<DB>) -> Result<Self> {
        Ok(Self {
            connection: pool.acquire().await.map_err(explain::<DB>)?,
            is_clean: false,
        })
    }
}

impl<DB: Database> Drop for Loan<DB> {
    fn drop(&mut self) {
        // SQLite's driver rolls back reliably, and closing would end a database in memory.
        if !self.is_clean && DB::DIALECT != Dialect::Sqlite {
            self.connection.close_on_drop();
        }
    }
}
