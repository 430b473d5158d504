//! Locks on Redis: the calls to `scripts/lock.lua`.

mod batch;
mod reply;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use redis::Cmd;
use tokio::time::Instant;

pub(super) use self::batch::Batches;

use self::reply::{Fields, answer, snapshot, unexpected};
use super::fault::Fault;
use super::keys::{literal_pattern, owner_of, side_key};
use super::node::Effect;
use super::script::{StaticScript, Written, script, with_fallback};
use super::topology::Topology;
use super::{Redis, parse};
use crate::Result;
use crate::protocol::lock::{Answer, Channel, LastWrites, Request, Snapshot};
use crate::protocol::store::LockStore;
use crate::support::clock::millis;
use crate::support::name::SIDE_MARK;
use crate::support::retry::{Retry, after};

static LOCK: StaticScript = script!("clock.lua", "lock.lua", "queue.lua", "step.lua");
static BATCH: StaticScript = script!("clock.lua", "lock_batch.lua");
/// How many keys one SCAN looks at.
const SCAN_STEP: usize = 1000;

/// What the script can be asked by Redlock.
#[derive(Clone)]
pub(in crate::store) enum LockCall {
    Step(Request),
    /// Gives a node's grant the token that the quorum chose, unless a later attempt has claimed it.
    Adopt {
        owner: String,
        token: u64,
        attempt: u64,
    },
    /// Takes back a node's grant, unless a later attempt has claimed it.
    Withdraw {
        owner: String,
        attempt: u64,
    },
}

struct LockKeys<'a> {
    name: &'a str,
    side: String,
    queue: String,
}

impl<'a> LockKeys<'a> {
    fn new(name: &'a str) -> Self {
        Self {
            name,
            side: side_key(name, ""),
            queue: side_key(name, ":queue"),
        }
    }

    fn all(&self) -> [&str; 3] {
        [self.name, &self.side, &self.queue]
    }
}

fn write_request(request: &Request, redisson_channel: &str, command: &mut Cmd) {
    match request {
        Request::Join(join) => command
            .arg((
                "join",
                &*join.owner,
                join.mode.encode(),
                join.lease_ms,
                join.beat,
            ))
            .arg((join.queue, join.place, &join.channel, &*join.identity)),
        Request::Renew {
            owner,
            token,
            lease_ms,
        } => command.arg(("renew", &**owner, token, lease_ms)),
        Request::Leave(leave) => command.arg((
            "leave",
            &*leave.owner,
            redisson_channel,
            leave.token,
            leave.resent,
        )),
        Request::Evict { token, at_once } => {
            command.arg(("evict", token, at_once, redisson_channel))
        }
    };
}

fn effect(request: &Request) -> Effect {
    match request {
        Request::Leave(_) => Effect::Removal,
        _ => Effect::Write,
    }
}

fn write_read(command: &mut Cmd) {
    command.arg("read");
}

#[async_trait]
impl LockStore for Redis {
    async fn step(&self, key: &str, request: &Request, until: Instant) -> Result<Answer> {
        let traffic = self.join_traffic(request);
        if let Some((_, true)) = traffic
            && let Some(answer) = self.step_in_batch(key, request, until).await?
        {
            return Ok(answer);
        }
        // Boxed, as most of a busy client's steps never get here.
        let answer = Box::pin(self.step_alone(key, request, until)).await?;
        if let (Answer::Gone, Request::Leave(leave)) = (&answer, request)
            && let Some((receipt, index)) = leave.evidence.receipt().filter(|_| leave.resent)
            && Box::pin(self.was_done_in_batch(&receipt, index, until)).await?
        {
            return Ok(Answer::Done);
        }
        Ok(answer)
    }

    async fn release_with(
        &self,
        key: &str,
        writes: &LastWrites<'_>,
        until: Instant,
    ) -> Result<Option<String>> {
        let (lock, receipt) = (
            LockKeys::new(key),
            side_key(key, &format!(":receipt:{}", writes.owner)),
        );
        let mut keys = [&lock.all()[..], &[&receipt]].concat();
        for other in writes.commands.iter().flat_map(|command| &command.keys) {
            self.check_slot(key, other)?;
            keys.push(other);
        }
        let arguments = |script: &mut Cmd| {
            script.arg((
                "commit",
                writes.owner,
                self.redisson_channel(key),
                millis(writes.receipt_life),
                writes.token,
            ));
            for command in &writes.commands {
                script.arg(command.words.len()).arg(&command.words);
            }
        };
        let Written { reply, replicated } =
            self.eval_replicated(&LOCK, &keys, arguments, until).await?;
        match Fields::open(reply)? {
            (word, mut fields) if word == "committed" => replicated.and(fields.next().map(Some)),
            (word, _) if word == "gone" => Ok(None),
            (word, _) => Err(unexpected(&word)),
        }
    }

    fn channel(&self, key: &str) -> Channel {
        self.open_channel(key).unwrap_or_default()
    }

    async fn listen(&self, key: &str, until: Instant) -> bool {
        self.subscribe(key, until).await
    }

