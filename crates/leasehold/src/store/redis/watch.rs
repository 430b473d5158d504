//! One WATCH..EXEC on a connection of its own, and its receipt.
//!
//! The first round trip writes the receipt as `open`, watches it with the keys, and reads. The
//! second sets it to `done` inside MULTI..EXEC. Because the receipt exists before the commit is
//! sent, its absence is never taken for "did not run": it may have been evicted.
//!
//! A cluster serves a command with several keys only where all of them exist. So while a slot
//! moves, watching the receipt and a key together keeps us from reading that key on the wrong node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value, cmd};
use tokio::time::Instant;

use super::fault::Fault;
use super::keys::{side_key, slot};
use super::script::{StaticScript, script};
use super::topology::Topology;
use super::{Redis, Route, parse};
use crate::clock::{Moment, millis};
use crate::id::random_id;
use crate::name::check_braces;
use crate::store::pool::Pooled;
use crate::sync::Mutex;
use crate::update::protocol::{Commit, Fate, RECEIPT_MARGIN, Times, receipt_life};
use crate::{Error, ErrorKind, Result};

static SETTLE: StaticScript = script!("settle.lua");

/// What the transactions on one node leave for the next.
#[derive(Default)]
pub(super) struct Leftovers {
    /// Receipts that nobody will ask for. Each transaction deletes one in passing, so there are
    /// never more than there were transactions at once. The last few expire.
    spent: Mutex<Vec<String>>,
    /// Whether MULTI is known to be allowed. Were it denied, the writes after it would run at once.
    has_multi: AtomicBool,
}

pub(super) struct Watch {
    redis: Arc<Redis>,
    route: Route,
    /// `None` once it has failed or the commit has been sent.
    connection: Option<Pooled<MultiplexedConnection>>,
    /// The first of them decides the node.
    keys: Vec<String>,
    receipt: String,
    /// Until when a receipt that says `done` is sure not to have expired.
    receipt_lasts: Moment,
    pub queued: Vec<Cmd>,
    /// What the queued commands gave.
    pub replies: Option<Vec<Result<Value>>>,
}

impl Redis {
    /// Refuses a key that cannot be in one transaction with `first`.
    pub(super) fn check_slot(&self, first: &str, key: &str) -> Result<()> {
        if !matches!(self.topology, Topology::Cluster(_)) {
            return Ok(());
        }
        check_braces("key", key)?;
        if slot(key) == slot(first) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the keys {first:?} and {key:?} are in different slots of the cluster; give them the same hash tag, as in \"{{order-7}}:items\" and \"{{order-7}}:total\""
        )))
    }
}

impl Watch {
    /// Watches `keys`, of which there is at least one, and runs `reads`.
    pub async fn begin(
        redis: Arc<Redis>,
        keys: Vec<String>,
        reads: &[Cmd],
        Times { until, deadline }: Times,
    ) -> Result<(Self, Vec<Value>)> {
        let key = &keys[0];
        let receipt = side_key(key, &format!(":receipt:{}", random_id()?));
        let (mut open, mut watch) = (cmd("SET"), cmd("WATCH"));
        open.arg(&receipt)
            .arg("open")
            .arg("PX")
            .arg(millis(receipt_life(deadline)));
        watch.arg(&receipt).arg(&keys);
        let commands: Vec<_> = [&open, &watch].into_iter().chain(reads).collect();
        let begun = redis.routed(key, until, |route| open_on(route, &commands, until));
        let (route, connection, replies) = begun.await.map_err(Error::harmless)?;
        let watch = Self {
            redis,
            route,
            connection: Some(connection),
            keys,
            receipt,
            receipt_lasts: Moment::now(),
            queued: Vec::new(),
            replies: None,
        };
        Ok((watch, replies))
    }

    pub fn key(&self) -> &str {
        &self.keys[0]
    }

    pub fn check_slots(&self, keys: &[String]) -> Result<()> {
        keys.iter()
            .try_for_each(|key| self.redis.check_slot(self.key(), key))
    }

