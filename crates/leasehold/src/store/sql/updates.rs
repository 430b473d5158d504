//! Updates in SQL: a row for each key, changed by compare-and-swap on a random version.
//!
//! A commit is one round trip, which swaps the row and writes a receipt if that worked. So no
//! transaction stays open while a client computes or is frozen. To settle a commit, the version
//! that it expects is replaced. After that it cannot run, and the receipt tells whether it has.
//!
//! A deleted key keeps its row for a while, so that creating and deleting it is seen as a change.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::sweep::Sweeper;
use super::{Database, Dialect, Statement, new_version};
use crate::clock::{Moment, millis};
use crate::id::random_id;
use crate::update::protocol::{
    Attempt, Commit, Fate, MAX_VALUE_BYTES, Stored, Times, UpdateStore, Write, receipt_life,
};
use crate::{Error, Result};

const DELETED_ROW_LASTS_MS: u64 = 3_600_000;

pub(super) struct SqlUpdates {
    database: Arc<Database>,
    values: Sweeper,
    receipts: Sweeper,
}

/// One attempt on one key.
struct Swap {
    store: Arc<SqlUpdates>,
    key: String,
    /// `None` if the key had no row.
    version: Option<i64>,
    had_fences: bool,
    /// The database's time at the read, and ours before it.
    read_at: (u64, Moment),
    staged: Option<(Column, Option<Vec<u8>>)>,
    /// The version that the commit has written, if its reply came.
    written: Option<i64>,
    receipt: String,
    /// On the database's clock. It is also the last moment at which the commit may create the row.
    receipt_expires_ms: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Value,
    Fences,
}

impl SqlUpdates {
    pub fn new(database: Arc<Database>) -> Arc<Self> {
        Arc::new(Self {
            database,
            values: Sweeper::new("leasehold_values"),
            receipts: Sweeper::new("leasehold_receipts"),
        })
    }

    /// The key, its version if it has a row, and the database's time in ms.
    async fn read(&self, key: &str, until: Instant) -> Result<(Stored, Option<i64>, u64)> {
        let limit = MAX_VALUE_BYTES as u64;
        let read = self.database.statement().push(
            "SELECT CASE WHEN length(value) > ? THEN substr(value, 1, ?) ELSE value END, fences, version, {now_us} \
             FROM (SELECT 1) AS one LEFT JOIN leasehold_values ON name = ?",
            &[limit.into(), (limit + 1).into(), key.into()],
        );
        let outcome = self
            .database
            .run(read, until)
            .await
            .map_err(Error::harmless)?;
        let row = outcome.only_row()?;
        let stored = Stored {
            value: row.optional_bytes(0)?,
            fences: row.optional_bytes(1)?,
        };
        Ok((stored, row.optional_int(2)?, row.count(3)? / 1000))
    }

    fn tidy(self: &Arc<Self>) {
        if self.receipts.is_due() {
            let store = self.clone();
            tokio::spawn(async move {
                store.receipts.tidy(&store.database).await;
                store.values.tidy(&store.database).await;
            });
        }
    }
}

#[async_trait]
impl UpdateStore for SqlUpdates {
    async fn get(&self, key: &str, until: Instant) -> Result<Option<Vec<u8>>> {
        Ok(self.read(key, until).await?.0.value)
    }

    async fn begin(
        self: Arc<Self>,
        key: &str,
        _with_fences: bool,
        times: Times,
    ) -> Result<(Stored, Box<dyn Attempt>)> {
        let asked = Moment::now();
        let (stored, version, now_ms) = self.read(key, times.until).await?;
        let swap = Swap {
            store: self,
            key: key.to_owned(),
            version,
            had_fences: stored.fences.is_some(),
            read_at: (now_ms, asked),
            staged: None,
            written: None,
            receipt: random_id()?,
            receipt_expires_ms: 0,
        };
        Ok((stored, Box::new(swap)))
    }
}

impl Attempt for Swap {
    /// There is nothing to read: the row is as the commit left it, or the next commit fails.
    fn read_ahead(&mut self) {}

    fn reopen(&mut self) -> Option<Stored> {
        let (Column::Value, value) = self.staged.take()? else {
            return None;
        };
        self.version = Some(self.written.take()?);
        self.receipt = random_id().ok()?;
        Some(Stored {
            value,
            fences: None,
        })
    }

    fn stage(&mut self, write: Write) -> Result<()> {
        self.staged = Some(match write {
            Write::Set(value) | Write::Recreate(value) => (Column::Value, Some(value.to_vec())),
            Write::Delete => (Column::Value, None),
            Write::Fences(fences) => (Column::Fences, Some(fences.to_vec())),
        });
        Ok(())
    }
}

impl Swap {
    /// A statement that starts a transaction in which each statement sees all that was committed.
    fn transaction(&self) -> Statement {
        let database = &self.store.database;
        let begin = match database.dialect() {
            Dialect::Sqlite => "BEGIN IMMEDIATE; ",
            Dialect::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED; ",
            Dialect::Mysql => "BEGIN; ",
        };
        database.statement().push(begin, &[])
    }

    async fn run(&self, statement: Statement, until: Instant) -> Result<Vec<super::Outcome>> {
        self.store.database.run_all(statement, until).await
    }

