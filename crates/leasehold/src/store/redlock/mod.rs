//! Redlock: an exclusive lock on a majority of independent Redis primaries.
//!
//! Each node runs the ordinary lock script, with no queue. An acquisition has two rounds. First
//! each node grants with a token of its own. Then the greatest of a majority's tokens is written
//! back to a majority. Any later majority shares a node with that one, so its token is greater.
//! The time that this takes counts against the lease as on any store: from before the first request.

mod attempt;
mod doctor;
mod poll;
mod reads;
mod voter;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::poll::Poll;
use self::voter::Voter;
use super::redis::{Access, Address, LockCall, REDIS_PORT, Redis};
use super::url::bad;
use super::{Open, StoreUrl};
use crate::protocol::store::{Connections, LockStore, Store};
use crate::support::clock::millis;

use crate::protocol::lock::{Answer, Join, Request, Snapshot};
use crate::support::retry::SHORTEST_REQUEST;
use crate::{Error, Result};

const DEFAULT_MAX_LEASE: Duration = Duration::from_secs(30);
const FEWEST_NODES: usize = 3;
/// Once a majority has answered, this is how long the other nodes are waited for, where their
/// answers matter: to break a tie, or because the process may be about to exit.
const LINGER: Duration = Duration::from_millis(20);
/// How much longer they are waited for, if the holder cannot be found without them.
const LINGER_IN_DOUBT: Duration = Duration::from_millis(700);

pub(super) struct Redlock {
    voters: Vec<Arc<Voter>>,
    max_lease: Duration,
    /// Numbers the attempts. It stands in for the ticket's beat, so that a request of one attempt
    /// cannot hit the next, however late it arrives.
    attempts: AtomicU64,
}

pub(super) fn opener(mut url: StoreUrl) -> Result<Open> {
    let max_lease = url.take_duration("max_lease")?.unwrap_or(DEFAULT_MAX_LEASE);
    let addresses = Address::list(&url, REDIS_PORT)?;
    let path = url.path.clone();
    let access = Arc::new(Access::new(&mut url, &path)?);
    url.finish()?;
    let mut seen = HashSet::new();
    if let Some(twice) = addresses.iter().find(|address| !seen.insert(*address)) {
        return Err(bad(format!("the node {twice} is listed twice")));
    }
    if addresses.len() < FEWEST_NODES {
        return Err(bad(format!(
            "Redlock needs at least {FEWEST_NODES} independent nodes"
        )));
    }
    Ok(Box::new(move |inbox| {
        let voter = |address: &Address| {
            let redis = Redis::single(address.clone(), access.clone(), inbox.clone());
            Voter::new(address.clone(), redis, max_lease)
        };
        let redlock = Arc::new(Redlock {
            voters: addresses.iter().map(voter).collect(),
            max_lease,
            attempts: AtomicU64::new(0),
        });
        Store {
            name: "Redlock",
            connections: redlock.clone(),
            doctor: redlock.clone(),
            #[cfg(feature = "bench")]
            bench: (redlock.voters.iter())
                .map(|voter| voter.redis.clone() as _)
                .collect(),
            locks: redlock,
            updates: None,
            counters: None,
            stock: None,
        }
    }))
}

#[async_trait]
impl Connections for Redlock {
    async fn connect(&self, until: Instant) -> Result<()> {
        let mut poll = Poll::new(&self.voters, |voter| async move { voter.run(until).await });
        poll.gather(|_| false, Some(LINGER)).await;
        poll.need_quorum()?;
        check_distinct(poll.answers.iter().map(|(voter, run)| (&**voter, &*run.id)))
    }
}

impl Redlock {
    fn quorum(&self) -> usize {
        self.voters.len() / 2 + 1
    }