    /// Watches `keys` as well, and runs one command.
    pub async fn read(&mut self, command: &Cmd, keys: &[String], until: Instant) -> Result<Value> {
        let mut watch = cmd("WATCH");
        watch.arg(&self.receipt).arg(keys);
        let new: Vec<_> = keys
            .iter()
            .filter(|key| !self.keys.contains(key))
            .cloned()
            .collect();
        let commands = [&watch, command];
        let commands = &commands[usize::from(new.is_empty())..];
        let pipeline = each_asking(redis::pipe(), &self.route, commands);
        let replies = self
            .exchange(&pipeline, until)
            .await
            .map_err(Error::harmless)?;
        let mut replies = without_asking(replies, &self.route).into_iter();
        if !new.is_empty() {
            self.check(replies.next(), until)
                .await
                .map_err(Error::harmless)?;
            self.keys.extend(new);
        }
        self.check(replies.next(), until)
            .await
            .map_err(Error::harmless)
    }

    /// One round trip. A request that hangs is given up as soon as another node has taken over.
    async fn exchange(&mut self, pipeline: &Pipeline, until: Instant) -> Result<Vec<Value>> {
        let (Route { node, asking }, topology) = (&self.route, &self.redis.topology);
        let Some(connection) = &mut self.connection else {
            return Err(Error::unavailable("the transaction's connection was lost"));
        };
        let replies = tokio::select! {
            biased;
            replies = node.send_on(connection, pipeline, until) => replies,
            error = topology.replaced(&self.keys[0], node, until), if !asking => Err(error),
        };
        if replies.is_err() {
            self.connection = None;
            topology.refresh(until).await;
        }
        replies
    }

    /// A redirect ends the attempt, because the watches stay behind on this node.
    async fn check(&mut self, reply: Option<Value>, until: Instant) -> Result<Value> {
        let node = &self.route.node;
        match node.check(reply.unwrap_or_default()) {
            Ok(value) => Ok(value),
            Err(fault) => {
                Box::pin(self.redis.reroute(fault, node, until)).await?;
                Err(Error::unavailable(
                    "the key's slot is moving to another node",
                ))
            }
        }
    }

    /// MULTI..EXEC, and how many commands come before the queued ones.
    fn transaction(&self, life: Duration) -> (Pipeline, usize) {
        let mut pipeline = redis::pipe();
        if self.route.asking {
            // It holds until the EXEC.
            pipeline.cmd("ASKING");
        }
        pipeline.cmd("MULTI");
        match self.queued.is_empty() {
            true => pipeline.cmd("DEL").arg(&self.receipt),
            false => pipeline
                .cmd("SET")
                .arg(&self.receipt)
                .arg("done")
                .arg("PX")
                .arg(millis(life)),
        };
        // A missing key can be created on the node that its slot is moving to, unseen by the WATCH.
        let names_keys = matches!(self.redis.topology, Topology::Cluster(_));
        if names_keys {
            pipeline.cmd("EXISTS").arg(&self.keys);
        }
        for command in &self.queued {
            pipeline.add_command(command.clone());
        }
        pipeline.cmd("EXEC");
        (pipeline, 1 + usize::from(names_keys))
    }

    async fn exec(&mut self, Times { until, deadline }: Times) -> Result<bool> {
        let life = receipt_life(deadline);
        self.receipt_lasts = Moment::now() + (life - RECEIPT_MARGIN / 2);
        let (mut pipeline, ours) = self.transaction(life);
        let waits = self.redis.replicas > 0;
        if waits {
            pipeline.add_command(self.redis.wait_command(until));
        }
        let mut replies = self.exchange(&pipeline, until).await?;
        let (node, connection) = (self.route.node.clone(), self.connection.take());
        let acknowledged = waits.then(|| node.check(replies.pop().unwrap_or_default()));
        let exec = replies.pop().unwrap_or_default();
        let is_error = |reply: &Value| matches!(reply, Value::ServerError(_));
        if replies
            .get(usize::from(self.route.asking))
            .is_some_and(is_error)
        {
            node.leftovers.has_multi.store(false, Relaxed);
            let message = format!(
                "Redis at {} refused MULTI, so the writes ran unchecked",
                node.address
            );
            return Err(Error::new(ErrorKind::PartlyApplied, message));
        }
        let committed = match exec {
            Value::Nil => false,
            Value::Array(results) => {
                let result = |reply| node.check(reply).map_err(Fault::into_error);
                self.replies = Some(results.into_iter().skip(ours).map(result).collect());
                true
            }
            // Nothing ran. If a command was refused as it was queued, that says why.
            refusal => {
                let cause = replies
                    .into_iter()
                    .find(is_error)
                    .unwrap_or_else(|| cause_of_abort(refusal));
                self.check(Some(cause), until)
                    .await
                    .map_err(Error::harmless)?;
                return Err(Error::new(
                    ErrorKind::Unknown,
                    "Redis gave an unexpected reply to EXEC",
                ));
            }
        };
        if let Some(connection) = connection.filter(|_| !matches!(acknowledged, Some(Err(_)))) {
            connection.recycle();
        }
        if committed && let Some(acknowledged) = acknowledged {
            self.redis.check_acknowledged(acknowledged)?;
        }
        if !committed || !self.queued.is_empty() {
            node.leftovers.spent.lock().push(self.receipt.clone());
        }
        Ok(committed)
    }
}

