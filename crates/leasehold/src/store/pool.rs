//! A bounded pool in which a connection is closed unless its user vouches for it.
//!
//! A future may be dropped in the middle of a WATCH or a transaction. The usual pools take such
//! a connection back; here it takes a call to [`Pooled::recycle`].

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::sync::Mutex;
use crate::{Error, Result};

/// Servers and firewalls drop idle connections, some without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(60);

type Idle<C> = Arc<Mutex<Vec<(C, Instant)>>>;

pub(super) struct Pool<C> {
    idle: Idle<C>,
    permits: Arc<Semaphore>,
}

pub(super) struct Pooled<C> {
    connection: C,
    idle: Idle<C>,
    _permit: OwnedSemaphorePermit,
}

impl<C> Pool<C> {
    pub fn new(size: usize) -> Self {
        Self {
            idle: Arc::default(),
            permits: Arc::new(Semaphore::new(size)),
        }
    }

    /// An idle connection, or a new one from `connect`, which must end by `until`.
    pub async fn get<F>(&self, until: Instant, connect: impl FnOnce() -> F) -> Result<Pooled<C>>
    where
        F: Future<Output = Result<C>>,
    {
        let Ok(Ok(permit)) = timeout_at(until, self.permits.clone().acquire_owned()).await else {
            return Err(Error::unavailable(
                "every connection to the store is waiting for an answer",
            ));
        };
        let reused = {
            let mut idle = self.idle.lock();
            let stale = idle.partition_point(|(_, since)| since.elapsed() > LONGEST_IDLE);
            idle.drain(..stale);
            idle.pop()
        };
        let connection = match reused {
            Some((connection, _)) => connection,
            None => Box::pin(connect()).await?,
        };
        Ok(Pooled {
            connection,
            idle: self.idle.clone(),
            _permit: permit,
        })
    }

    /// Closes the idle connections. What broke one has most likely broken them all.
    pub fn clear(&self) {
        self.idle.lock().clear();
    }
}

impl<C> Pooled<C> {
    /// Gives back a connection that has no request, WATCH or transaction open.
    pub fn recycle(self) {
        self.idle.lock().push((self.connection, Instant::now()));
    }
}

impl<C> Deref for Pooled<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.connection
    }
}

impl<C> DerefMut for Pooled<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.connection
    }
}
