//! PostgreSQL: a client that waits listens on a channel of its own. Its address is the listening
//! backend's process id, a dash and the client's id.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{Executor, Row};
use tokio::runtime;
use tokio::time::{Instant, timeout, timeout_at};

use super::{PING_EVERY, Shared, soon};
use crate::id::random_id;
use crate::lock::protocol::Notice;
use crate::store::sql::{Database, Failure};
use crate::tries::after;
use crate::{Error, Result};

/// How long our own test notice may take to come back.
const ECHO_WITHIN: Duration = Duration::from_secs(2);
const NOTIFY: &str = "pg_notify('leasehold_' || encode(?, 'escape'), encode(?, 'escape'))";

/// Closes its connection when dropped. A bare `PgListener` spawns a task that says UNLISTEN and
/// waits for the answer, which on a silent link keeps the task and the socket for ever.
struct Listener(Option<PgListener>);

impl Drop for Listener {
    fn drop(&mut self) {
        // A runtime that has shut down drops whatever is spawned on it.
        if let Ok(runtime) = runtime::Builder::new_current_thread().build() {
            let ended = runtime.handle().clone();
            runtime.shutdown_background();
            let _entered = ended.enter();
            self.0 = None;
        }
    }
}

pub(super) async fn stay(shared: &Shared, options: &PgConnectOptions) -> Result<()> {
    let Shared {
        database, inbox, ..
    } = shared;
    let failed = |error| Failure::of(&error, &database.target).error;
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .max_lifetime(None)
        .idle_timeout(None)
        .connect_lazy_with(options.clone());
    let mut kept = Listener(None);
    let place = &mut kept.0;
    let listen = async move {
        let listener = place.insert(PgListener::connect_with(&pool).await?);
        // A reconnection could miss notices, and waiters must hear of that.
        listener.eager_reconnect(false);
        listener.listen(&format!("leasehold_{}", inbox.id)).await?;
        let pid: i32 = listener
            .fetch_one("SELECT pg_backend_pid()")
            .await?
            .try_get(0)?;
        Ok((listener, pid))
    };
    let Ok(listening) = timeout_at(soon(), listen).await else {
        return Ok(());
    };
    let (listener, pid) = listening.map_err(failed)?;

    // Behind a pooler in transaction mode LISTEN succeeds, and our own notices never arrive. Those
    // of others can, if they reach the backend while it serves us. So the echo is unlike any other.
    let word = random_id()?;
    let echo = database
        .statement()
        .push("SELECT ", &[])
        .push(NOTIFY, &[(&*inbox.id).into(), (&*word).into()]);
    database.run(echo, soon()).await?;
    let until = after(ECHO_WITHIN);
    loop {
        match timeout_at(until, listener.try_recv()).await {
            Ok(Ok(Some(message))) if message.payload() == word => break,
            // Waiters poll until the channel is open, so they miss nothing.
            Ok(Ok(Some(_))) => {}
            Ok(ended) => return ended.map(drop).map_err(failed),
            Err(_) => {
                // The pooler's backend outlives our connection.
                let _ = timeout_at(soon(), listener.unlisten_all()).await;
                return Err(Error::unsupported(
                    "notifications do not arrive, as behind a pooler in transaction mode",
                ));
            }
        }
    }
    shared.open(format!("{pid}-{}", inbox.id), true);

    loop {
        match timeout(PING_EVERY, listener.try_recv()).await {
            Ok(Ok(Some(message))) => {
                if let Some(notice) = Notice::decode(message.payload()) {
                    inbox.deliver(&notice);
                }
            }
            Ok(ended) => return ended.map(drop).map_err(failed),
            Err(_)
                if matches!(
                    timeout_at(soon(), listener.execute("SELECT 1")).await,
                    Ok(Ok(_))
                ) => {}
            Err(_) => return Ok(()),
        }
    }
}

pub(super) async fn absent(
    database: &Database,
    channels: BTreeSet<String>,
    until: Instant,
) -> Result<Vec<String>> {
    let ask = database
        .statement()
        .push("SELECT pid FROM pg_stat_get_activity(NULL)", &[]);
    let pids = database
        .run(ask, until)
        .await?
        .rows
        .iter()
        .map(|row| row.count(0))
        .collect::<Result<HashSet<_>>>()?;
    let pid_of = |channel: &str| channel.split_once('-')?.0.parse().ok();
    Ok(channels
        .into_iter()
        .filter(|channel| pid_of(channel).is_some_and(|pid| !pids.contains(&pid)))
        .collect())
}

pub(super) async fn notify(
    database: &Database,
    notices: &[(String, Notice)],
    until: Instant,
) -> Result<()> {
    let messages: Vec<_> = notices
        .iter()
        .filter_map(|(channel, notice)| Some((channel.split_once('-')?.1, notice.encode())))
        .collect();
    let each = messages
        .iter()
        .map(|(id, text)| [(*id).into(), text.as_str().into()]);
    database
        .run(
            database
                .statement()
                .push("SELECT ", &[])
                .push_each(NOTIFY, each),
            until,
        )
        .await
        .map(drop)
}
