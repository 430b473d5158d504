//! A short transaction in which a client has one row to itself.
//!
//! On a hot row, compare-and-swap wastes most of its writes and starves the clients that are
//! furthest away, while the database's own queue for a row lock serves them in turn. The price is
//! a lock that is held between two round trips. So the server is told to end the connection of a
//! client that goes quiet in between, and a frozen client blocks the others for 2 s at most.

use tokio::time::Instant;

use super::{Database, Dialect, Outcome, Session, Statement};
use crate::{Error, Result};

/// An open transaction. Dropping it rolls back.
pub(super) struct Turn<'a>(Session<'a>);

impl Database {
    /// Opens a transaction with `N` statements, of which the first locks the row.
    pub(super) async fn begin<const N: usize>(
        &self,
        statements: impl FnOnce(Statement) -> Statement,
        until: Instant,
    ) -> Result<(Turn<'_>, [Outcome; N])> {
        let begin = match self.dialect() {
            Dialect::Sqlite => "BEGIN IMMEDIATE;",
            // The second setting covers a client that freezes while a long reply is sent to it.
            Dialect::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED;\
                 SET LOCAL idle_in_transaction_session_timeout = 2000;\
                 SET LOCAL tcp_user_timeout = 2000;"
            }
            Dialect::Mysql => {
                "SET SESSION wait_timeout = 2, net_read_timeout = 2, net_write_timeout = 2; BEGIN;"
            }
        };
        let mut turn = Turn(self.session(until).await?);
        let outcomes = turn.run(statements(self.statement().push(begin, &[])));
        match outcomes.await {
            Ok(outcomes) => Ok((turn, outcomes)),
            Err(error) => {
                self.salvage(turn.0.connection, &error, until).await;
                Err(error)
            }
        }
    }

    /// Runs `N` statements that write nothing, in one round trip.
    pub(super) async fn query<const N: usize>(
        &self,
        statements: Statement,
        until: Instant,
    ) -> Result<[Outcome; N]> {
        last(self.run_all(statements, until).await?)
    }
}

impl Turn<'_> {
    /// Runs `N` more statements. Nothing is committed yet, so no outcome is in doubt.
    pub async fn run<const N: usize>(&mut self, statements: Statement) -> Result<[Outcome; N]> {
        last(self.0.run(statements).await.map_err(Error::harmless)?)
    }

    /// Runs `writes`, which each end in a semicolon, and commits, in one round trip.
    pub async fn commit(mut self, writes: Statement) -> Result<()> {
        let commit = match self.0.database.dialect() {
            Dialect::Sqlite | Dialect::Postgres => "COMMIT",
            Dialect::Mysql => {
                "COMMIT; SET SESSION \
                 wait_timeout = DEFAULT, net_read_timeout = DEFAULT, net_write_timeout = DEFAULT"
            }
        };
        self.0.run(writes.push(commit, &[])).await?;
        self.0.recycle();
        Ok(())
    }

    /// Ends a transaction that has written nothing. If that fails, the connection is closed.
    pub async fn end(self) {
        let nothing = self.0.database.statement();
        let _ = self.commit(nothing).await;
    }
}

fn last<const N: usize>(mut outcomes: Vec<Outcome>) -> Result<[Outcome; N]> {
    let last = outcomes.split_off(outcomes.len().saturating_sub(N));
    last.try_into()
        .map_err(|_| Error::unsupported("the database answered too few statements"))
}
