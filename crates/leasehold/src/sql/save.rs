//! Saving or deleting a row if it is still at the version that the caller saw.

use std::fmt;
use std::time::Duration;

use sqlx::{Connection, Encode, Type};

use super::attempts::{DEFAULT_LIMITS, Done, Work, perform, repeat};
use super::deadline::{CallersLimit, Deadline};
use super::driver::Place;
use super::failure::within;
use super::galera::is_galera;
use super::row::Address;
use super::undo::Owner;
use super::write::Write;
use super::{Changes, Database, Executor, Key, Table};
use crate::support::metrics::traced;
use crate::support::retry::Limits;
use crate::{Error, ErrorKind, Result};

/// How a [`Save`] ended.
///
/// See the [module's example](super).
#[must_use = "a conflict means that nothing was saved"]
#[non_exhaustive]
pub enum SaveOutcome<DB: Database> {
    /// The row was written.
    #[non_exhaustive]
    Saved {
        /// The row's new version.
        version: i64,
    },
    /// The row is at another version, and was left alone.
    #[non_exhaustive]
    Conflict {
        /// The row's version now.
        version: i64,
        /// All its columns, for `sqlx::Row::get` or `sqlx::FromRow`.
        current: DB::Row,
    },
    /// No row has the key.
    Gone,
}

/// How a [`Delete`] ended.
///
/// See the example of [`Table::delete`](Table::delete).
#[must_use = "a conflict means that nothing was deleted"]
#[non_exhaustive]
pub enum DeleteOutcome<DB: Database> {
    /// The row was deleted.
    Deleted,
    /// The row is at another version, and was left alone.
    #[non_exhaustive]
    Conflict {
        /// The row's version now.
        version: i64,
        /// All its columns, for `sqlx::Row::get` or `sqlx::FromRow`.
        current: DB::Row,
    },
    /// No row has the key.
    Gone,
}

/// A write to one row, from [`Table::save`].
///
/// # Example
///
/// ```
/// # use std::time::Duration;
/// # use leasehold::sql::*;
/// # #[cfg(feature = "postgres")]
/// # async fn example(pages: Table, pool: sqlx::PgPool) -> anyhow::Result<()> {
/// let save = pages.save(7).if_version(3).set("title", "Hours").set("draft", None::<String>);
/// let mut tx = pool.begin().await?;
/// if let SaveOutcome::Saved { .. } = save.timeout(Duration::from_secs(1)).execute(&mut tx).await? {
///     tx.commit().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `execute` is awaited"]
pub struct Save<'a, DB: Database>(Checked<'a, DB>);

/// The removal of one row, from [`Table::delete`].
///
/// # Example
///
/// ```
/// # use std::time::Duration;
/// # use leasehold::sql::*;
/// # #[cfg(feature = "postgres")]
/// # async fn example(lines: Table, pool: sqlx::PgPool) -> leasehold::Result<()> {
/// let delete = lines.delete(("acme", 7)).if_version(3).timeout(Duration::from_secs(1));
/// let deleted = matches!(delete.execute(&pool).await?, DeleteOutcome::Deleted);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `execute` is awaited"]
pub struct Delete<'a, DB: Database>(Checked<'a, DB>);

impl Table {
    /// Saves a row if it is still at the version that an edit began from, and adds one to that
    /// version. See the [module's example](super).
    pub fn save<'a, DB: Database, Shape>(&'a self, key: impl Key<'a, DB, Shape>) -> Save<'a, DB> {
        Save(Checked::new(self, key, false))
    }

    /// Deletes a row if it is still at the version that the caller saw.
    ///
    /// ```
    /// # use leasehold::sql::{Database, DeleteOutcome, Table};
    /// # #[cfg(feature = "postgres")]
    /// # async fn example(pages: Table, pool: sqlx::PgPool) -> leasehold::Result<()> {
    /// match pages.delete(7).if_version(3).execute(&pool).await? {
    ///     DeleteOutcome::Deleted | DeleteOutcome::Gone => println!("it is no more"),
    ///     DeleteOutcome::Conflict { version, .. } => println!("it was edited, and is at {version}"),
    ///     other => println!("not deleted: {other:?}"),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn delete<'a, DB: Database, Shape>(
        &'a self,
        key: impl Key<'a, DB, Shape>,
    ) -> Delete<'a, DB> {
        Delete(Checked::new(self, key, true))
    }
}

impl<'a, DB: Database> Save<'a, DB> {
    /// The version that the row must have. It is required.
    ///
    /// See the [example](Self#example).
    pub fn if_version(mut self, version: impl Into<i64>) -> Self {
        self.0.expected = Some(version.into());
        self
    }

    /// Sets a column, as [`Changes::set`] does. With no column set, only the version changes.
    ///
    /// See the [example](Self#example).
    pub fn set(
        mut self,
        column: &str,
        value: impl Encode<'a, DB> + Type<DB> + Send + Sync + 'a,
    ) -> Self {
        self.0.changes = self.0.changes.set(column, value);
        self
    }

    /// The deadline for the whole call. The default is 5 s.
    ///
    /// See the [example](Self#example).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.limits.timeout = Some(timeout);
        self
    }

    /// Checks the version and writes.
    ///
    /// With a pool it takes a transaction of its own, and another after a deadlock or a
    /// serialization failure. If the reply to COMMIT is lost it finds out what happened, or fails
    /// with [`Unknown`](ErrorKind::Unknown). If cancelled, the row is either saved or untouched,
    /// and no transaction stays open.
    ///
    /// In your transaction the row stays locked until you end it. A deadlock or a serialization
    /// failure there is at once the error [`Conflict`](ErrorKind::Conflict). After any error, or
    /// after cancelling, roll the transaction back.
    ///
    /// See the [example](Self#example).
    pub async fn execute<'c>(self, on: impl Executor<'c, DB>) -> Result<SaveOutcome<DB>> {
        let span = self.0.address.table.span("save");
        traced(span, self.0.execute(on.place())).await
    }
}

