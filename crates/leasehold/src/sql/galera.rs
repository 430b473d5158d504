//! Noticing that Galera has rolled a transaction back without a word.
//!
//! A node aborts a transaction that is in the way of another node's write. It reports that with the
//! next statement, unless the abort comes while a statement is being prepared, or in the middle of a
//! request with several. Then later statements commit by themselves, and COMMIT succeeds with
//! nothing to commit. A savepoint goes with its transaction, so releasing one shows what happened.

use super::Database;
use super::failure::{code, explain, run};
use super::undo::set_savepoint;
use crate::store::Dialect;
use crate::{Error, ErrorKind, Result};

/// MySQL's code for a savepoint that does not exist.
const NO_SAVEPOINT: &str = "1305";
/// Ends the `WHERE` clause of a write, which then cannot commit by itself.
pub(super) const ONLY_IN_TRANSACTION: &str = " AND @@in_transaction";

/// Gives a row on a Galera node. Only MariaDB reads the comment, and only it has `@@in_transaction`.
pub(super) const IS_GALERA: &str =
    "SHOW VARIABLES WHERE FALSE /*M! OR Variable_name = 'wsrep_on' AND Value = 'ON' */";
const IS_OPEN: &str = "SELECT 1 FROM DUAL WHERE @@in_transaction";
const SET: &str = "SAVEPOINT leasehold_open";
const RELEASE: &str = "RELEASE SAVEPOINT leasehold_open";

/// The start of some work in a transaction.
pub(super) struct Start {
    is_galera: bool,
    has_savepoint: bool,
}

impl Start {
    pub async fn mark<DB: Database>(
        connection: &mut DB::Connection,
        is_galera: bool,
    ) -> Result<Self> {
        Ok(Self {
            is_galera,
            has_savepoint: is_galera && set_savepoint::<DB>(connection, SET).await?,
        })
    }

    /// Passes the work's outcome on, if the transaction has lasted since the start.
    pub async fn confirm<DB: Database, T>(
        self,
        connection: &mut DB::Connection,
        outcome: Result<T>,
    ) -> Result<T> {
        let ends_it = |error: &Error| error.is_transient() || error.kind() == ErrorKind::Conflict;
        if !self.is_galera || outcome.as_ref().is_err_and(ends_it) {
            return outcome;
        } else if !self.has_savepoint {
            let is_open = !run::<DB>(connection, IS_OPEN).await?.rows.is_empty();
            return if is_open { outcome } else { Err(aborted()) };
        }
        match DB::run(connection, RELEASE.to_owned(), None).await {
            Ok(_) => outcome,
            Err(error) => Err(explain_savepoint::<DB>(connection, error).await),
        }
    }
}

/// Explains the failure of statements that use a savepoint of our own.
pub(super) async fn explain_savepoint<DB: Database>(
    connection: &mut DB::Connection,
    error: sqlx::Error,
) -> Error {
    if code(&error) == NO_SAVEPOINT && matches!(is_galera::<DB>(connection).await, Ok(true)) {
        return aborted();
    }
    explain::<DB>(error)
}

pub(super) async fn is_galera<DB: Database>(connection: &mut DB::Connection) -> Result<bool> {
    Ok(DB::DIALECT == Dialect::Mysql && !run::<DB>(connection, IS_GALERA).await?.rows.is_empty())
}

fn aborted() -> Error {
    Error::new(
        ErrorKind::Conflict,
        "Galera has rolled the transaction back for a write on another node",
    )
}
