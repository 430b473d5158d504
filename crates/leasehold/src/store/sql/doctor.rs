//! Examines a SQL database through the client's own connections.

use std::time::Duration;

use async_trait::async_trait;

use super::connection::Outcome;
use super::{Database, Dialect, Sql};
use crate::check::clocks::{self, Reading};
use crate::store::{Doctor, Examined, Trial};
use crate::tries::{Tries, after};
use crate::{Error, ErrorKind, Finding, Result, Topic};

/// Each right, and the text around a table's name that needs it and touches no row.
const RIGHTS: [(&str, &str, &str); 4] = [
    ("SELECT", "SELECT 1 FROM ", " WHERE 1 = 0"),
    (
        "INSERT",
        "{insert_new} ",
        " (name) SELECT NULL FROM (SELECT 1) AS one WHERE 1 = 0",
    ),
    ("UPDATE", "UPDATE ", " SET name = NULL WHERE 1 = 0"),
    ("DELETE", "DELETE FROM ", " WHERE 1 = 0"),
];

#[async_trait]
impl Doctor for Sql {
    async fn examine(&self, _prefix: &str, name: &str, timeout: Duration) -> Examined {
        let exam = Exam {
            database: &self.database,
            timeout,
        };
        let findings = match Reading::take(|| exam.time()).await {
            Err(error) => vec![Topic::RoundTrip.warning(
                format_args!("{error}, so its settings are unknown"),
                "start it, or mend the way to it",
            )],
            Ok(reading) => {
                let mut findings = vec![
                    reading.finding(),
                    clocks::compare(&[(String::new(), reading)]),
                ];
                findings.extend(exam.settings().await);
                findings.push(or_unknown(Topic::Rights, exam.rights().await));
                findings.push(self.try_notices(exam.database.dialect(), timeout).await);
                findings
            }
        };
        Examined {
            findings,
            trials: vec![Trial {
                node: None,
                name: name.to_owned(),
            }],
        }
    }
}

impl Sql {
    async fn try_notices(&self, dialect: Dialect, timeout: Duration) -> Finding {
        match self.locks.presence().try_out(after(timeout)).await {
            Ok(channel) if channel.pushes => {
                Topic::Notices.ok("a waiter is told at once when the lock is handed to it")
            }
            Ok(_) => Topic::Notices
                .ok("this database has no notices, so waiters poll; a dead one is passed over"),
            Err(error) => Topic::Notices.warning(
                format_args!("waiters poll, and a dead one costs its lease: {error}"),
                match dialect {
                    Dialect::Postgres => {
                        "connect straight to PostgreSQL, or set PgBouncer's pool_mode = session"
                    }
                    Dialect::Mysql => "connect straight to a server that has GET_LOCK",
                    Dialect::Sqlite => "make the file's folder writable",
                },
            ),
        }
    }
}

struct Exam<'a> {
    database: &'a Database,
    timeout: Duration,
}

