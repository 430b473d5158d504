//! Counters in SQL: rows of the table that `get` and `update` use, holding decimal text.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use super::sweep::Sweeper;
use super::{Database, Statement, new_version};
use crate::clock::millis;
use crate::stock::batch::{Attempt, SETTLED_FOR};
use crate::stock::counter::{Count, Delta, parse_count};
use crate::store::CounterStore;
use crate::{Error, ErrorKind, Result};

/// A receipt's outcome is `VOID`, or tells the count before the attempt: `MISSING`, or that
/// count plus `ZERO`.
const VOID: i64 = 0;
const MISSING: i64 = 1;
const ZERO: i64 = 1 << 54;

pub(super) struct SqlCounters {
    database: Arc<Database>,
    receipts: Sweeper,
}

impl SqlCounters {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            receipts: Sweeper::new("leasehold_receipts"),
        }
    }

    /// The receipt goes first: if the attempt has been settled, that fails and nothing is written.
    fn writes(
        &self,
        key: &str,
        attempt: &Attempt,
        has_row: bool,
        (before, after): (Count, i64),
    ) -> Result<Statement> {
        let receipt = self.database.statement().push(
            "INSERT INTO leasehold_receipts (name, outcome, expires_ms) \
             VALUES (?, ?, {now_us} / 1000 + ?);",
            &[
                receipt_name(attempt).as_str().into(),
                before.map_or(MISSING, |count| count + ZERO).into(),
                millis(attempt.receipt_life).into(),
            ],
        );
        let write = match has_row {
            true => {
                "UPDATE leasehold_values SET version = ?, value = ?, expires_ms = NULL WHERE name = ?;"
            }
            false => "INSERT INTO leasehold_values (version, value, name) VALUES (?, ?, ?);",
        };
        let (version, value) = (new_version()?, after.to_string());
        Ok(receipt.push(write, &[version.into(), value.as_str().into(), key.into()]))
    }
}

#[async_trait]
impl CounterStore for SqlCounters {
    async fn change(
        &self,
        key: &str,
        changes: &[&Delta],
        attempt: &Attempt,
        until: Instant,
    ) -> Result<Count> {
        let lock = |statement: Statement| {
            statement.push(
                "SELECT value FROM leasehold_values WHERE name = ? {for_update}",
                &[key.into()],
            )
        };
        let (turn, [found]) = self.database.begin(lock, until).await?;
        let row = found.rows.first();
        let stored = row.map_or(Ok(None), |row| row.optional_bytes(0))?;
        let before = stored.as_deref().map(parse_count).transpose()?;
        let Some(after) = Delta::outcome(changes, before) else {
            turn.end().await;
            return Ok(before);
        };
        let writes = self.writes(key, attempt, row.is_some(), (before, after))?;
        turn.commit(writes)
            .await
            .map_err(|error| match error.kind() {
                // There was no row to lock, and somebody else has made it since.
                ErrorKind::Conflict => error.with_kind(ErrorKind::Unavailable),
                _ => error,
            })?;
        // The caller waits for this, because a program that exits on its answer would never sweep.
        let _ = timeout_at(until, self.receipts.tidy(&self.database)).await;
        Ok(before)
    }

    async fn settle(&self, _: &str, attempt: &Attempt, until: Instant) -> Result<Option<Count>> {
        let name = receipt_name(attempt);
        let void = self.database.statement().push(
            "{insert_new} leasehold_receipts (name, outcome, expires_ms) \
             VALUES (?, ?, {now_us} / 1000 + ?) {unless_present};\
             SELECT outcome FROM leasehold_receipts WHERE name = ?",
            &[
                name.as_str().into(),
                VOID.into(),
                millis(SETTLED_FOR).into(),
                name.as_str().into(),
            ],
        );
        let receipt = self.database.run(void, until).await?;
        match receipt.only_row()?.optional_int(0)? {
            Some(VOID) => Ok(None),
            Some(MISSING) => Ok(Some(None)),
            Some(outcome) if (ZERO / 2..ZERO * 2).contains(&outcome) => {
                Ok(Some(Some(outcome - ZERO)))
            }
            _ => Err(Error::damaged("a receipt")),
        }
    }
}

fn receipt_name(attempt: &Attempt) -> String {
    format!("{}:{}", attempt.series, attempt.number)
}
