//! Looking at locks from outside, and evicting a holder.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::Ticket;
use crate::protocol::lock::{Answer, Request, Snapshot};
use crate::support::clock::millis;
use crate::support::metrics::{call_span, traced};
use crate::support::name::check_name;
use crate::{Client, Error, ErrorKind, Result};

/// How many locks a listing reads at once.
const PARALLEL_READS: usize = 32;

/// Who holds a lock and who waits for it. It serializes as `leasehold status --json` prints it.
///
/// # Example
///
/// ```
/// # async fn example(client: leasehold::Client) -> leasehold::Result<()> {
/// let lock = client.status("deploy").await?;
/// for ticket in lock.holders.iter().chain(&lock.waiters) {
///     println!("{} (pid {}): {}", ticket.host, ticket.pid, ticket.mode);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LockStatus {
    /// The lock's name.
    pub name: String,
    /// In the order of their grants.
    pub holders: Vec<Ticket>,
    /// The first 1,000, in the order in which they will be served.
    pub waiters: Vec<Ticket>,
    /// How many wait behind those that are listed.
    pub more_waiters: usize,
}

/// What a request is waiting for, as given to [`Lock::on_wait`](crate::Lock::on_wait). It
/// displays as one line for people, safe for a terminal.
///
/// See the example of [`Lock`](crate::Lock#example).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// The lock's name.
    pub name: String,
    /// The holder that has had the lock longest.
    pub holder: Option<Ticket>,
    /// The waiters before this one.
    pub ahead: usize,
    /// All waiters, this one too.
    pub waiters: usize,
}

impl Error {
    /// For [`Busy`](ErrorKind::Busy), who held the lock when the wait ended, the oldest first.
    ///
    /// It is empty for any other error, for a full queue, and if the store named nobody. Of holders
    /// that share the lock, it has only the oldest if the store was slow to list them.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let client = leasehold::Client::connect("memory://").await?;
    /// let lease = client.lock("deploy").label("release 4.2").acquire().await?;
    /// let busy = client.lock("deploy").no_wait().acquire().await.unwrap_err();
    /// assert_eq!(busy.holders()[0].label, "release 4.2");
    /// # Ok(()) }
    /// ```
    pub fn holders(&self) -> &[Ticket] {
        self.holders_as::<Vec<Ticket>>().map_or(&[], Vec::as_slice)
    }
}

impl Waiting {
    /// The holders, if there can be more than the one that is known and they can be read in time.
    pub(super) async fn all_holders(&self, client: &Client, until: Instant) -> Vec<Ticket> {
        if (self.holder.as_ref()).is_none_or(|holder| holder.mode.is_alone()) {
            return Vec::new();
        }
        match timeout_at(until, client.snapshot(&self.name)).await {
            Ok(Ok(snapshot)) => snapshot.holders,
            _ => Vec::new(),
        }
    }
}

