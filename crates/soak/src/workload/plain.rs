//! Redis with no leasehold: one connection that a client's tasks share, made again when it breaks.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisResult};
use tokio::sync::Mutex;

use crate::history::{Miss, Note, Open, Version};

pub(super) struct Plain {
    url: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Plain {
    pub fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            connection: Mutex::default(),
        }
    }

    async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let mut shared = self.connection.lock().await;
        if let Some(connection) = &*shared {
            return Ok(connection.clone());
        }
        let client = redis::Client::open(&*self.url)?;
        Ok(shared
            .insert(client.get_multiplexed_async_connection().await?)
            .clone())
    }

    pub async fn send<T: FromRedisValue>(&self, pipeline: &redis::Pipeline) -> RedisResult<T> {
        let reply = pipeline.query_async(&mut self.connection().await?).await;
        if reply.is_err() {
            *self.connection.lock().await = None;
        }
        reply
    }

    pub async fn run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        command.arg(words);
        let (reply,) = self.send(redis::pipe().add_command(command)).await?;
        Ok(reply)
    }

    /// GET, work, SET.
    pub async fn increment(&self, key: &str, call: &Open, work: Duration) -> Result<(), Miss> {
        let seen = parse(self.run(&["GET", key]).await?)?;
        call.note(Note::Saw(seen));
        tokio::time::sleep(work).await;
        let next = serde_json::to_string(&seen.next(call.id))?;
        Ok(self.run(&["SET", key, &next]).await?)
    }
}

pub(super) fn parse(stored: Option<String>) -> Result<Version, Miss> {
    Ok(stored
        .map(|text| serde_json::from_str(&text))
        .transpose()?
        .unwrap_or_default())
}
