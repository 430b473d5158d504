//! One Redis server, and this client's connections to it.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value};
use tokio::time::{Instant, timeout_at};

use super::current::{Current, Generation};
use super::fault::{self, Fault};
use super::subscriber::Subscriber;
use super::{Access, Address};
use crate::store::pool::{Pool, Pooled};
use crate::{Error, Result};

/// Connections for WATCH, and as many for WAIT. Neither can be shared.
const POOL_SIZE: usize = 32;

pub(super) struct Node {
    pub address: Address,
    pub access: Arc<Access>,
    shared: Current<MultiplexedConnection>,
    pool: Pool<MultiplexedConnection>,
    /// Users' closures may keep all of `pool` for long, and a lease's renewal must not wait for them.
    wait_pool: Pool<MultiplexedConnection>,
    pub subscriber: Subscriber,
    pub leftovers: super::watch::Leftovers,
}

impl Node {
    pub fn new(address: Address, access: Arc<Access>) -> Arc<Self> {
        Arc::new(Self {
            address,
            access,
            shared: Current::new(),
            pool: Pool::new(POOL_SIZE),
            wait_pool: Pool::new(POOL_SIZE),
            subscriber: Subscriber::new(),
            leftovers: Default::default(),
        })
    }

    /// Sends one command on the shared connection.
    pub async fn send(&self, command: &Cmd, asking: bool, until: Instant) -> Result<Value, Fault> {
        let reply = if asking {
            let mut pipeline = redis::pipe();
            pipeline.cmd("ASKING").add_command(command.clone());
            Box::pin(self.send_all(&pipeline, until))
                .await?
                .pop()
                .unwrap_or_default()
        } else {
            let (mut connection, generation) = self.shared(until).await?;
            let reply = self
                .reply(until, connection.send_packed_command(command))
                .await;
            reply.inspect_err(|_| self.shared.discard(&generation))?
        };
        self.check(reply)
    }

    /// Sends commands together on the shared connection. Error replies are among the values.
    pub async fn send_all(&self, pipeline: &Pipeline, until: Instant) -> Result<Vec<Value>> {
        let (mut connection, generation) = self.shared(until).await?;
        self.send_on(&mut connection, pipeline, until)
            .await
            .inspect_err(|_| self.shared.discard(&generation))
    }

    /// A connection that nobody else uses. It never reconnects.
    pub async fn own_connection(&self, until: Instant) -> Result<Pooled<MultiplexedConnection>> {
        self.pool
            .get(until, || self.access.connect(&self.address, until))
            .await
    }

    /// The same, for one request that ends in a WAIT.
    pub async fn wait_connection(&self, until: Instant) -> Result<Pooled<MultiplexedConnection>> {
        self.wait_pool
            .get(until, || self.access.connect(&self.address, until))
            .await
    }

    /// Sends commands together. Error replies are among the values.
    pub async fn send_on(
        &self,
        connection: &mut MultiplexedConnection,
        pipeline: &Pipeline,
        until: Instant,
    ) -> Result<Vec<Value>> {
        self.reply(
            until,
            connection.send_packed_commands(pipeline, 0, pipeline.len()),
        )
        .await
    }

    /// Turns an error reply into a fault.
    pub fn check(&self, reply: Value) -> Result<Value, Fault> {
        if matches!(&reply, Value::ServerError(error) if error.code() == "READONLY") {
            // The host name may point to the new primary by now, as with managed services.
            self.shared.clear();
            self.pool.clear();
            self.wait_pool.clear();
            self.subscriber.close();
        }
        fault::check(&self.address, reply)
    }

    async fn shared(
        &self,
        until: Instant,
    ) -> Result<(
        MultiplexedConnection,
        Arc<Generation<MultiplexedConnection>>,
    )> {
        let connection = self
            .shared
            .get(until, || self.access.connect(&self.address, until))
            .await;
        connection.unwrap_or_else(|| Err(fault::silent(&self.address).harmless()))
    }

    async fn reply<T>(
        &self,
        until: Instant,
        request: impl Future<Output = redis::RedisResult<T>>,
    ) -> Result<T> {
        let error: Error = match timeout_at(until, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => fault::broken(&self.address, &error),
            Err(_) => {
                // A path that swallows replies swallows notices too, and would never say so.
                self.subscriber.close();
                fault::silent(&self.address)
            }
        };
        self.pool.clear();
        self.wait_pool.clear();
        Err(error)
    }
}
