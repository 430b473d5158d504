//! The statements that read, write and delete one row. All run inside a transaction.

use sqlx::{Arguments, Column, Row};

use super::driver::{Cell, Database, Reply};
use super::failure::{explain, run};
use super::table::{Name, Table};
use super::values::{Changes, Value};
use crate::store::Dialect;
use crate::{Error, ErrorKind, Result};

/// A row of a table, by its key.
pub(super) struct Address<'a, DB: Database> {
    pub table: &'a Table,
    pub key: Vec<Value<'a, DB>>,
}

/// A row as it was read.
pub(super) struct Found<DB: Database> {
    pub row: DB::Row,
    pub version: i64,
    last_version: i64,
}

/// What to do to a row.
pub(super) enum Write<'w, 'a, DB: Database> {
    Set(&'w Changes<'a, DB>),
    Delete,
}

impl<DB: Database> Address<'_, DB> {
    /// Refuses what is wrong whatever the row holds.
    pub fn check(&self, changes: &Changes<DB>) -> Result<()> {
        let Table { key, version, .. } = self.table;
        if self.key.len() != key.len() {
            return Err(Error::invalid(format!(
                "the key has {} columns, and was given {} values",
                key.len(),
                self.key.len()
            )));
        }
        let mut seen = Vec::new();
        for (column, _) in &changes.columns {
            let column = Name::column(column)?;
            let is_it = |name: &Name| name.is(column.as_str(), DB::DIALECT);
            let fault = if is_it(version) {
                "is the version, which leasehold sets"
            } else if key.iter().any(is_it) {
                "is part of the key, and cannot be set"
            } else if seen.iter().any(is_it) {
                "is set twice"
            } else {
                seen.push(column);
                continue;
            };
            return Err(Error::invalid(format!("column {column} {fault}")));
        }
        Ok(())
    }

    /// Reads the row as the transaction sees it.
    pub async fn read(&self, connection: &mut DB::Connection) -> Result<Option<Found<DB>>> {
        self.select(connection, "").await
    }

    /// Reads the latest row, not that of a snapshot, and keeps other writers off it.
    pub async fn lock(&self, connection: &mut DB::Connection) -> Result<Option<Found<DB>>> {
        let clause = match DB::DIALECT {
            // FOR UPDATE would also hold up inserts of rows that refer to this one.
            Dialect::Postgres => " FOR NO KEY UPDATE",
            Dialect::Mysql => " FOR UPDATE",
            Dialect::Sqlite => {
                // SQLite waits for the write lock only if the transaction has not read yet.
                let table = self.table.quoted(DB::DIALECT)?;
                let version = self.table.version.quoted(DB::DIALECT)?;
                run::<DB>(
                    connection,
                    format!("UPDATE {table} SET {version} = {version} WHERE 0"),
                )
                .await?;
                ""
            }
        };
        self.select(connection, clause).await
    }

    async fn select(
        &self,
        connection: &mut DB::Connection,
        clause: &str,
    ) -> Result<Option<Found<DB>>> {
        let mut query = Query::new(format!("SELECT * FROM {}", self.table.quoted(DB::DIALECT)?));
        self.filter(&mut query)?;
        query.text.extend([" LIMIT 2", clause]);
        self.found(query.run(connection).await?.rows)
    }

    /// Writes the row if it is still as it was `found`, and gives what it is now. A row that has
    /// changed is the error `Conflict`.
    pub async fn write(
        &self,
        connection: &mut DB::Connection,
        found: &Found<DB>,
        write: &Write<'_, '_, DB>,
    ) -> Result<Option<Found<DB>>> {
        let reply = self.statement(found, write)?.run(connection).await?;
        match (reply.affected, write) {
            (0, _) => Err(match self.lock(connection).await? {
                Some(now) if now.version == found.version => Error::new(
                    ErrorKind::Denied,
                    "a trigger, rule or row policy kept the row from being written",
                ),
                _ => Error::new(ErrorKind::Conflict, "another writer changed the row"),
            }),
            (1, Write::Delete) => Ok(None),
            (1, Write::Set(_)) if DB::DIALECT == Dialect::Postgres => self.found(reply.rows),
            // A trigger may have had its say, on the version too.
            (1, Write::Set(_)) => self.read(connection).await,
            _ => Err(several_rows()),
        }
    }

    fn statement(&self, found: &Found<DB>, write: &Write<DB>) -> Result<Query<DB>> {
        let table = self.table.quoted(DB::DIALECT)?;
        let version = self.table.version.quoted(DB::DIALECT)?;
        let mut query = match write {
            Write::Delete => Query::new(format!("DELETE FROM {table}")),
            Write::Set(_) if found.version >= found.last_version => {
                return Err(Error::invalid(format!(
                    "the row's version is at its maximum, {}; widen column {}",
                    found.version, self.table.version
                )));
            }
            Write::Set(changes) => {
                let mut query = Query::new(format!("UPDATE {table} SET {version} = {version} + 1"));
                for (column, value) in &changes.columns {
                    query.text += ", ";
                    query.equals(&Name::column(column)?, &value.0)?;
                }
                query
            }
        };
        self.filter(&mut query)?;
        query.text += " AND ";
        query.equals(&self.table.version, |arguments| {
            DB::bind_integer(arguments, found.version)
        })?;
        if DB::DIALECT == Dialect::Postgres && matches!(write, Write::Set(_)) {
            query.text += " RETURNING *";
        }
        Ok(query)
    }

    fn filter(&self, query: &mut Query<DB>) -> Result<()> {
        for (index, (column, value)) in self.table.key.iter().zip(&self.key).enumerate() {
            query.text += if index == 0 { " WHERE " } else { " AND " };
            query.equals(column, &value.0)?;
        }
        Ok(())
    }

    fn found(&self, mut rows: Vec<DB::Row>) -> Result<Option<Found<DB>>> {
        let Some(row) = rows.pop() else {
            return Ok(None);
        };
        if !rows.is_empty() {
            return Err(several_rows());
        }
        let name = &self.table.version;
        let column = row
            .columns()
            .iter()
            .position(|column| name.is(column.name(), DB::DIALECT));
        let column =
            column.ok_or_else(|| Error::invalid(format!("there is no version column {name}")))?;
        match DB::cell(&row, column).map_err(explain::<DB>)? {
            Cell::Integer { value, most } => Ok(Some(Found {
                row,
                version: value,
                last_version: most,
            })),
            Cell::Null => Err(Error::invalid(format!(
                "the row's version is NULL; fill column {name} and make it NOT NULL"
            ))),
            Cell::Other(kind) => Err(Error::invalid(format!(
                "the version column {name} holds {kind}, and must hold an integer"
            ))),
        }
    }
}

fn several_rows() -> Error {
    Error::invalid("the key matches more than one row; name the columns of a unique key")
}

struct Query<DB: Database> {
    text: String,
    arguments: DB::Arguments,
}

impl<DB: Database> Query<DB> {
    fn new(text: String) -> Self {
        Self {
            text,
            arguments: DB::Arguments::default(),
        }
    }

    /// Appends `column = ?`.
    fn equals(
        &mut self,
        column: &Name,
        bind: impl FnOnce(&mut DB::Arguments) -> Result<(), sqlx::error::BoxDynError>,
    ) -> Result<()> {
        self.text.extend([&column.quoted(DB::DIALECT)?, " = "]);
        bind(&mut self.arguments)
            .and_then(|()| Ok(self.arguments.format_placeholder(&mut self.text)?))
            .map_err(|cause| {
                Error::invalid(format!(
                    "the value for column {column} cannot be bound: {cause}"
                ))
            })
    }

    async fn run(self, connection: &mut DB::Connection) -> Result<Reply<DB>> {
        DB::run(connection, self.text, Some(self.arguments))
            .await
            .map_err(explain::<DB>)
    }
}
