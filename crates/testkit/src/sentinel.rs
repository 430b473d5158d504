//! A primary and a replica, watched by three sentinels.

use std::collections::HashMap;
use std::fmt::Write;

use crate::redis_server::CONFIG_FILE;
use crate::replica::{QUICK_TICK, follow, wait_for_replica};
use crate::server::{Program, Server};
use crate::store::{Kind, Store, addresses};
use crate::wait::{wait_for, wait_until};

const SENTINELS: usize = 3;
const QUORUM: usize = 2;
/// Shorter times let a busy test machine cause failovers by itself.
const DOWN_AFTER_MS: u32 = 2000;
/// An election that splits is held again after twice this time.
const FAILOVER_TIMEOUT_MS: u32 = 3000;

impl Store {
    /// The name under which the sentinels know the primary.
    pub const SENTINEL_SERVICE: &str = "main";

    /// Starts a [`Kind::Sentinel`] store whose sentinels, but not its data nodes, want a password.
    /// The URL does not have it.
    pub fn sentinel_with_password(password: &str) -> Self {
        Self::start_sentinel(Some(password))
    }

    pub(crate) fn start_sentinel(password: Option<&str>) -> Self {
        let nodes = [Server::redis(&QUICK_TICK), Server::redis(&QUICK_TICK)];
        follow(&nodes[1], nodes[0].port());
        wait_for_replica(&nodes[0], &nodes[1]);

        let mut args = vec!["--sentinel"];
        args.extend(
            password
                .into_iter()
                .flat_map(|password| ["--requirepass", password]),
        );
        let sentinels: Vec<_> = (0..SENTINELS)
            .map(|_| Server::new(Program::Redis, &args))
            .collect();
        for sentinel in &sentinels {
            sentinel.write(CONFIG_FILE, &config(sentinel, &sentinels, &nodes));
            sentinel.start();
        }
        let url = format!(
            "redis+sentinel://{}/{}",
            addresses(&sentinels),
            Self::SENTINEL_SERVICE
        );
        let mut store = Self::new(Kind::Sentinel, url, nodes);
        store.sentinels = sentinels;
        store
    }

    /// The sentinels, in the order of the URL.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// Has the sentinels promote the replica while the primary is up, and returns the new primary
    /// once they all announce it.
    ///
    /// As in production, the old primary goes on taking writes until the sentinels demote it, some
    /// ten seconds later. [`demote`](Self::demote) does that at once.
    pub fn failover(&self) -> &Server {
        assert_eq!(
            self.kind(),
            Kind::Sentinel,
            "a cluster fails over by failover_shard"
        );
        let old = self.announced_primary();
        let replica = self
            .nodes()
            .iter()
            .find(|node| node.port() != old.port())
            .expect("two nodes");
        if replica.is_primary() {
            self.demote(replica);
        }
        wait_for_replica(old, replica);
        // A sentinel refuses until it has seen for itself that the replica is fit, and while it is
        // at work. It does not repeat a failover that it was asked for and has given up.
        let leader = self.live_sentinels().next().expect("no sentinel is up");
        let _logs = LogsOnPanic(&self.sentinels);
        wait_until("a sentinel to carry out the failover", || {
            let is_done = announced_port(leader) != old.port();
            if !is_done {
                let _ = leader.try_cmd::<()>(&["SENTINEL", "FAILOVER", Self::SENTINEL_SERVICE]);
            }
            is_done
        });
        self.wait_for_failover(old)
    }

    /// Makes a former primary follow the announced one, and closes its clients' connections, as
    /// the sentinels would.
    pub fn demote(&self, old: &Server) {
        follow(old, self.announced_primary().port());
        for clients in ["normal", "pubsub"] {
            old.cmd::<()>(&["CLIENT", "KILL", "TYPE", clients]);
        }
    }

    /// Waits until the first sentinel announces a primary other than `old`, and returns that.
    pub fn wait_for_announcement(&self, old: &Server) -> &Server {
        self.node_at(wait_for("a sentinel to announce a new primary", || {
            self.live_sentinels()
                .map(announced_port)
                .find(|port| *port != old.port())
        }))
    }

    /// Waits until every sentinel that is up announces a primary other than `old`, and returns that.
    pub fn wait_for_failover(&self, old: &Server) -> &Server {
        wait_until("every sentinel to announce a new primary", || {
            self.live_sentinels()
                .all(|sentinel| announced_port(sentinel) != old.port())
        });
        self.announced_primary()
    }

    /// The primary according to the sentinel with the newest configuration.
    pub(crate) fn announced_primary(&self) -> &Server {
        let newest = self.live_sentinels().max_by_key(|sentinel| {
            let state: HashMap<String, String> =
                sentinel.cmd(&["SENTINEL", "MASTER", Self::SENTINEL_SERVICE]);
            state["config-epoch"].parse::<u64>().expect("an epoch")
        });
        self.node_at(announced_port(newest.expect("no sentinel is up")))
    }

    fn live_sentinels(&self) -> impl Iterator<Item = &Server> {
        assert_eq!(self.kind(), Kind::Sentinel, "this store has no sentinels");
        self.sentinels.iter().filter(|sentinel| sentinel.is_up())
    }
}

/// Only the sentinels' logs tell why a failover did not happen, and they go with the store.
struct LogsOnPanic<'a>(&'a [Server]);

impl Drop for LogsOnPanic<'_> {
    fn drop(&mut self) {
        for sentinel in self.0.iter().filter(|_| std::thread::panicking()) {
            eprintln!("The sentinel at {}:\n{}", sentinel.port(), sentinel.log());
        }
    }
}

fn announced_port(sentinel: &Server) -> u16 {
    let words = [
        "SENTINEL",
        "GET-MASTER-ADDR-BY-NAME",
        Store::SENTINEL_SERVICE,
    ];
    sentinel.cmd::<(String, u16)>(&words).1
}

/// Names the replica and the other sentinels, which would take seconds to discover.
fn config(sentinel: &Server, all: &[Server], [primary, replica]: &[Server; 2]) -> String {
    let service = Store::SENTINEL_SERVICE;
    let id = |sentinel: &Server| format!("{:040}", sentinel.port());
    let mut config = format!(
        "bind 127.0.0.1\nport {}\nsentinel myid {}\n\
         sentinel monitor {service} 127.0.0.1 {} {QUORUM}\n\
         sentinel down-after-milliseconds {service} {DOWN_AFTER_MS}\n\
         sentinel failover-timeout {service} {FAILOVER_TIMEOUT_MS}\n\
         sentinel known-replica {service} 127.0.0.1 {}\n",
        sentinel.port(),
        id(sentinel),
        primary.port(),
        replica.port(),
    );
    for peer in all.iter().filter(|peer| peer.port() != sentinel.port()) {
        writeln!(
            config,
            "sentinel known-sentinel {service} 127.0.0.1 {} {}",
            peer.port(),
            id(peer)
        )
        .expect("write to a string");
    }
    config
}
