//! What `leasehold bench` needs beyond the public API: a store's plain commands, to measure the
//! tools against. It is no part of that API, and may change in any release.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::id::random_id;
use crate::stock::counter::parse_count;
use crate::tries::after;
use crate::{Client, Error, ErrorKind, Result};

#[async_trait]
pub(crate) trait BenchStore: Send + Sync {
    /// The kind of store, for people.
    fn name(&self) -> &'static str;

    fn plain(self: Arc<Self>) -> Result<Arc<dyn PlainStore>>;

    /// Deletes whatever is kept under a name that starts with `prefix`.
    async fn erase(&self, prefix: &str, until: Instant) -> Result<()>;
}

/// Reads and writes of existing keys, with no receipt and no protection.
#[async_trait]
pub(crate) trait PlainStore: Send + Sync {
    async fn get(&self, key: &str, until: Instant) -> Result<Option<Vec<u8>>>;

    async fn set(&self, key: &str, value: &str, until: Instant) -> Result<()>;

    /// Opens a connection that belongs to no pool.
    async fn connect(self: Arc<Self>, until: Instant) -> Result<Box<dyn PlainConnection>>;
}

#[async_trait]
pub(crate) trait PlainConnection: Send {
    /// One pass of the textbook loop, which writes what [`one_less`] gives.
    async fn try_take(&mut self, key: &str, until: Instant) -> Result<Pass>;
}

/// How one pass of the textbook loop has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// One was taken.
    Taken,
    /// The count is zero.
    SoldOut,
    /// Another writer came first.
    Conflict,
}

/// The text of the count after a take, or `None` if it is sold out.
pub(crate) fn one_less(stored: Option<Vec<u8>>) -> Result<Option<String>> {
    let count = count(stored)?;
    Ok((count > 0).then(|| (count - 1).to_string()))
}

fn count(stored: Option<Vec<u8>>) -> Result<i64> {
    parse_count(&stored.ok_or_else(|| Error::new(ErrorKind::NotFound, "the count is gone"))?)
}

/// A random prefix for names that nobody else uses. Nothing outside it can be erased.
#[derive(Debug)]
pub struct Scratch {
    client: Client,
    prefix: String,
}

impl Scratch {
    /// Picks the prefix, and asks nothing of the store.
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            prefix: format!("leasehold-bench-{}:", &random_id()?[..12]),
        })
    }

    /// What the names start with, after the URL's own prefix.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The kind of store, such as "Redis Cluster".
    pub fn store_name(&self) -> &'static str {
        self.client.shared.store.clone().bench().name()
    }

    /// Whether the store keeps anything but locks.
    pub fn keeps_values(&self) -> bool {
        plain(&self.client).is_ok()
    }

    /// Deletes the keys, values and locks under the prefix. Cancelling leaves some of them.
    pub async fn erase(&self) -> Result<()> {
        let prefix = self.client.key("prefix", &self.prefix)?;
        let store = self.client.shared.store.clone().bench();
        // An attempt starts its search anew, so the first gets all the time that there is.
        let tries = self.client.tries().patience(self.client.shared.timeout);
        tries
            .repeat_harmless(|until| store.erase(&prefix, until))
            .await
    }
}

/// Reads a count with one plain command.
pub async fn get(client: &Client, name: &str) -> Result<i64> {
    let (store, key) = (plain(client)?, client.key("key", name)?);
    let get = |until| store.get(&key, until);
    count(client.tries().repeat_harmless(get).await?)
}

/// Overwrites a count with one plain command. If it is cancelled, that may still happen.
pub async fn set(client: &Client, name: &str, count: i64) -> Result<()> {
    let (store, key) = (plain(client)?, client.key("key", name)?);
    let value = count.to_string();
    let set = |until| store.set(&key, &value, until);
    client.tries().repeat(set).await
}

fn plain(client: &Client) -> Result<Arc<dyn PlainStore>> {
    client.shared.store.clone().bench().plain()
}

/// The textbook optimistic loop, on a connection of its own.
pub struct WatchLoop {
    client: Client,
    connection: Box<dyn PlainConnection>,
}

impl WatchLoop {
    /// Connects as `client` does. Cancelling leaves nothing open.
    pub async fn connect(client: &Client) -> Result<Self> {
        let connection = plain(client)?.connect(after(client.shared.timeout)).await?;
        Ok(Self {
            client: client.clone(),
            connection,
        })
    }

    /// Tries once to take one from a count. After an error or a cancel, drop the loop.
    pub async fn try_take(&mut self, name: &str) -> Result<Pass> {
        let key = self.client.key("key", name)?;
        let until = after(self.client.shared.timeout);
        self.connection.try_take(&key, until).await
    }
}
