//! One connection and its rows, over whichever driver.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection as _, Either, Executor, Row as _};

use crate::{Error, Result};

pub(super) enum Connection {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    Mysql(sqlx::MySqlConnection),
}

pub(super) enum Row {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
    #[cfg(feature = "mysql")]
    Mysql(sqlx::mysql::MySqlRow),
}

/// What one statement gave.
#[derive(Default)]
pub(super) struct Outcome {
    pub rows: Vec<Row>,
    /// The rows that a write matched.
    pub affected: u64,
}

/// Evaluates `$body` with the driver's own type in `$inner`, and its variant of `Row` in `$row`.
macro_rules! with_driver {
    ($value:expr, |$inner:ident, $row:pat_param| $body:expr) => {
        match $value {
            #[cfg(feature = "sqlite")]
            Self::Sqlite($inner) => {
                let $row = Row::Sqlite;
                $body
            }
            #[cfg(feature = "postgres")]
            Self::Postgres($inner) => {
                let $row = Row::Postgres;
                $body
            }
            #[cfg(feature = "mysql")]
            Self::Mysql($inner) => {
                let $row = Row::Mysql;
                $body
            }
        }
    };
}

impl Connection {
    pub async fn run(&mut self, text: String) -> sqlx::Result<Vec<Outcome>> {
        let (mut outcomes, mut rows) = (Vec::new(), Vec::new());
        with_driver!(self, |connection, wrap| {
            let mut items = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(text)));
            while let Some(item) = items.try_next().await? {
                match item {
                    Either::Right(row) => rows.push(wrap(row)),
                    Either::Left(end) => outcomes.push(Outcome {
                        rows: std::mem::take(&mut rows),
                        affected: end.rows_affected(),
                    }),
                }
            }
            drop(items);
            // Or each connection would keep room for the largest statement and reply it has met.
            connection.shrink_buffers();
        });
        Ok(outcomes)
    }
}

impl Outcome {
    /// The row of a query that always gives one.
    pub fn only_row(&self) -> Result<&Row> {
        self.rows
            .first()
            .ok_or_else(|| Error::unsupported("the database gave no row where one was due"))
    }
}

impl Row {
    pub fn optional_int(&self, column: usize) -> Result<Option<i64>> {
        with_driver!(self, |row, _| row.try_get_unchecked(column)).map_err(unreadable)
    }

    pub fn optional_bytes(&self, column: usize) -> Result<Option<Vec<u8>>> {
        with_driver!(self, |row, _| row.try_get_unchecked(column)).map_err(unreadable)
    }

    /// A cell of one of the database's own text types.
    pub fn string(&self, column: usize) -> Result<String> {
        with_driver!(self, |row, _| row.try_get_unchecked(column)).map_err(unreadable)
    }

    /// A number that is never NULL or negative.
    pub fn count(&self, column: usize) -> Result<u64> {
        let number = self
            .optional_int(column)?
            .and_then(|number| u64::try_from(number).ok());
        number.ok_or_else(|| unreadable("a number is NULL or negative"))
    }

    /// A column of bytes that holds UTF-8.
    pub fn text(&self, column: usize) -> Result<String> {
        String::from_utf8(
            self.optional_bytes(column)?
                .ok_or_else(|| unreadable("a name is NULL"))?,
        )
        .map_err(unreadable)
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::damaged(format_args!("a row in one of leasehold's tables ({cause})"))
}