    /// Sends a call about an existing ticket to all nodes. It is `Gone` only if the ticket cannot
    /// be on a majority.
    async fn decide(
        &self,
        key: &str,
        owner: &str,
        call: LockCall,
        linger: Option<Duration>,
        until: Instant,
    ) -> Result<Answer> {
        let mut poll = Poll::new(&self.voters, |voter| {
            voter.call(key, owner, call.clone(), until)
        });
        let gone = |poll: &Poll<Answer>| {
            poll.values()
                .filter(|answer| **answer == Answer::Gone)
                .count()
        };
        let is_kept = |poll: &Poll<Answer>| poll.answers.len() - gone(poll) >= self.quorum();
        let is_gone = |poll: &Poll<Answer>| gone(poll) > self.voters.len() - self.quorum();
        let prompt = self
            .voters
            .iter()
            .filter(|voter| voter.silence() < LINGER)
            .count();
        let is_decided = |poll: &Poll<Answer>| match linger {
            None => is_kept(poll) || is_gone(poll),
            // Nodes that were silent before are not worth lingering for.
            Some(_) => poll.answers.len() >= prompt.max(self.quorum()),
        };
        poll.gather(is_decided, linger).await;
        if matches!(&call, LockCall::Step(Request::Leave(leave)) if leave.token != 0) {
            // A holder is told whether it had its majority, so a tie is worth a longer wait.
            let is_known = |poll: &Poll<Answer>| {
                is_kept(poll) || is_gone(poll) || poll.answers.len() >= prompt
            };
            poll.gather(is_known, Some(SHORTEST_REQUEST)).await;
        }
        let evicted = |poll: &Poll<Answer>| {
            let is_evicted = |answer: &&Answer| matches!(answer, Answer::Evicted(_));
            poll.values().find(is_evicted).cloned()
        };
        if matches!(&call, LockCall::Step(Request::Evict { .. })) {
            // A holder runs on until its next renewal, even if only one node still has its ticket.
            let is_found = |poll: &Poll<Answer>| evicted(poll).is_some();
            poll.gather(is_found, Some(LINGER_IN_DOUBT)).await;
            if gone(&poll) == self.voters.len() {
                return Ok(Answer::Gone);
            }
        } else if is_gone(&poll) {
            return Ok(Answer::Gone);
        }
        // A removal needs no majority of tickets: it is enough that a majority has none now.
        if linger.is_some() {
            poll.need_quorum()?;
        } else if !is_kept(&poll) {
            return Err(poll.no_quorum());
        }
        Ok(evicted(&poll).unwrap_or(Answer::Done))
    }
}

#[async_trait]
impl LockStore for Redlock {
    async fn step(&self, key: &str, request: &Request, until: Instant) -> Result<Answer> {
        let (owner, linger) = match request {
            Request::Join(Join { lease_ms, .. }) | Request::Renew { lease_ms, .. }
                if *lease_ms > millis(self.max_lease) =>
            {
                return Err(Error::invalid(format!(
                    "a lease of {} is longer than this store's max_lease of {}",
                    humantime::format_duration(Duration::from_millis(*lease_ms)),
                    humantime::format_duration(self.max_lease)
                )));
            }
            Request::Join(join) => return self.join(key, join, until).await,
            Request::Renew { owner, .. } => (&**owner, None),
            Request::Leave(leave) => (&*leave.owner, Some(LINGER)),
            Request::Evict { .. } => ("", Some(LINGER)),
        };
        self.decide(key, owner, LockCall::Step(request.clone()), linger, until)
            .await
    }

    fn longest_lease(&self) -> Duration {
        self.max_lease
    }

    async fn read(&self, key: &str, until: Instant) -> Result<Snapshot> {
        Ok(Snapshot {
            holders: self.holder(key, until).await?.into_iter().collect(),
            ..Snapshot::default()
        })
    }

    async fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<String>> {
        self.keys(prefix, timeout).await
    }
}

/// Two names for one server would give it two votes.
fn check_distinct<'a>(runs: impl Iterator<Item = (&'a Voter, &'a str)> + Clone) -> Result<()> {
    for (index, (voter, run)) in runs.clone().enumerate() {
        if let Some((twin, _)) = runs.clone().take(index).find(|(_, other)| *other == run) {
            return Err(bad(format!(
                "{} and {} are the same node, listed twice",
                twin.address, voter.address
            )));
        }
    }
    Ok(())
}