impl Exam<'_> {
    /// Runs the pieces as one statement that changes nothing.
    async fn run(&self, pieces: &[&'static str]) -> Result<Outcome> {
        let statement = || {
            pieces
                .iter()
                .fold(self.database.statement(), |statement, piece| {
                    statement.push(piece, &[])
                })
        };
        Tries::within(self.timeout)
            .repeat_harmless(|until| self.database.run(statement(), until))
            .await
    }

    /// The cells of a query's first row, as text.
    async fn cells<const N: usize>(&self, query: &'static str) -> Result<[String; N]> {
        let outcome = self.run(&[query]).await?;
        let mut cells = [const { String::new() }; N];
        for (column, cell) in cells.iter_mut().enumerate() {
            *cell = outcome.only_row()?.string(column)?;
        }
        Ok(cells)
    }

    async fn time(&self) -> Result<Option<i64>> {
        self.run(&["SELECT {now_us}"])
            .await?
            .only_row()?
            .optional_int(0)
    }

    async fn settings(&self) -> [Finding; 3] {
        let (version, persistence, sharing) = match self.database.dialect() {
            Dialect::Sqlite => (
                "SELECT 'SQLite ' || sqlite_version()",
                self.sqlite_persistence().await,
                Ok(Topic::Topology
                    .ok("it covers the processes of this host only, and must be on a local disk")),
            ),
            Dialect::Postgres => (
                "SELECT 'PostgreSQL ' || current_setting('server_version')",
                self.postgres_persistence().await,
                self.postgres_replicas().await,
            ),
            Dialect::Mysql => (
                "SELECT CONCAT(IF(VERSION() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '), SUBSTRING_INDEX(VERSION(), '-', 1))",
                self.mysql_persistence().await,
                self.mysql_replicas().await,
            ),
        };
        let version = self
            .cells(version)
            .await
            .map(|[version]| Topic::Version.ok(version));
        [
            or_unknown(Topic::Version, version),
            or_unknown(Topic::Persistence, persistence),
            or_unknown(Topic::Replicas, sharing),
        ]
    }

    async fn sqlite_persistence(&self) -> Result<Finding> {
        let [level] = self
            .cells("SELECT CAST(synchronous AS TEXT) FROM pragma_synchronous")
            .await?;
        Ok(durability(&[("synchronous", &level, "2")]))
    }

    async fn postgres_persistence(&self) -> Result<Finding> {
        let [fsync, commit] = self
            .cells("SELECT current_setting('fsync'), current_setting('synchronous_commit')")
            .await?;
        // Every level but "off" waits for the local disk.
        Ok(durability(&[
            ("fsync", &fsync, "on"),
            (
                "synchronous_commit",
                if commit == "off" { "off" } else { "on" },
                "on",
            ),
        ]))
    }

    async fn mysql_persistence(&self) -> Result<Finding> {
        let query = "SELECT CONCAT(@@innodb_flush_log_at_trx_commit), CONCAT(IF(@@log_bin, @@sync_binlog, 1))";
        let [flush, binlog] = self.cells(query).await?;
        Ok(durability(&[
            ("innodb_flush_log_at_trx_commit", &flush, "1"),
            ("sync_binlog", &binlog, "1"),
        ]))
    }

    async fn postgres_replicas(&self) -> Result<Finding> {
        let query = "SELECT pg_is_in_recovery()::text, (SELECT count(*) FROM pg_stat_replication)::text, \
                     current_setting('synchronous_standby_names'), current_setting('synchronous_commit')";
        let [in_recovery, count, names, commit] = self.cells(query).await?;
        let waits = !names.is_empty() && !matches!(commit.as_str(), "off" | "local");
        Ok(match in_recovery.as_str() {
            "true" => read_only(),
            _ => replication(
                waits,
                count != "0",
                "set synchronous_standby_names and synchronous_commit = on",
            ),
        })
    }

    async fn mysql_replicas(&self) -> Result<Finding> {
        let query = "SELECT CONCAT(IF(@@read_only, 'yes', 'no')), CONCAT(IF(@@log_bin, 'yes', 'no')), VERSION()";
        let [is_read_only, has_log, version] = self.cells(query).await?;
        if is_read_only == "yes" {
            return Ok(read_only());
        }
        let query = "SHOW GLOBAL STATUS WHERE Variable_name IN \
                     ('Rpl_semi_sync_master_status', 'Rpl_semi_sync_source_status') AND Value = 'ON'";
        let waits = !self.run(&[query]).await?.rows.is_empty();
        let list = if version.contains("MariaDB") {
            "SHOW SLAVE HOSTS"
        } else {
            "SHOW REPLICAS"
        };
        let has_replicas = waits || (has_log == "yes" && !self.run(&[list]).await?.rows.is_empty());
        Ok(replication(
            waits,
            has_replicas,
            "turn on semi-synchronous replication",
        ))
    }

    /// A table that is missing is created by the first statement that names it.
    async fn rights(&self) -> Result<Finding> {
        let mut grants = Vec::new();
        for table in self.database.dialect().tables() {
            let mut missing = Vec::new();
            for (right, before, after) in RIGHTS {
                match self.run(&[before, table, after]).await {
                    Ok(_) => {}
                    Err(error) if error.to_string().contains("cannot be created") => {
                        return Ok(Topic::Rights
                            .warning(error, "grant CREATE, or create the tables as another user"));
                    }
                    Err(error) if error.kind() == ErrorKind::Denied => missing.push(right),
                    Err(error) => return Err(error),
                }
            }
            if !missing.is_empty() {
                grants.push(format!("{} on {table}", missing.join(", ")));
            }
        }
        Ok(match grants.join("; ") {
            grants if grants.is_empty() => {
                Topic::Rights.ok("leasehold's tables exist, and may be read and written")
            }
            grants => Topic::Rights.warning(
                format_args!("denied: {grants}"),
                match self.database.dialect() {
                    Dialect::Sqlite => "let this user write the file and its folder",
                    _ => "grant these to the user; docs/formats.md has the tables",
                },
            ),
        })
    }
}

/// Each setting is its name, its value, and the value with which a commit waits for the disk.
fn durability(settings: &[(&str, &str, &str)]) -> Finding {
    match settings.iter().find(|(_, value, safe)| value != safe) {
        None => Topic::Persistence.ok("every commit is synced, so locks and data survive a restart or a loss of power"),
        Some((name, value, safe)) => Topic::Persistence.warning(
            format_args!("with {name} = {value}, a crash can forget recent writes, and locks whose holders still run"),
            format_args!("set {name} = {safe}, or fence the data"),
        ),
    }
}

fn replication(waits: bool, has_replicas: bool, remedy: &str) -> Finding {
    match (waits, has_replicas) {
        (true, true) => Topic::Replicas.ok("commits wait for a replica, so a failover to that one loses nothing"),
        (true, false) => Topic::Replicas.warning("commits wait for a replica, and none is connected", "bring the replica back"),
        (false, true) => Topic::Replicas.warning(
            "commits do not wait for the replicas, so a failover can lose recent writes and give a lock two holders",
            format_args!("{remedy}, or fence the data"),
        ),
        (false, false) => Topic::Replicas.ok("none is connected, so no failover can lose a lock"),
    }
}

fn read_only() -> Finding {
    Topic::Replicas.danger(
        "this server is a replica or read-only",
        "connect to the primary",
    )
}

fn or_unknown(topic: Topic, finding: Result<Finding, Error>) -> Finding {
    finding
        .unwrap_or_else(|error| topic.unknown(error, "run the check as a user who may read this"))
}
