//! Counters on Redis: the calls to `scripts/counter.lua`.

use async_trait::async_trait;
use redis::Cmd;
use tokio::time::Instant;

use super::keys::{side_key, slot};
use super::script::{StaticScript, script};
use super::topology::Topology;
use super::{Redis, parse};
use crate::clock::millis;
use crate::stock::batch::{Attempt, SETTLED_FOR};
use crate::stock::counter::{Count, Delta, not_a_count, parse_count};
use crate::store::CounterStore;
use crate::{Error, Result};

static COUNTER: StaticScript = script!("counter.lua");

#[async_trait]
impl CounterStore for Redis {
    async fn change(
        &self,
        key: &str,
        changes: &[&Delta],
        attempt: &Attempt,
        until: Instant,
    ) -> Result<Count> {
        let arguments = |command: &mut Cmd| {
            command.arg(("change", attempt.number, millis(attempt.receipt_life)));
            changes.iter().for_each(|change| _ = command.arg(change.0));
        };
        let before = self.count(key, attempt, arguments, until).await?;
        before.ok_or_else(|| Error::unsupported("the store takes a new request for a settled one"))
    }

    async fn settle(&self, key: &str, attempt: &Attempt, until: Instant) -> Result<Option<Count>> {
        let arguments =
            |command: &mut Cmd| _ = command.arg(("settle", attempt.number, millis(SETTLED_FOR)));
        self.count(key, attempt, arguments, until).await
    }
}

impl Redis {
    /// Gives the count before the attempt, unless that is void.
    async fn count(
        &self,
        key: &str,
        attempt: &Attempt,
        arguments: impl Fn(&mut Cmd) + Sync,
        until: Instant,
    ) -> Result<Option<Count>> {
        let receipt = side_key(key, &[":counted:", &attempt.series].concat());
        if matches!(self.topology, Topology::Cluster(_)) && slot(&receipt) != slot(key) {
            return Err(Error::invalid(
                "on a cluster a key may not have a stray brace; use none, or a hash tag as in \"stock:{42}\"",
            ));
        }
        let keys = [key, &receipt];
        let written = self
            .eval_replicated(&COUNTER, &keys, arguments, until)
            .await?;
        let before = match &parse::<Vec<u8>>(written.reply)?[..] {
            b"invalid" => return Err(not_a_count()),
            b"void" => None,
            b"missing" => Some(None),
            count => Some(Some(parse_count(count)?)),
        };
        written.replicated.map(|()| before)
    }
}
