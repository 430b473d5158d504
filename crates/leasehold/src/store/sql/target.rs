//! From a URL to an open connection.

use std::fmt;
use std::str::FromStr;

use sqlx::ConnectOptions;
use tokio::time::{Instant, timeout_at};

use super::{Connection, Dialect, Failure};
use crate::store::url::{Scheme, StoreUrl, bad};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Target {
    pub options: Options,
    /// The URL with no credentials.
    description: String,
}

#[derive(Clone)]
pub(super) enum Options {
    #[cfg(feature = "sqlite")]
    Sqlite(Box<sqlx::sqlite::SqliteConnectOptions>),
    #[cfg(feature = "postgres")]
    Postgres(Box<sqlx::postgres::PgConnectOptions>),
    #[cfg(feature = "mysql")]
    Mysql(Box<sqlx::mysql::MySqlConnectOptions>),
}

impl Target {
    pub fn new(url: StoreUrl) -> Result<Self> {
        let description = url.to_string();
        let options = match url.scheme {
            #[cfg(feature = "sqlite")]
            Scheme::Sqlite => {
                let options = sqlite::options(&url)?;
                let description = format!("the SQLite file {:?}", options.get_filename());
                return Ok(Self {
                    options: Options::Sqlite(Box::new(options)),
                    description,
                });
            }
            #[cfg(feature = "postgres")]
            Scheme::Postgres => {
                let known = "sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcert ssl-cert sslkey ssl-key \
                             statement-cache-capacity host hostaddr port dbname user password application_name options";
                let options: sqlx::postgres::PgConnectOptions =
                    driver_options(url, "postgres", known)?;
                // PgBouncer refuses this start-up parameter, and we read no floats.
                Options::Postgres(Box::new(options.extra_float_digits(None)))
            }
            #[cfg(feature = "mysql")]
            Scheme::Mysql => {
                let known = "sslmode ssl-mode sslca ssl-ca sslcert ssl-cert sslkey ssl-key tls-sni-servername \
                             charset collation statement-cache-capacity socket timezone time-zone";
                Options::Mysql(Box::new(driver_options(url, "mysql", known)?))
            }
            _ => return Err(crate::store::not_built(&url)),
        };
        Ok(Self {
            options,
            description,
        })
    }

    pub fn dialect(&self) -> Dialect {
        match self.options {
            #[cfg(feature = "sqlite")]
            Options::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            Options::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Options::Mysql(_) => Dialect::Mysql,
        }
    }

    pub async fn connect(&self, until: Instant) -> Result<Connection> {
        match timeout_at(until, self.open()).await {
            Ok(connection) => {
                connection.map_err(|error| Failure::of(&error, self).error.harmless())
            }
            Err(_) => Err(self.slow_to_connect()),
        }
    }

    pub fn slow_to_connect(&self) -> Error {
        Error::unavailable(match self.dialect() {
            Dialect::Sqlite => format!("{self} stays locked"),
            _ => format!("{self} does not answer"),
        })
    }

    async fn open(&self) -> sqlx::Result<Connection> {
        match &self.options {
            #[cfg(feature = "sqlite")]
            Options::Sqlite(options) => sqlite::connect(options).await.map(Connection::Sqlite),
            #[cfg(feature = "postgres")]
            Options::Postgres(options) => options.connect().await.map(Connection::Postgres),
            #[cfg(feature = "mysql")]
            Options::Mysql(options) => {
                let mut connection = Connection::Mysql(options.connect().await?);
                // The default level takes gap locks, on which unrelated inserts deadlock.
                connection.run("SET autocommit = 1; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".into()).await?;
                Ok(connection)
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Hands the URL to its driver, which would ignore an option that is not among the `known`.
fn driver_options<O>(mut url: StoreUrl, scheme: &str, known: &str) -> Result<O>
where
    O: ConnectOptions + FromStr<Err = sqlx::Error>,
{
    let is_known = |name: &str| {
        known
            .split(' ')
            .any(|option| option == name || name.starts_with(&format!("{option}[")))
    };
    let passed: Vec<_> = url
        .options
        .extract_if(.., |(name, _)| is_known(name))
        .collect();
    url.finish(&format!("prefix, {}", known.replace(' ', ", ")))?;
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(passed)
        .finish();
    let login = url
        .credentials
        .map(|credentials| credentials.replace('#', "%23") + "@")
        .unwrap_or_default();
    let options = O::from_str(&format!(
        "{scheme}://{login}{}{}?{query}",
        url.hosts, url.path
    ));
    // Statements hold users' values.
    Ok(options.map_err(bad)?.disable_statement_logging())
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::path::PathBuf;
    use std::time::Duration;

    use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
    use sqlx::{ConnectOptions, Executor, SqliteConnection};

    use crate::store::url::{StoreUrl, bad, decode};
    use crate::{Error, Result};

    /// SQLite waits this long for the file, and then the caller's own retries take over.
    const BUSY_TIMEOUT: Duration = Duration::from_millis(80);

    pub fn options(url: &StoreUrl) -> Result<SqliteConnectOptions> {
        url.finish("prefix")?;
        let path = match decode(&url.path)?.as_str() {
            "" => local_file()?,
            ":memory:" => {
                return Err(bad(
                    "a database in memory is shared with nobody; name a file",
                ));
            }
            path => match (path.strip_prefix("~/"), dirs::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => PathBuf::from(path),
            },
        };
        // Later connections must open the same file, whatever the working directory is by then.
        let path = std::path::absolute(&path).map_err(bad)?;
        if let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) {
            return Err(bad(format!("the folder {folder:?} does not exist")));
        }
        Ok(SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT)
            .disable_statement_logging())
    }

    fn local_file() -> Result<PathBuf> {
        let state = dirs::state_dir().or_else(dirs::data_local_dir);
        let folder = state
            .ok_or_else(|| bad("local needs a home folder; use sqlite://PATH"))?
            .join("leasehold");
        std::fs::create_dir_all(&folder)
            .map_err(|error| Error::unavailable(format!("cannot create {folder:?}: {error}")))?;
        Ok(folder.join("local.db"))
    }

    /// The switch to WAL ignores the busy timeout, so processes that open a new file together
    /// must try again by themselves.
    pub async fn connect(options: &SqliteConnectOptions) -> sqlx::Result<SqliteConnection> {
        loop {
            let opened = async {
                let mut connection = options.connect().await?;
                connection.execute("PRAGMA journal_mode = WAL").await?;
                Ok(connection)
            };
            match opened.await {
                Err(error) if super::Failure::of(&error, "").error.is_transient() => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(1..10))).await;
                }
                result => return result,
            }
        }
    }
}
