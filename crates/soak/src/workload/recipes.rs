//! The textbook recipes, each with its known flaw. They meet the same faults and checkers as
//! leasehold, and show that the trial can fail.

use std::time::Duration;

use tokio::time::sleep;

use super::bank::{Transfer, account};
use super::locks::{Conduct, WAIT};
use super::plain::parse;
use super::{Worker, Workload};
use crate::history::{Answer, Miss, Mode, Note, Op, Time};

const POLL: Duration = Duration::from_millis(5);
const ATTEMPTS: usize = 5;
const DELETE_IF_OURS: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/// `SET NX PX`. One recipe releases with a plain DEL. The other releases only its own lock, and
/// trusts the lock to protect a counter.
pub(super) async fn lock(worker: &mut Worker<'_>) {
    let (context, key, conduct) = (worker.context, worker.workload.key(), Conduct::draw(worker));
    let (redis, name) = (&context.plain_store, format!("{key}-lock"));
    let call = worker.begin(Op::Acquire {
        names: vec![name.clone()],
        mode: Mode::Exclusive,
    });
    let (owner, lease) = (call.id.to_string(), conduct.lease.as_millis().to_string());
    let give_up = Time::now() + WAIT;
    let sent = loop {
        let sent = Time::now();
        match redis.run(&["SET", &name, &owner, "NX", "PX", &lease]).await {
            Ok(true) => break sent,
            _ if sent > give_up => return call.end(Err(Miss::Failed("busy".into()))),
            _ => sleep(POLL).await,
        }
    };
    call.end(Ok(Answer::Granted(Vec::new())));
    call.note(Note::ValidUntil(sent + (conduct.lease - POLL)));
    let release: &[&str] = if worker.workload == Workload::PlainDel {
        sleep(conduct.work).await;
        &["DEL", &name]
    } else {
        let increment = worker.begin(Op::Increment { token: 0 });
        let written = context
            .plain_vault
            .increment(&key, &increment, conduct.work)
            .await;
        increment.end(written.map(|()| Answer::Done));
        &["EVAL", DELETE_IF_OURS, "1", &name, &owner]
    };
    call.note(Note::LetGo);
    // A lock that is not released runs out.
    let _ = redis.run::<()>(release).await;
}

/// DECRBY, sent again when the connection breaks.
pub(super) async fn decrement(worker: &mut Worker<'_>) {
    let (redis, key) = (&worker.context.plain_store, worker.workload.key());
    worker
        .call(Op::Take, async |_| {
            for _ in 1..ATTEMPTS {
                if let Ok(left) = redis.run(&["DECRBY", &key, "1"]).await {
                    return Ok(Answer::Left(left));
                }
            }
            Ok(Answer::Left(redis.run(&["DECRBY", &key, "1"]).await?))
        })
        .await;
}

/// WATCH on a connection that other tasks use too, so that their EXEC clears its watches.
pub(super) async fn transfer(worker: &mut Worker<'_>) {
    let (redis, key, transfer) = (
        &worker.context.plain_store,
        worker.workload.key(),
        Transfer::draw(worker),
    );
    let (from, to) = (account(&key, transfer.from), account(&key, transfer.to));
    worker
        .call(Op::Increment { token: 0 }, async |call| {
            for _ in 0..ATTEMPTS {
                redis.run::<()>(&["WATCH", &key, &from, &to]).await?;
                let (version, had, has) = redis.run(&["MGET", &key, &from, &to]).await?;
                let (seen, (from_left, to_left)) = (parse(version)?, transfer.apply(had, has));
                call.note(Note::Saw(seen));
                let mut commit = redis::pipe();
                commit.atomic().set(&from, from_left).set(&to, to_left);
                commit.set(&key, serde_json::to_string(&seen.next(call.id))?);
                if redis.send::<Option<Vec<String>>>(&commit).await?.is_some() {
                    return Ok(Answer::Done);
                }
            }
            Err(Miss::Failed("conflict".into()))
        })
        .await;
}