impl Client {
    /// Reads who holds the lock `name` and who waits for it. Cancelling has no effect.
    ///
    /// ```
    /// # async fn example(client: leasehold::Client) -> leasehold::Result<()> {
    /// for holder in client.status("deploy").await?.holders {
    ///     println!("{} has held it for {:?}", holder.host, holder.age);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn status(&self, name: &str) -> Result<LockStatus> {
        let lock = traced(call_span!("lock.status", self, name), self.snapshot(name)).await?;
        Ok(LockStatus {
            name: name.to_owned(),
            holders: lock.holders,
            waiters: lock.waiters,
            more_waiters: lock.more_waiters,
        })
    }

    pub(crate) async fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let (locks, key) = (&self.store().locks, self.group_key(super::NAME, name)?);
        let read = self.retry().read(|until| locks.read(&key, until)).await;
        read.map_err(|error| error.context(format_args!("lock {name:?}")))
    }

    /// Lists the locks that are held or waited for, by name.
    ///
    /// It reads the store in small steps, each under the client's timeout, so the list is no
    /// picture of a single moment. Cancelling has no effect.
    ///
    /// ```
    /// # async fn example(client: leasehold::Client) -> leasehold::Result<()> {
    /// for lock in client.locks().await? {
    ///     println!("{}: {} waiting", lock.name, lock.waiters.len());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn locks(&self) -> Result<Vec<LockStatus>> {
        self.locks_with_prefix("").await
    }

    /// Like [`locks`](Self::locks), for the names that start with `prefix`, which is plain text.
    ///
    /// ```
    /// # async fn example(client: leasehold::Client) -> leasehold::Result<()> {
    /// println!("{} imports are running", client.locks_with_prefix("import:").await?.len());
    /// # Ok(()) }
    /// ```
    pub async fn locks_with_prefix(&self, prefix: &str) -> Result<Vec<LockStatus>> {
        traced(call_span!("lock.list", self, prefix), self.list(prefix)).await
    }

    async fn list(&self, start: &str) -> Result<Vec<LockStatus>> {
        let (prefix, mut under) = (self.prefix(), [self.prefix(), start].concat());
        if !start.is_empty() {
            check_name("prefix", start)?;
            // A store lists the keys that are longer, and the start itself may be a name.
            under.pop();
        }
        let keys = self.store().locks.list(&under, self.timeout()).await?;
        let names: BTreeSet<String> = keys
            .iter()
            .filter_map(|key| key.strip_prefix(prefix))
            .filter(|name| name.starts_with(start))
            .map(String::from)
            .collect();
        let reads = names.into_iter().map(|name| async move {
            match self.status(&name).await {
                // The name has become a data key since it was last a lock.
                Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
                status => status.map(|status| Some(status).filter(LockStatus::is_in_use)),
            }
        });
        let statuses: Vec<_> = stream::iter(reads)
            .buffered(PARALLEL_READS)
            .try_collect()
            .await?;
        Ok(statuses.into_iter().flatten().collect())
    }

    /// Tells the holder with this token to stop, and returns it. It hears at its next renewal.
    /// The lock passes on when it has let go or its lease has run out, so two never overlap.
    ///
    /// Fails with [`NotFound`](ErrorKind::NotFound) if no holder has the token, so it cannot hit
    /// the next holder. If cancelled, the eviction may still happen.
    ///
    /// ```
    /// # async fn example(client: leasehold::Client) -> leasehold::Result<()> {
    /// let holders = client.status("deploy").await?.holders;
    /// if let Some(token) = holders.first().and_then(|holder| holder.token) {
    ///     client.evict("deploy", token).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn evict(&self, name: &str, token: u64) -> Result<Ticket> {
        let span = call_span!("lock.evict", self, name);
        traced(span, self.evict_holder(name, token, false)).await
    }

    /// Like [`evict`](Self::evict), but passes the lock on at once. Until its next renewal the
    /// old holder runs beside the new one, and only fencing stops its writes.
    ///
    /// If cancelled, the eviction may still happen.
    ///
    /// ```
    /// # async fn example(client: leasehold::Client, token: u64) -> leasehold::Result<()> {
    /// let old = client.evict_now("deploy", token).await?;
    /// println!("{} may still be running", old.host);
    /// # Ok(()) }
    /// ```
    pub async fn evict_now(&self, name: &str, token: u64) -> Result<Ticket> {
        let span = call_span!("lock.evict", self, name);
        traced(span, self.evict_holder(name, token, true)).await
    }

    async fn evict_holder(&self, name: &str, token: u64, at_once: bool) -> Result<Ticket> {
        let key = self.group_key(super::NAME, name)?;
        let locks = &self.store().locks;
        let deadline = self.deadline();
        let retry = || crate::support::retry::Retry::ending_at(deadline);
        // Reading first lets a replay that finds the holder gone still give the first answer.
        let holders = retry().read(|until| locks.read(&key, until)).await?.holders;
        let holder = holders
            .into_iter()
            .find(|holder| holder.token == Some(token))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::NotFound,
                    format!("no holder of lock {name:?} has token {token}"),
                )
            })?;
        let request = Request::Evict { token, at_once };
        let answer = retry()
            .write(|until| locks.step(&key, &request, until))
            .await?;
        tracing::info!(lock = name, token, at_once, "evicted");
        Ok(match answer {
            Answer::Evicted(holder) => holder,
            // A Redlock node that has not answered may still have the ticket.
            Answer::Done if !at_once => Ticket {
                evicted: true,
                ..holder
            },
            _ => Ticket {
                evicted: true,
                expires_in: Duration::ZERO,
                ..holder
            },
        })
    }
}

impl LockStatus {
    fn is_in_use(&self) -> bool {
        !self.holders.is_empty() || !self.waiters.is_empty()
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lock {:?} is ", self.name)?;
        match &self.holder {
            None => write!(f, "contended")?,
            Some(holder) if holder.never_expires() => write!(
                f,
                "held by another program, whose key never expires (unless the key is data, and no lock)"
            )?,
            Some(holder) if holder.foreign => {
                write!(
                    f,
                    "held by another program, whose key expires in {}",
                    rough(holder.expires_in)
                )?;
            }
            Some(holder) => {
                write!(
                    f,
                    "held by {} (pid {}",
                    holder.host.escape_debug(),
                    holder.pid
                )?;
                if !holder.label.is_empty() {
                    write!(f, ", {:?}", holder.label)?;
                }
                write!(f, ") for {}", rough(holder.age))?;
            }
        }
        match self.waiters {
            0 => Ok(()),
            waiters => write!(f, "; {waiters} waiting"),
        }
    }
}

/// A duration at the precision that a person cares about.
fn rough(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(match duration.as_secs() {
        0 => Duration::from_millis(millis(duration)),
        seconds @ ..600 => Duration::from_secs(seconds),
        seconds => Duration::from_secs(seconds - seconds % 60),
    })
}
