//! One node of a Redlock quorum.
//!
//! A call returns at a majority, while its requests to slower nodes go on in the background. One
//! owner's requests reach a node in order, so that a release never overtakes its grant.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{Address, LockCall, Redis};
use crate::protocol::lock::{Answer, Request};
use crate::support::batch::{self, Batcher};
use crate::support::retry::{PATIENCE, after};
use crate::support::sync::Mutex;
use crate::{Error, ErrorKind, Result};

pub(super) struct Voter {
    pub address: Address,
    pub redis: Arc<Redis>,
    pub max_lease: Duration,
    by_owner: Batcher<BoxFuture<'static, ()>>,
    /// When the first request was made that came after the node's last answer.
    asked_since: Arc<Mutex<Option<Instant>>>,
}

impl batch::Job for BoxFuture<'static, ()> {
    const MAX_JOBS: usize = 1;
}

/// One run of a server, from its start to its end.
pub(super) struct Run {
    pub id: String,
    /// It has been up for at least this long.
    pub uptime: Duration,
}

impl Voter {
    pub fn new(address: Address, redis: Redis, max_lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            address,
            redis: Arc::new(redis),
            max_lease,
            by_owner: Batcher::default(),
            asked_since: Arc::default(),
        })
    }

    /// For how long the node has owed an answer.
    pub fn silence(&self) -> Duration {
        self.asked_since
            .lock()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub async fn run(&self, until: Instant) -> Result<Run> {
        self.parse_run(&self.redis.server_info(until).await?)
    }

    fn parse_run(&self, info: &redis::InfoDict) -> Result<Run> {
        let run = info.get("run_id").zip(info.get::<i64>("uptime_in_seconds"));
        let Some((id, seconds)) = run else {
            return Err(Error::unsupported(format!(
                "Redis at {} does not tell its uptime, which Redlock needs",
                self.address
            )));
        };
        let Ok(seconds) = u64::try_from(seconds) else {
            return Err(Error::unavailable(format!(
                "the clock of Redis at {} has gone back to before the server's start, so it has no vote",
                self.address
            )));
        };
        // The server subtracts whole seconds, so its figure may be up to one too high.
        let uptime = Duration::from_secs(seconds.saturating_sub(1));
        Ok(Run { id, uptime })
    }

    /// Asks for a grant, and gives the answer with the id of the server's run. A node that has
    /// restarted may have forgotten a lease that still runs, so it has no vote until that is over.
    pub fn vote(
        self: Arc<Self>,
        key: &str,
        owner: &str,
        join: Request,
        until: Instant,
    ) -> impl Future<Output = Result<(Answer, String)>> + use<> {
        let (voter, key) = (self.clone(), key.to_owned());
        self.in_order(owner, until, async move {
            if Instant::now() >= until {
                return Err(voter.silent());
            }
            let (answer, info) = voter.redis.join_with_info(&key, &join, until).await?;
            let run = voter.parse_run(&info)?;
            if run.uptime < voter.max_lease {
                let [uptime, max_lease] = [run.uptime, voter.max_lease].map(humantime::format_duration);
                let address = &voter.address;
                return Err(Error::unavailable(format!(
                    "Redis at {address} restarted {uptime} ago, and has no vote until it has been up for max_lease ({max_lease})"
                )));
            }
            Ok((answer, run.id))
        })
    }

    /// The request is sent whether or not the future is awaited.
    pub fn call(
        self: &Arc<Self>,
        key: &str,
        owner: &str,
        call: LockCall,
        until: Instant,
    ) -> impl Future<Output = Result<Answer>> + use<> {
        let (voter, key) = (self.clone(), key.to_owned());
        let is_removal = matches!(
            call,
            LockCall::Withdraw { .. } | LockCall::Step(Request::Leave(_))
        );
        // A removal is worth sending late, until the ticket has run out by itself. Without that end,
        // each poll of a waiter would leave a second's work behind for a silent node.
        let useful_until = if is_removal {
            after(self.max_lease)
        } else {
            until
        };
        self.in_order(owner, until, async move {
            if Instant::now() >= useful_until {
                return Err(voter.silent());
            }
            voter
                .redis
                .call(
                    &key,
                    &call,
                    if is_removal { after(PATIENCE) } else { until },
                )
                .await
        })
    }

    fn in_order<T, F>(
        &self,
        owner: &str,
        until: Instant,
        request: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let asked_since = self.asked_since.clone();
        let request = async move {
            asked_since.lock().get_or_insert_with(Instant::now);
            let outcome = request.await;
            if outcome.is_ok() {
                *asked_since.lock() = None;
            }
            drop(answer.send(outcome));
        };
        // If the queue is full, the request is dropped and the node counts as silent.
        let _ = self
            .by_owner
            .push(owner, Box::pin(request), async |mut batch| {
                while batch.next_round() {
                    join_all(batch.jobs.drain(..)).await;
                }
            });
        let silent = self.silent();
        async move {
            timeout_at(until, answered)
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or(Err(silent))
        }
    }

    fn silent(&self) -> Error {
        Error::new(
            ErrorKind::Unknown,
            format!("Redis at {} does not answer", self.address),
        )
    }
}
