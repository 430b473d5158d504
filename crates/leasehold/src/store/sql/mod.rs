//! SQLite, PostgreSQL and MySQL/MariaDB: one implementation over three small dialects.
//!
//! Statements go out as plain text with no preparation (see [`statement`]), and rely on no session
//! state. So several fit in one round trip, and a pooler in transaction mode changes nothing.

#[cfg(feature = "bench")]
mod bench;
mod connection;
mod counters;
mod dialect;
mod doctor;
mod failure;
mod locks;
mod overtime;
mod presence;
mod statement;
mod stock;
mod sweep;
mod target;
#[cfg(all(test, feature = "sqlite"))]
mod tests;
mod turn;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use self::connection::{Connection, Outcome};
use self::counters::SqlCounters;
pub(crate) use self::dialect::Dialect;
pub(crate) use self::failure::Failure;
use self::locks::SqlLocks;
use self::statement::Statement;
use self::stock::SqlStock;
use self::target::Target;
use super::pool::{Pool, Pooled, Reserved};
use super::{CounterStore, LockStore, StockStore, Store, StoreUrl};
use crate::id::random_bytes;
use crate::lock::Inbox;
use crate::tries::{PATIENCE, after};
use crate::{Error, ErrorKind, Result};

/// How long a connection gets to open, however little time its first caller has.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);

/// A row version that no other write has. `fastrand` will not do: a program may seed it, and
/// processes that were forked share its state.
fn new_version() -> Result<i64> {
    Ok(i64::from_ne_bytes(random_bytes()?) & i64::MAX)
}

pub(super) struct Sql {
    database: Arc<Database>,
    updates: Arc<updates::SqlUpdates>,
    locks: SqlLocks,
    counters: SqlCounters,
    stock: SqlStock,
}

impl Store for Sql {
    fn doctor(&self) -> &dyn super::Doctor {
        self
    }

    fn updates(self: Arc<Self>) -> Result<Arc<dyn super::UpdateStore>> {
        Ok(self.updates.clone())
    }

    fn locks(&self) -> &dyn LockStore {
        &self.locks
    }

    #[cfg(feature = "bench")]
    fn bench(self: Arc<Self>) -> Arc<dyn crate::bench::BenchStore> {
        self.stock.database.clone()
    }

    fn counters(&self) -> Result<&dyn CounterStore> {
        Ok(&self.counters)
    }

    fn stock(&self) -> Result<&dyn StockStore> {
        Ok(&self.stock)
    }
}

impl Sql {
    pub async fn open(url: StoreUrl, inbox: Arc<Inbox>, until: Instant) -> Result<Self> {
        let target = Target::new(url)?;
        let database = Arc::new(Database {
            pool: Pool::new(target.dialect().pool_size()),
            target,
        });
        database.session(until).await?.recycle();
        Ok(Self {
            database: database.clone(),
            updates: updates::SqlUpdates::new(database.clone()),
            counters: SqlCounters::new(database.clone()),
            stock: SqlStock {
                database: database.clone(),
            },
            locks: SqlLocks::new(database, inbox),
        })
    }
}

/// The connections to one database.
struct Database {
    target: Target,
    pool: Pool<Connection>,
}

/// A connection for one caller. Dropping it closes the connection, which rolls back.
struct Session<'a> {
    database: &'a Database,
    connection: Pooled<Connection>,
    began: Instant,
    until: Instant,
}

impl Database {
    fn dialect(&self) -> Dialect {
        self.target.dialect()
    }

    fn statement(&self) -> Statement {
        Statement::new(self.dialect())
    }