    async fn read(&self, key: &str, until: Instant) -> Result<Snapshot> {
        snapshot(
            self.eval(
                Effect::Read,
                &LOCK,
                &LockKeys::new(key).all(),
                write_read,
                until,
            )
            .await?,
        )
    }

    /// A lock's first side key lives as long as any of its tickets, so those are scanned for.
    async fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<String>> {
        let hashes = self.scan_hashes(prefix, timeout).await?;
        let owners = hashes.iter().filter_map(|side| owner_of(side));
        Ok(owners.map(String::from).collect())
    }
}

impl Redis {
    /// The keys of our hashes under `prefix`. Each step gets `timeout`.
    pub(super) async fn scan_hashes(&self, prefix: &str, timeout: Duration) -> Result<Vec<String>> {
        let pattern = format!("{}*{SIDE_MARK}*", literal_pattern(prefix));
        let mut keys = Vec::new();
        for node in self.topology.primaries(after(timeout)).await? {
            let mut cursor = 0_u64;
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg((
                    cursor, "MATCH", &pattern, "COUNT", SCAN_STEP, "TYPE", "hash",
                ));
                let (node, scan) = (&node, &scan);
                let send = |until| async move {
                    node.send(scan, false, until)
                        .await
                        .map_err(|fault| fault.of_read().into_error())
                };
                let found: Vec<Vec<u8>>;
                (cursor, found) = parse(Retry::within(timeout).read(send).await?)?;
                keys.extend(
                    found
                        .into_iter()
                        .filter_map(|key| String::from_utf8(key).ok()),
                );
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    async fn step_alone(&self, key: &str, request: &Request, until: Instant) -> Result<Answer> {
        let keys = LockKeys::new(key);
        let redisson_channel = self.redisson_channel(key);
        let arguments = |command: &mut Cmd| write_request(request, &redisson_channel, command);
        if let Request::Leave(_) | Request::Evict { .. } = request {
            // If a failover loses one of these, the lock only stays taken for longer.
            let (effect, keys) = (effect(request), keys.all());
            return answer(self.eval(effect, &LOCK, &keys, arguments, until).await?);
        }
        let mut written = self
            .eval_replicated(&LOCK, &keys.all(), arguments, until)
            .await;
        if let (Err(_), Request::Renew { .. }, Topology::Cluster(_)) =
            (&written, request, &self.topology)
            && Instant::now() < until
        {
            // While the slot migrates, only a script with a single key gets through.
            written = Box::pin(self.eval_replicated(&LOCK, &[key], arguments, until)).await;
        }
        let Written { reply, replicated } = written?;
        let answer = answer(reply)?;
        if let Answer::Granted { .. } | Answer::Done = answer {
            replicated?;
        }
        Ok(answer)
    }

    /// Where Redisson's waiters listen, or nothing if they are not to be told.
    pub(super) fn redisson_channel(&self, key: &str) -> String {
        match (self.redisson, key.contains('{')) {
            (false, _) => String::new(),
            (true, true) => format!("redisson_lock__channel:{key}"),
            (true, false) => format!("redisson_lock__channel:{{{key}}}"),
        }
    }

    pub(in crate::store) async fn call(
        &self,
        key: &str,
        call: &LockCall,
        until: Instant,
    ) -> Result<Answer> {
        let arguments = |command: &mut Cmd| match call {
            LockCall::Step(request) => write_request(request, "", command),
            LockCall::Adopt {
                owner,
                token,
                attempt,
            } => _ = command.arg(("adopt", owner, token, attempt)),
            LockCall::Withdraw { owner, attempt } => {
                _ = command.arg(("leave", owner, "", 0, false, attempt))
            }
        };
        let effect = match call {
            LockCall::Step(request) => effect(request),
            LockCall::Adopt { .. } => Effect::Write,
            LockCall::Withdraw { .. } => Effect::Removal,
        };
        answer(
            self.eval(effect, &LOCK, &LockKeys::new(key).all(), arguments, until)
                .await?,
        )
    }

    /// Joins on a Redlock node, and reads `INFO server` on the same connection, so that both
    /// replies come from the same run of the server.
    pub(in crate::store) async fn join_with_info(
        &self,
        key: &str,
        join: &Request,
        until: Instant,
    ) -> Result<(Answer, redis::InfoDict)> {
        let keys = LockKeys::new(key);
        let (keys, arguments) = (&keys.all(), &|command: &mut Cmd| {
            write_request(join, "", command)
        });
        let asked = self.routed(key, until, |route| {
            with_fallback(&LOCK, keys, arguments, move |command| {
                let node = route.node.clone();
                async move {
                    let mut pipeline = redis::pipe();
                    pipeline.cmd("INFO").arg("server").add_command(command);
                    let mut replies = node
                        .send_all(Effect::Write, &pipeline, until)
                        .await?
                        .into_iter();
                    let mut next = || node.check(replies.next().unwrap_or_default());
                    Ok((next()?, next().map_err(Fault::of_write)?))
                }
            })
        });
        let (info, reply) = asked.await?;
        Ok((answer(reply)?, parse(info)?))
    }
}