impl<DB: Database> Delete<'_, DB> {
    /// The version that the row must have. It is required.
    ///
    /// See the [example](Self#example).
    pub fn if_version(mut self, version: impl Into<i64>) -> Self {
        self.0.expected = Some(version.into());
        self
    }

    /// The deadline for the whole call. The default is 5 s.
    ///
    /// See the [example](Self#example).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.limits.timeout = Some(timeout);
        self
    }

    /// Checks the version and deletes. Failures and cancelling are as in [`Save::execute`].
    ///
    /// See the [example](Self#example).
    pub async fn execute<'c>(self, on: impl Executor<'c, DB>) -> Result<DeleteOutcome<DB>> {
        let span = self.0.address.table.span("delete");
        Ok(match traced(span, self.0.execute(on.place())).await? {
            SaveOutcome::Saved { .. } => DeleteOutcome::Deleted,
            SaveOutcome::Conflict { version, current } => {
                DeleteOutcome::Conflict { version, current }
            }
            SaveOutcome::Gone => DeleteOutcome::Gone,
        })
    }
}

/// What a save and a delete share.
struct Checked<'a, DB: Database> {
    address: Address<'a, DB>,
    expected: Option<i64>,
    changes: Changes<'a, DB>,
    deletes: bool,
    owner: Owner,
    limits: Limits,
}

impl<'a, DB: Database> Checked<'a, DB> {
    fn new<Shape>(table: &'a Table, key: impl Key<'a, DB, Shape>, deletes: bool) -> Self {
        Self {
            address: Address {
                table,
                key: key.values(),
            },
            expected: None,
            changes: Changes::new(),
            deletes,
            owner: Owner::Leasehold,
            limits: DEFAULT_LIMITS,
        }
    }

    async fn execute(mut self, place: Place<'_, DB>) -> Result<SaveOutcome<DB>> {
        let outcome = match (self.check(), place) {
            (Err(error), _) => Err(error),
            (Ok(()), Place::Pool(pool)) => repeat(pool, self.limits, &mut self).await,
            (Ok(()), Place::Connection(connection)) => self.join(connection).await,
        };
        outcome.map_err(|error| error.context(self.address.table.title()))
    }

    fn check(&self) -> Result<()> {
        if self.expected.is_none() {
            return Err(Error::invalid("no version to check; call if_version"));
        }
        self.address.check(&self.changes)
    }

    /// Runs once in the caller's transaction, where a retry would see the same snapshot.
    async fn join(&mut self, connection: &mut DB::Connection) -> Result<SaveOutcome<DB>> {
        if !connection.is_in_transaction() {
            return Err(Error::invalid(
                "the connection is in no transaction; pass a transaction or the pool",
            ));
        }
        self.owner = Owner::Caller;
        let deadline = Deadline::after(self.limits.time()?);
        let limited = async {
            let is_galera = is_galera::<DB>(connection).await?;
            let limit = CallersLimit::lower::<DB>(connection, deadline).await?;
            let done = perform(self, connection, 0, deadline, is_galera).await;
            limit.restore::<DB, _>(connection, done).await
        };
        match within(deadline.call, limited).await {
            Ok(Done::Wrote(outcome) | Done::Read(outcome)) => Ok(outcome),
            Err(error) if error.kind() == ErrorKind::Conflict || error.is_transient() => Err(error
                .without_doubt()
                .context("roll the transaction back and begin again")),
            Err(error) => Err(error),
        }
    }
}

impl<DB: Database> Work<DB> for Checked<'_, DB> {
    type Answer = SaveOutcome<DB>;

    /// Reading first tells the answers apart before anything is written.
    async fn run(
        &mut self,
        connection: &mut DB::Connection,
        _: u32,
        deadline: Deadline,
        is_galera: bool,
    ) -> Result<Done<SaveOutcome<DB>>> {
        let target = self.address.target(deadline, is_galera);
        let Some(found) = target.lock(connection).await? else {
            return Ok(Done::Read(SaveOutcome::Gone));
        };
        if Some(found.version) != self.expected {
            return Ok(Done::Read(SaveOutcome::Conflict {
                version: found.version,
                current: found.row,
            }));
        }
        let write = if self.deletes {
            Write::Delete
        } else {
            Write::Set(&self.changes)
        };
        let written = target.write(connection, &found, &write, self.owner);
        let version = written.await?.version;
        Ok(Done::Wrote(SaveOutcome::Saved { version }))
    }
}

/// Shows neither the key nor the values.
impl<DB: Database> fmt::Debug for Checked<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entry(&"table", self.address.table)
            .entry(&"if_version", &self.expected)
            .entry(&"columns", &self.changes)
            .finish()
    }
}

impl<DB: Database> fmt::Debug for SaveOutcome<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saved { version } => write!(f, "Saved {{ version: {version} }}"),
            Self::Conflict { version, .. } => write!(f, "Conflict {{ version: {version}, .. }}"),
            Self::Gone => f.write_str("Gone"),
        }
    }
}

impl<DB: Database> fmt::Debug for DeleteOutcome<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleted => f.write_str("Deleted"),
            Self::Conflict { version, .. } => write!(f, "Conflict {{ version: {version}, .. }}"),
            Self::Gone => f.write_str("Gone"),
        }
    }
}
