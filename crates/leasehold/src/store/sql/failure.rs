//! What an error from a database means for its caller.

use std::fmt::Display;

use sqlx::error::DatabaseError;

use crate::{Error, ErrorKind};

pub(crate) struct Failure {
    pub error: Error,
    /// The statement names a table that does not exist, and can run once it does.
    pub lacks_table: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            lacks_table: false,
        }
    }
}

impl Failure {
    /// `database` names the database in the message.
    pub fn of(error: &sqlx::Error, database: impl Display) -> Self {
        let (kind, message) = match error {
            sqlx::Error::Database(refusal) => {
                let message = format!("{database} said: {}", refusal.message());
                let kind = kind_of(refusal.as_ref());
                return Self {
                    error: Error::new(kind.unwrap_or(ErrorKind::Unavailable), message),
                    lacks_table: kind.is_none(),
                };
            }
            sqlx::Error::Configuration(cause) => {
                (ErrorKind::InvalidInput, format!("bad store URL: {cause}"))
            }
            sqlx::Error::Tls(cause) => (
                ErrorKind::Denied,
                format!("TLS with {database} was refused: {cause}"),
            ),
            sqlx::Error::Io(cause) if cause.to_string().contains("invalid peer certificate") => (
                ErrorKind::Denied,
                format!("TLS with {database} was refused: {cause}"),
            ),
            sqlx::Error::Io(cause) => (
                ErrorKind::Unknown,
                format!("the connection to {database} failed: {cause}"),
            ),
            other => (
                ErrorKind::Unknown,
                format!("the connection to {database} failed: {other}"),
            ),
        };
        Error::new(kind, message).into()
    }
}

/// `None` stands for a missing table.
fn kind_of(error: &dyn DatabaseError) -> Option<ErrorKind> {
    let code = error.code().unwrap_or_default();
    if error.is_unique_violation() {
        return Some(ErrorKind::Conflict);
    }
    #[cfg(feature = "sqlite")]
    if error
        .try_downcast_ref::<sqlx::sqlite::SqliteError>()
        .is_some()
    {
        // The low byte is the primary result code.
        return Some(match code.parse::<u32>().unwrap_or(0) & 0xff {
            1 if error.message().starts_with("no such table") => return None,
            // BUSY, LOCKED, FULL, PROTOCOL, SCHEMA
            5 | 6 | 13 | 15 | 17 => ErrorKind::Unavailable,
            // PERM, READONLY
            3 | 8 => ErrorKind::Denied,
            // IOERR
            10 => ErrorKind::Unknown,
            // CANTOPEN, NOTADB
            14 | 26 => ErrorKind::InvalidInput,
            _ => ErrorKind::Unsupported,
        });
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(match error.number() {
            1146 => return None,
            1044 | 1045 | 1130 | 1142 | 1143 | 1227 | 1698 | 3159 => ErrorKind::Denied,
            // No database was named, or an unknown one.
            1046 | 1049 => ErrorKind::InvalidInput,
            // Changed row, too many connections, full table, lock wait, deadlock, read-only server.
            1020 | 1040 | 1203 | 1226 | 1114 | 1205 | 1213 | 1290 | 1836 | 1412 => {
                ErrorKind::Unavailable
            }
            // Shutdown, network trouble, failed commit, killed query or connection, idle timeout.
            1053 | 1152..=1161 | 1180 | 1317 | 1927 | 4031 => ErrorKind::Unknown,
            _ => ErrorKind::Unsupported,
        });
    }
    Some(match (&*code, code.get(..2).unwrap_or("")) {
        ("42P01", _) => return None,
        ("42501", _) | (_, "28") => ErrorKind::Denied,
        // An unknown database or schema.
        (_, "3D" | "3F") => ErrorKind::InvalidInput,
        // PgBouncer reports everything as a protocol violation.
        ("08P01", _) if error.message().contains("authentication failed") => ErrorKind::Denied,
        ("08P01", _) if error.message().contains("unsupported startup parameter") => {
            ErrorKind::Unsupported
        }
        // Starting up, read-only, idle in a transaction, rolled back, out of resources, lock wait.
        ("57P03" | "25006" | "25P03" | "55P03", _) | (_, "40" | "53") => ErrorKind::Unavailable,
        // The connection ended or was cancelled, perhaps while its commit was being replicated.
        (_, "08" | "57" | "58") => ErrorKind::Unknown,
        _ => ErrorKind::Unsupported,
    })
}