#[async_trait]
impl Commit for Watch {
    async fn commit(&mut self, times: Times) -> Result<bool> {
        match self.exec(times).await {
            Err(error) if self.queued.is_empty() => Err(error.harmless()),
            outcome => outcome,
        }
    }

    async fn settle(&mut self, until: Instant) -> Result<Fate> {
        let life = millis(self.receipt_lasts.remaining() + RECEIPT_MARGIN);
        let (keys, arguments) = ([self.receipt.as_str()], |script: &mut Cmd| {
            _ = script.arg(life)
        });
        let written = self
            .redis
            .eval_replicated(&SETTLE, &keys, arguments, until)
            .await?;
        written.replicated?;
        // A replica that took over before the receipt reached it has not run the commit either.
        let primary = self.redis.topology.primary(self.key())?;
        let failed_over = !self.route.asking && primary.address != self.route.node.address;
        Ok(match parse::<String>(written.reply)?.as_str() {
            "done" => Fate::Ran,
            "void" => Fate::Void,
            "gone" if failed_over && !self.receipt_lasts.remaining().is_zero() => Fate::Void,
            _ => Fate::Forgotten,
        })
    }
}

/// The first round trip. `commands` are the receipt's SET, the WATCH and the reads.
async fn open_on(
    route: Route,
    commands: &[&Cmd],
    until: Instant,
) -> Result<(Route, Pooled<MultiplexedConnection>, Vec<Value>), Fault> {
    let (node, leftovers) = (&route.node, &route.node.leftovers);
    let mut connection = node.own_connection(until).await?;
    let mut pipeline = redis::pipe();
    let tries_multi = !leftovers.has_multi.load(Relaxed);
    if tries_multi {
        pipeline.cmd("MULTI").cmd("EXEC");
    }
    let spent = leftovers.spent.lock().pop();
    if let Some(spent) = spent {
        pipeline.cmd("DEL").arg(spent);
    }
    let chores = pipeline.len();
    let pipeline = each_asking(pipeline, &route, commands);
    let mut replies = node.send_on(&mut connection, &pipeline, until).await?;
    let mut answers = without_asking(replies.split_off(chores.min(replies.len())), &route);
    if tries_multi {
        for reply in replies.into_iter().take(2) {
            node.check(cause_of_abort(reply))?;
        }
        leftovers.has_multi.store(true, Relaxed);
    }
    // The WATCH names every key, so its refusal says the most.
    if let [open, watch, ..] = &mut answers[..] {
        std::mem::swap(open, watch);
    }
    let answers = answers.into_iter().map(|reply| node.check(reply));
    let reads = answers
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .skip(2)
        .collect();
    Ok((route, connection, reads))
}

/// When EXEC itself is refused, Redis wraps the reason in an EXECABORT.
fn cause_of_abort(reply: Value) -> Value {
    let Value::ServerError(error) = &reply else {
        return reply;
    };
    let cause = error
        .details()
        .and_then(|text| text.strip_prefix("Transaction discarded because of: "));
    cause
        .and_then(|cause| redis::parse_redis_value(format!("-{cause}\r\n").as_bytes()).ok())
        .unwrap_or(reply)
}

fn each_asking(mut pipeline: Pipeline, route: &Route, commands: &[&Cmd]) -> Pipeline {
    for command in commands {
        if route.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command((*command).clone());
    }
    pipeline
}

fn without_asking(replies: Vec<Value>, route: &Route) -> Vec<Value> {
    match route.asking {
        true => replies.into_iter().skip(1).step_by(2).collect(),
        false => replies,
    }
}
