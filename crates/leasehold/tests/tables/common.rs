//! What the tests of tables and fences share.

use std::any::Any;
use std::fmt::Debug;
use std::time::Duration;

pub use leasehold::sql::{Changes, DeleteOutcome, SaveOutcome, Table};
pub use leasehold::{Client, ErrorKind, Lease};
pub use sqlx::Row;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
pub use testkit::{Kind, Store};

pub type Db = super::Db;
pub type Pool = sqlx::Pool<Db>;
pub type Transaction = sqlx::Transaction<'static, Db>;
/// A row of `pages`: id, body, views and version.
pub type Page = (i64, String, i64, i64);

/// A deadline that a busy machine does not reach.
pub const AMPLE: Duration = Duration::from_secs(60);

/// A pool as its user would set it up.
pub async fn pool_of(url: &str, size: u32) -> Pool {
    let mut options: <<Db as sqlx::Database>::Connection as sqlx::Connection>::Options =
        url.parse().unwrap();
    let any: &mut dyn Any = &mut options;
    if let Some(options) = any.downcast_mut::<PgConnectOptions>() {
        *options = options.clone().extra_float_digits(None);
    }
    if let Some(options) = any.downcast_mut::<SqliteConnectOptions>() {
        *options = options
            .clone()
            .create_if_missing(true)
            .pragma("journal_mode", "wal")
            .pragma("synchronous", "off");
    }
    sqlx::pool::PoolOptions::new()
        .max_connections(size)
        .connect_with(options)
        .await
        .unwrap()
}

/// Makes the table `pages`, whose rows 1 and 2 are at version 1.
pub async fn pages(store: &Store) -> (Table, Pool) {
    store.sql(
        "CREATE TABLE pages (id BIGINT PRIMARY KEY, body VARCHAR(200) NOT NULL, views BIGINT NOT NULL, version BIGINT NOT NULL);
         INSERT INTO pages VALUES (1, 'first', 0, 1), (2, 'other', 0, 1)",
    );
    (
        Table::new("pages", ["id"], "version").unwrap(),
        pool_of(&store.url(), 8).await,
    )
}

/// The cells of a query's rows, parted by spaces.
pub fn cells(store: &Store, query: &str) -> String {
    let cells = store.sql(query).concat().into_iter();
    cells
        .map(|cell| cell.unwrap_or("NULL".into()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Body, views and version of page 1.
pub fn page(store: &Store) -> String {
    cells(store, "SELECT body, views, version FROM pages WHERE id = 1")
}

pub fn view((_, _, views, _): Page) -> Changes<'static, Db> {
    Changes::new().set("views", views + 1)
}

pub async fn execute(tx: &mut Transaction, text: &str) -> sqlx::Result<()> {
    sqlx::raw_sql(sqlx::AssertSqlSafe(text))
        .execute(&mut **tx)
        .await
        .map(drop)
}

pub async fn views(tx: &mut Transaction) -> i64 {
    let read = sqlx::raw_sql("SELECT views FROM pages WHERE id = 1").fetch_one(&mut **tx);
    read.await.unwrap().get(0)
}

#[track_caller]
pub fn assert_saved(outcome: leasehold::Result<SaveOutcome<Db>>, expected: i64) {
    assert!(
        matches!(outcome, Ok(SaveOutcome::Saved { version, .. }) if version == expected),
        "{outcome:?}"
    );
}

/// Checks the kind of a failure, and that its message holds `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: leasehold::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected {kind:?} with {words:?}, got {error:?}"
    );
}

/// Locks in a Redis, apart from the data.
pub struct Locks {
    pub client: Client,
    store: Store,
}

impl Locks {
    pub async fn start() -> Self {
        let store = Store::start(Kind::Redis);
        let client = Client::builder(&store.url())
            .timeout(AMPLE)
            .connect()
            .await
            .unwrap();
        Self { client, store }
    }

    /// A lock whose holder, like a frozen one, does not notice when it is overtaken.
    pub fn lock(&self, name: &str) -> leasehold::Lock {
        self.client
            .lock(name)
            .fixed_lease(Duration::from_secs(3600))
    }

    pub async fn hold(&self, name: &str) -> Lease {
        self.lock(name).acquire().await.unwrap()
    }

    /// Ends every lease in the store, with no word to its holder.
    pub fn expire_all(&self) {
        self.store.wipe();
    }

    pub async fn overtake(&self, name: &str) -> Lease {
        self.expire_all();
        self.hold(name).await
    }

    /// A lease whose client soon gives up.
    pub async fn hold_impatiently(&self, name: &str, shared: bool) -> Lease {
        let client = Client::builder(&self.store.url()).timeout(Duration::from_secs(4));
        let lock = client.connect().await.unwrap().lock(name);
        if shared { lock.shared() } else { lock }
            .acquire()
            .await
            .unwrap()
    }
}

pub async fn fenced(pool: &Pool, lease: &Lease) -> leasehold::Result<Transaction> {
    let mut tx = pool.begin().await.unwrap();
    lease.fence(&mut tx).await.map(|()| tx)
}

/// Commits a transaction that only fences.
pub async fn visit(pool: &Pool, lease: &Lease) -> leasehold::Result<()> {
    fenced(pool, lease).await?.commit().await.unwrap();
    Ok(())
}

/// The SQL block in a page of the manual that starts with the comment `-- {title}`.
pub fn documented(page: &str, title: &str) -> String {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let (_, block) = text.split_once(&format!("```sql\n-- {title}\n")).unwrap();
    block.split_once("```").unwrap().0.to_owned()
}

pub fn product(store: &Store) -> &'static str {
    match store.kind() {
        Kind::Sqlite => "SQLite",
        Kind::Postgres => "PostgreSQL",
        _ => "MySQL and MariaDB",
    }
}