    fn swap(&self, column: Column, bytes: Option<&[u8]>, version: i64) -> Statement {
        // A key that has been fenced keeps its row for good, or an earlier holder could recreate it.
        let stays = bytes.is_some() || self.had_fences;
        let expires_ms = (!stays).then_some(self.receipt_expires_ms + DELETED_ROW_LASTS_MS);
        let (key, version) = (self.key.as_str().into(), version.into());
        let column = match column {
            Column::Value => "value",
            Column::Fences => "fences",
        };
        let database = &self.store.database;
        // PostgreSQL plans one statement sooner than two, and commits at the end of the request.
        let in_one = database.dialect() == Dialect::Postgres;
        let start = match in_one {
            true => database.statement().push(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; WITH swapped AS (",
                &[],
            ),
            false => self.transaction(),
        };
        let swap = match self.version {
            Some(old) => start
                .push("UPDATE leasehold_values SET ", &[])
                .push(column, &[])
                .push(
                    " = ?, version = ?, expires_ms = ? WHERE name = ? AND version = ?",
                    &[bytes.into(), version, expires_ms.into(), key, old.into()],
                ),
            None => start
                .push("{insert_new} leasehold_values (", &[])
                .push(column, &[])
                .push(
                    ", version, expires_ms, name) SELECT ?, ?, ?, ? FROM (SELECT 1) AS one \
                 WHERE {now_us} / 1000 < ? {unless_present}",
                    &[
                        bytes.into(),
                        version,
                        expires_ms.into(),
                        key,
                        self.receipt_expires_ms.into(),
                    ],
                ),
        };
        let receipt = swap
            .push(if in_one { " RETURNING 1) " } else { "; " }, &[])
            .push(
                "INSERT INTO leasehold_receipts (name, outcome, expires_ms) SELECT ?, 1, ? FROM ",
                &[self.receipt.as_str().into(), self.receipt_expires_ms.into()],
            );
        match in_one {
            true => receipt.push("swapped", &[]),
            false => receipt.push(
                "leasehold_values WHERE name = ? AND version = ?; COMMIT",
                &[key, version],
            ),
        }
    }

    /// Makes sure that the commit cannot run any more, waiting for it if it is running.
    fn void(&self) -> Result<Statement> {
        let (key, version) = (self.key.as_str().into(), new_version()?.into());
        let statement = self.transaction();
        let lasts = (self.receipt_expires_ms + DELETED_ROW_LASTS_MS).into();
        Ok(match (self.version, self.store.database.dialect()) {
            (Some(old), _) => statement.push(
                "UPDATE leasehold_values SET version = ? WHERE name = ? AND version = ?",
                &[version, key, old.into()],
            ),
            // Some row must be in the way for as long as the commit could create one.
            (None, dialect) => statement
                .push("INSERT INTO leasehold_values (name, version, expires_ms) VALUES (?, ?, ?) ", &[key, version, lasts])
                .push(
                    match dialect {
                        Dialect::Mysql => "ON DUPLICATE KEY UPDATE",
                        _ => "ON CONFLICT (name) DO UPDATE SET",
                    },
                    &[],
                )
                .push(
                    " expires_ms = CASE WHEN leasehold_values.expires_ms < ? THEN ? ELSE leasehold_values.expires_ms END",
                    &[lasts, lasts],
                ),
        }
        .push("; COMMIT; ", &[]))
    }
}

#[async_trait]
impl Commit for Swap {
    async fn commit(&mut self, Times { until, deadline }: Times) -> Result<bool> {
        let (read_ms, asked) = self.read_at;
        self.receipt_expires_ms = read_ms + millis(asked.elapsed() + receipt_life(deadline));
        let Some((column, bytes)) = &self.staged else {
            let database = &self.store.database;
            let sql = "SELECT version FROM leasehold_values WHERE name = ?";
            let read = database.run(
                database.statement().push(sql, &[self.key.as_str().into()]),
                until,
            );
            let rows = read.await.map_err(Error::harmless)?.rows;
            let version = rows.first().map(|row| row.optional_int(0)).transpose()?;
            return Ok(version.flatten() == self.version);
        };
        let version = new_version()?;
        let outcomes = self
            .run(self.swap(*column, bytes.as_deref(), version), until)
            .await?;
        self.store.tidy();
        // The receipt comes last on PostgreSQL, and elsewhere between the swap and COMMIT.
        match &outcomes[..] {
            [_, receipt] | [_, _, receipt, _] => {
                self.written = (receipt.affected == 1).then_some(version);
                Ok(self.written.is_some())
            }
            _ => Err(Error::new(
                crate::ErrorKind::Unknown,
                "the database cut its reply short",
            )),
        }
    }

    async fn settle(&mut self, until: Instant) -> Result<Fate> {
        let look = self.void()?.push(
            "SELECT outcome, {now_us} FROM (SELECT 1) AS one LEFT JOIN leasehold_receipts ON name = ?",
            &[self.receipt.as_str().into()],
        );
        let outcome = self.store.database.run(look, until).await?;
        let row = outcome.only_row()?;
        Ok(match row.optional_int(0)? {
            Some(_) => Fate::Ran,
            None if row.count(1)? / 1000 < self.receipt_expires_ms => Fate::Void,
            None => Fate::Forgotten,
        })
    }
}
