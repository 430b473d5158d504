//! A store to measure on, at some distance, and what it has spent.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use testkit::{Kind, Link, Store};

/// How far the store is from its clients.
#[derive(Clone, Copy, PartialEq)]
pub enum Distance {
    Loopback,
    /// Through a proxy that adds a millisecond to each round trip.
    OneMs,
}

impl std::fmt::Display for Distance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Loopback => "loopback",
            Self::OneMs => "1 ms",
        })
    }
}

pub struct Arena {
    link: Option<Link>,
    pub store: Store,
    _awake: Awake,
}

impl Arena {
    /// One Redis with no persistence.
    pub fn redis(distance: Distance) -> Self {
        Self::new(Store::redis_with(&["--appendonly", "no"]), distance)
    }

    pub fn new(store: Store, distance: Distance) -> Self {
        let link = (distance == Distance::OneMs).then(|| store.link());
        if let Some(link) = &link {
            link.delay(Duration::from_millis(1));
        }
        Self {
            link,
            store,
            _awake: Awake::start(),
        }
    }

    pub fn url(&self) -> String {
        self.link
            .as_ref()
            .map_or_else(|| self.store.url(), Link::url)
    }

    pub async fn client(&self) -> Result<leasehold::Client> {
        Ok(leasehold::Client::connect(&self.url()).await?)
    }

    /// A connection of the `redis` crate, with Nagle's algorithm off as in leasehold's own.
    pub async fn connection(&self) -> Result<MultiplexedConnection> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        Ok(self
            .redis_client()?
            .get_multiplexed_async_connection_with_config(&config)
            .await?)
    }

    pub fn redis_client(&self) -> Result<redis::Client> {
        use redis::IntoConnectionInfo;
        let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
        let info = self.url().into_connection_info()?.set_tcp_settings(tcp);
        Ok(redis::Client::open(info)?)
    }

    /// The median time of a PING, on a single Redis.
    pub async fn round_trip(&self) -> Result<Option<Duration>> {
        if self.store.kind() != Kind::Redis {
            return Ok(None);
        }
        let mut connection = self.connection().await?;
        let mut times = Vec::new();
        for _ in 0..101 {
            let began = Instant::now();
            redis::cmd("PING").exec_async(&mut connection).await?;
            times.push(began.elapsed());
        }
        times.sort();
        Ok(Some(times[times.len() / 2]))
    }

    /// The round trips so far, if a proxy counts them.
    pub fn round_trips(&self) -> Option<f64> {
        self.link.as_ref().map(|link| link.round_trips() as f64)
    }

    /// The CPU time of the Redis servers so far, in microseconds.
    pub fn server_cpu_us(&self) -> Option<f64> {
        if !self.store.kind().is_redis() {
            return None;
        }
        let seconds = |node: &testkit::Server, field| node.info(field)?.parse::<f64>().ok();
        let spent = |node| Some(seconds(node, "used_cpu_user")? + seconds(node, "used_cpu_sys")?);
        let nodes = self.store.nodes().iter();
        Some(nodes.map(spent).sum::<Option<f64>>()? * 1e6)
    }
}

/// Keeps every core out of its idle state, with threads that any other work preempts. A virtual
/// machine can take most of a millisecond to wake a core, which would drown what is measured.
struct Awake(Arc<AtomicBool>);

impl Awake {
    fn start() -> Self {
        let wanted = Arc::new(AtomicBool::new(true));
        for _ in 0..std::thread::available_parallelism().map_or(0, usize::from) {
            let wanted = wanted.clone();
            std::thread::spawn(move || {
                if become_idle_priority().is_some() {
                    while wanted.load(Ordering::Relaxed) {}
                }
            });
        }
        Self(wanted)
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// This works on Linux only.
fn become_idle_priority() -> Option<()> {
    let thread = std::fs::read_link("/proc/thread-self").ok()?;
    let mut chrt = Command::new("chrt");
    chrt.args(["--idle", "--pid", "0"]).arg(thread.file_name()?);
    chrt.status().ok()?.success().then_some(())
}
