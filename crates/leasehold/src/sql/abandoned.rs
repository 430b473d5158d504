//! Closing a connection whose statement may still run on the server.
//!
//! A session that waits for a lock or a standby does not notice that its client has closed. If the
//! pool opened another in its place, such sessions would pile up. So the connection keeps its
//! place in the pool until the server has answered, or has ended the session at our request.
//!
//! That request needs a connection, and all of the pool's may be stuck. It goes over a spare one
//! from outside the pool, which the pool's abandoned connections share while there are any.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection, Pool};
use tokio::time::{Instant, sleep, timeout};

use super::Database;
use super::failure::{explain, only_row, run, within};
use super::galera::IS_GALERA;
use crate::Result;
use crate::store::Dialect;
use crate::support::retry::after;

/// Most statements are answered within this, and need no spare connection.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_millis(50);
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(4);
/// After this, a server that neither answers nor ends the session is taken to be gone.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Behind a balancer, or after a failover, a session's number means somebody else.
const MYSQL_SERVER: &str = "CONCAT_WS(' ', @@hostname, @@port, @@server_id)";

/// How another connection finds a transaction's session.
pub(super) enum Session {
    /// The transaction holds an advisory lock with this key, which is right behind a pooler too.
    Postgres {
        key: i64,
    },
    Mysql {
        id: i64,
        server: String,
    },
}

impl Session {
    /// Also gives the expression with which the transaction marks itself.
    pub fn postgres() -> (Self, String) {
        let key = fastrand::i64(1..);
        let mark = format!("pg_try_advisory_xact_lock_shared({key})");
        (Self::Postgres { key }, mark)
    }

    /// Also says whether the server is a Galera node, which spares a request.
    pub async fn mysql<DB: Database>(connection: &mut DB::Connection) -> Result<(Self, bool)> {
        let question =
            format!("SELECT CAST(CONNECTION_ID() AS SIGNED), {MYSQL_SERVER}; {IS_GALERA}");
        let reply = run::<DB>(connection, question).await?;
        let row = only_row(&reply)?;
        let session = Self::Mysql {
            id: DB::integer(row, 0).map_err(explain::<DB>)?,
            server: DB::text(row, 1).map_err(explain::<DB>)?,
        };
        Ok((session, reply.rows.len() > 1))
    }

    /// Whether the session is still there and, with `ends`, tells the server to end it.
    /// With `spares_idle`, one that runs no statement does not count.
    async fn look<DB: Database>(
        &self,
        connection: &mut DB::Connection,
        spares_idle: bool,
        ends: bool,
    ) -> Result<bool> {
        match self {
            Self::Postgres { key } => {
                let action = if ends {
                    "pg_terminate_backend(pid)"
                } else {
                    "pid"
                };
                let text = format!(
                    "SET LOCAL ROLE NONE; SELECT {action} FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid) \
                     WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {key} \
                     AND NOT ({spares_idle} AND state IS NOT DISTINCT FROM 'idle in transaction')"
                );
                Ok(!run::<DB>(connection, text).await?.rows.is_empty())
            }
            Self::Mysql { id, server } => {
                let text = format!(
                    "SELECT {MYSQL_SERVER} FROM information_schema.processlist \
                     WHERE id = {id} AND NOT ({spares_idle} AND command = 'Sleep')"
                );
                let rows = run::<DB>(connection, text).await?.rows;
                let is_ours = |row| DB::text(row, 0).is_ok_and(|name| name == *server);
                let is_there = rows.first().is_some_and(is_ours);
                if is_there && ends {
                    run::<DB>(connection, format!("KILL CONNECTION {id}")).await?;
                }
                Ok(is_there)
            }
        }
    }
}

pub(super) struct Abandoned<DB: Database> {
    /// It is closed when it is dropped.
    pub connection: PoolConnection<DB>,
    pub pool: Pool<DB>,
    pub session: Session,
    /// If COMMIT was sent, how long it may go on.
    pub commit_ends: Option<Instant>,
}

impl<DB: Database> Abandoned<DB> {
    pub async fn close(mut self) {
        let spare = Spare::of(&self.pool);
        self.outwait(&spare).await;
        drop(self);
        if let Some(connection) =
            Arc::into_inner(spare).and_then(|last| last.connection.into_inner())
        {
            let _ = timeout(FIRST_PATIENCE, connection.close()).await;
        }
    }

    async fn outwait(&mut self, spare: &Spare<DB>) {
        let give_up = self.commit_ends.unwrap_or_else(Instant::now) + LONGEST_WAIT;
        let (mut pause, mut patience) = (FIRST_PAUSE, FIRST_PATIENCE);
        let mut answer = std::pin::pin!(self.connection.ping());
        let mut is_broken = false;
        while Instant::now() < give_up {
            if is_broken {
                sleep(pause).await;
            } else {
                match timeout(pause, &mut answer).await {
                    Ok(Ok(()) | Err(sqlx::Error::Database(_))) => return,
                    // A proxy may have given the session to another client by now.
                    Ok(Err(_)) if DB::DIALECT == Dialect::Mysql => return,
                    Ok(Err(_)) => is_broken = true,
                    Err(_) => {}
                }
            }
            // A COMMIT that is still on its way finds its session idle, and is left to arrive.
            let spares_idle = self.commit_ends.is_some();
            let ends = self.commit_ends.is_none_or(|end| Instant::now() >= end);
            let look = spare.look(&self.session, spares_idle, ends);
            pause = match within(after(patience), look).await {
                Ok(false) => return,
                Ok(true) if ends => FIRST_PAUSE,
                Ok(true) => self.commit_ends.map_or(PAUSE, |end| {
                    PAUSE.min(end.saturating_duration_since(Instant::now()))
                }),
                Err(_) if is_broken || self.pool.is_closed() => return,
                Err(error) => {
                    tracing::debug!(%error, "an abandoned statement could not be ended");
                    patience = (patience * 2).min(LONGEST_PATIENCE);
                    patience / 8
                }
            };
        }
    }
}

struct Spare<DB: Database> {
    options: Arc<<DB::Connection as Connection>::Options>,
    connection: tokio::sync::Mutex<Option<DB::Connection>>,
}

impl<DB: Database> Spare<DB> {
    /// The clones of a pool share its options, which is how they are told to be one.
    fn of(pool: &Pool<DB>) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<dyn Any + Send + Sync>>> = Mutex::new(Vec::new());
        let options = pool.connect_options();
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|spare| spare.strong_count() > 0);
        let known = in_use
            .iter()
            .filter_map(|spare| spare.upgrade()?.downcast::<Self>().ok())
            .find(|spare| Arc::ptr_eq(&spare.options, &options));
        known.unwrap_or_else(|| {
            let spare = Arc::new(Self {
                options,
                connection: tokio::sync::Mutex::default(),
            });
            in_use.push(Arc::<Self>::downgrade(&spare));
            spare
        })
    }

    async fn look(&self, session: &Session, spares_idle: bool, ends: bool) -> Result<bool> {
        let mut kept = self.connection.lock().await;
        // It is put back only after a whole exchange.
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.options.connect().await.map_err(explain::<DB>)?,
        };
        let is_there = session
            .look::<DB>(&mut connection, spares_idle, ends)
            .await?;
        *kept = Some(connection);
        Ok(is_there)
    }
}
