//! A connection of the user's pool, and one transaction at a time on it.
//!
//! The connection goes back only if no transaction can be open on it: `sqlx` would take back a
//! MySQL connection whose BEGIN was cancelled. Any other is closed, once the server is done with it.

use std::time::Duration;

use futures_util::TryFutureExt;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection, Pool, Transaction};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::Database;
use super::abandoned::{Abandoned, Session};
use super::deadline::Deadline;
use super::failure::{explain, no_answer, proves_rollback, within};
use crate::store::Dialect;
use crate::support::retry::after;
use crate::{Error, ErrorKind, Result};

/// How long a COMMIT may go on after its call was cancelled.
const COMMIT_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    Working,
    Committing,
}

pub(super) struct Loan<DB: Database> {
    /// Missing only once the loan has ended.
    connection: Option<PoolConnection<DB>>,
    pool: Pool<DB>,
    deadline: Deadline,
    stage: Stage,
    session: Option<Session>,
}

impl<DB: Database> Loan<DB> {
    pub async fn from(pool: &Pool<DB>, deadline: Deadline) -> Result<Self> {
        Ok(Self {
            connection: Some(pool.acquire().await.map_err(explain::<DB>)?),
            pool: pool.clone(),
            deadline,
            stage: Stage::Idle,
            session: None,
        })
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// Runs a query that waits for no lock, outside any transaction.
    pub async fn ask(&mut self, question: String) -> Result<DB::Row> {
        let connection = self.connection.as_mut().ok_or_else(ended)?;
        (self.stage, self.session) = (Stage::Working, None);
        let reply = DB::run(connection, question, None).await;
        let row = reply.map_err(explain::<DB>)?.rows.pop();
        self.stage = Stage::Idle;
        row.ok_or_else(|| Error::unsupported("the database gave no row where one was due"))
    }

    pub async fn begin(&mut self) -> Result<Open<'_, DB>> {
        let connection = self.connection.as_mut().ok_or_else(ended)?;
        (self.stage, self.session) = (Stage::Working, None);
        let text = match DB::DIALECT {
            Dialect::Postgres => {
                let (session, mark) = Session::postgres();
                self.session = Some(session);
                format!("BEGIN; SELECT {}, {mark}", self.deadline.postgres_limit())
            }
            // With MariaDB's sql_mode = ORACLE, BEGIN starts a block.
            Dialect::Mysql => "START TRANSACTION".to_owned(),
            Dialect::Sqlite => "BEGIN".to_owned(),
        };
        let begun = connection.begin_with(AssertSqlSafe(text));
        let mut transaction = begun.await.map_err(explain::<DB>)?;
        let mut is_galera = false;
        if DB::DIALECT == Dialect::Mysql {
            let session;
            (session, is_galera) = Session::mysql::<DB>(&mut transaction).await?;
            self.session = Some(session);
        }
        Ok(Open {
            is_galera,
            transaction,
            stage: &mut self.stage,
            deadline: self.deadline,
        })
    }

    /// Ends the loan, and waits for the server to be done with it as long as the deadline allows.
    /// So a program that exits after a failed call leaves nothing running.
    pub async fn end(mut self) {
        if let Some(ending) = self.abandon(self.deadline.reply) {
            // If the time runs out, the task goes on by itself.
            let _ = timeout_at(self.deadline.call, ending).await;
        }
    }

    fn abandon(&mut self, commit_ends: Instant) -> Option<JoinHandle<()>> {
        let mut connection = self.connection.take()?;
        // SQLite's driver rolls back reliably, and closing would end a database in memory.
        if self.stage == Stage::Idle || DB::DIALECT == Dialect::Sqlite {
            return None;
        }
        connection.close_on_drop();
        let abandoned = Abandoned {
            session: self.session.take()?,
            connection,
            pool: self.pool.clone(),
            commit_ends: (self.stage == Stage::Committing).then_some(commit_ends),
        };
        Some(Handle::try_current().ok()?.spawn(abandoned.close()))
    }
}

impl<DB: Database> Drop for Loan<DB> {
    fn drop(&mut self) {
        self.abandon(after(COMMIT_GRACE).min(self.deadline.reply));
    }
}

fn ended() -> Error {
    Error::unavailable("the connection has gone back to its pool")
}

/// An open transaction on a loan.
pub(super) struct Open<'l, DB: Database> {
    pub is_galera: bool,
    transaction: Transaction<'l, DB>,
    stage: &'l mut Stage,
    deadline: Deadline,
}

/// What is known of a COMMIT from its reply.
pub(super) enum Commit {
    Acknowledged,
    RolledBack(Error),
    InDoubt(Error),
}

impl<DB: Database> Open<'_, DB> {
    pub fn connection(&mut self) -> &mut DB::Connection {
        &mut self.transaction
    }

    pub async fn rollback(self) {
        let rollback = self.transaction.rollback().map_err(explain::<DB>);
        if within(self.deadline.reply, rollback).await.is_ok() {
            *self.stage = Stage::Idle;
        }
    }

    /// Rolls back and passes the error on. A connection that gave no answer is asked nothing more.
    pub async fn fail(self, error: Error) -> Error {
        if error.kind() != ErrorKind::Unknown {
            self.rollback().await;
        }
        error
    }

    pub async fn commit(self, until: Instant) -> Commit {
        *self.stage = Stage::Committing;
        match timeout_at(until, self.transaction.commit()).await {
            Ok(Ok(())) => {
                *self.stage = Stage::Idle;
                Commit::Acknowledged
            }
            Ok(Err(error)) if proves_rollback::<DB>(&error) => {
                Commit::RolledBack(explain::<DB>(error))
            }
            Ok(Err(error)) => Commit::InDoubt(explain::<DB>(error)),
            Err(_) => Commit::InDoubt(no_answer()),
        }
    }
}