    /// A statement that is sent with no time left can only end as unknown, and cost connections.
    fn check_time(&self, until: Instant) -> Result<()> {
        if Instant::now() < until {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "{} does not answer in time",
            self.target
        )))
    }

    async fn connection(&self, until: Instant) -> Result<Pooled<Connection>> {
        self.check_time(until)?;
        let place = match self.pool.reserve(until).await? {
            Reserved::Open(connection) => return Ok(connection),
            Reserved::Vacant(place) => place,
        };
        let (target, ends) = (self.target.clone(), until.max(after(CONNECT_PATIENCE)));
        let opening = async move { Ok(place.fill(target.connect(ends).await?)) };
        let keep = |opened: Result<_>| drop(opened.map(Pooled::recycle));
        let opened = overtime::finish(Box::pin(opening), until, CONNECT_PATIENCE, keep).await;
        opened.unwrap_or_else(|| Err(self.target.slow_to_connect()))
    }

    async fn session(&self, until: Instant) -> Result<Session<'_>> {
        Ok(Session {
            database: self,
            began: Instant::now(),
            connection: self.connection(until).await?,
            until,
        })
    }

    /// Runs one statement that leaves no transaction open, or several, and gives the last outcome.
    async fn run(&self, statement: Statement, until: Instant) -> Result<Outcome> {
        let mut outcomes = self.run_all(statement, until).await?;
        Ok(outcomes.pop().unwrap_or_default())
    }

    /// Like [`run`](Self::run), with an outcome for each statement.
    async fn run_all(&self, statement: Statement, until: Instant) -> Result<Vec<Outcome>> {
        let began = Instant::now();
        let mut connection = self.connection(until).await?;
        // The connection comes back only with an error. Otherwise it is in the pool again.
        let running = async move {
            match connection.run(statement.into_text()).await {
                Ok(outcomes) => {
                    connection.recycle();
                    Ok(outcomes)
                }
                Err(error) => Err((error, connection)),
            }
        };
        match overtime::finish(Box::pin(running), until, PATIENCE, drop).await {
            Some(Ok(outcomes)) => Ok(outcomes),
            Some(Err((error, mut connection))) => {
                let error = self.refused(&error, &mut connection, until).await;
                self.salvage(connection, &error, until).await;
                Err(error)
            }
            None => Err(self.unanswered(began)),
        }
    }

    /// What silenced one connection may have silenced all that have not answered since the attempt
    /// began.
    fn unanswered(&self, began: Instant) -> Error {
        self.pool.clear_before(began);
        Error::new(
            ErrorKind::Unknown,
            format!("{} does not answer", self.target),
        )
    }

    /// Explains a statement's failure, and mends what would make the next attempt fail too.
    async fn refused(
        &self,
        error: &sqlx::Error,
        connection: &mut Connection,
        until: Instant,
    ) -> Error {
        let failure = Failure::of(error, &self.target);
        if failure.lacks_table {
            // A transaction that is still open could block the tables' creation.
            let _ = timeout_at(until, connection.run("ROLLBACK".to_owned())).await;
            if let Err(error) = Box::pin(self.create_tables(until)).await {
                return error;
            }
        } else if failure.error.kind() == ErrorKind::Unknown {
            self.pool.clear();
        }
        failure.error
    }

    /// Keeps a SQLite connection that only found the file busy. That is an everyday answer, and a
    /// new connection is a new thread.
    async fn salvage(&self, mut connection: Pooled<Connection>, error: &Error, until: Instant) {
        if self.dialect() == Dialect::Sqlite && error.kind() == ErrorKind::Unavailable {
            // This takes no lock, and fails if a transaction is open.
            let probe = connection.run("BEGIN; COMMIT".to_owned());
            if let Ok(Ok(_)) = timeout_at(until, probe).await {
                connection.recycle();
            }
        }
    }

    /// Tables are made when a statement misses one, so a database that has them pays nothing and
    /// its user needs no right to create them.
    async fn create_tables(&self, until: Instant) -> Result<()> {
        let mut connection = self.target.connect(until).await?;
        match timeout_at(until, connection.run(self.dialect().schema())).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(Failure::of(&error, &self.target).error.harmless().context(
                "leasehold's tables are missing and cannot be created; docs/formats.md has the statements",
            )),
            Err(_) => Err(Error::unavailable(format!("{} is slow to create leasehold's tables", self.target))),
        }
    }
}

impl Session<'_> {
    /// Runs statements in one round trip, and gives an outcome for each. After an error the
    /// session must be dropped.
    async fn run(&mut self, statement: Statement) -> Result<Vec<Outcome>> {
        let Self {
            database,
            connection,
            began,
            until,
        } = self;
        database.check_time(*until)?;
        match timeout_at(*until, connection.run(statement.into_text())).await {
            Ok(Ok(outcomes)) => Ok(outcomes),
            Ok(Err(error)) => Err(database.refused(&error, connection, *until).await),
            Err(_) => Err(database.unanswered(*began)),
        }
    }

    /// Gives the connection back. No transaction may be open.
    fn recycle(self) {
        self.connection.recycle();
    }
}
