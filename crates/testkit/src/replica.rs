//! Replication between two Redis servers, and a pair whose replica can be made to lag.

use crate::link::Link;
use crate::server::Server;
use crate::store::Store;
use crate::wait::{wait_for, wait_until};

/// A server notices a finished snapshot only on its periodic tick, by default ten times a second.
pub(crate) const QUICK_TICK: [&str; 2] = ["--hz", "50"];

/// A primary, and a replica that follows it through a link.
#[derive(Debug)]
pub struct Replicated {
    /// The server that takes writes at first.
    pub primary: Server,
    /// Its replica.
    pub replica: Server,
    /// The way from the replica to the primary. Delay or cut it, and the replica lags.
    pub replication: Link,
}

impl Replicated {
    /// Starts both servers, and waits until the replica follows.
    pub fn start() -> Self {
        let (primary, replica) = (Server::redis(&QUICK_TICK), Server::redis(&QUICK_TICK));
        let replication = Link::to(primary.port());
        follow(&replica, replication.port());
        wait_for_replica(&primary, &replica);
        Self {
            primary,
            replica,
            replication,
        }
    }

    /// Waits until the replica has all that the primary has now.
    pub fn wait_for_replica(&self) {
        wait_for_replica(&self.primary, &self.replica);
    }

    /// Makes the replica a primary, with whatever it has received. The old primary is not told.
    pub fn promote(&self) {
        self.replica.cmd::<()>(&["REPLICAOF", "NO", "ONE"]);
        self.replica.cmd::<()>(&["CONFIG", "REWRITE"]);
    }
}

impl Store {
    /// Waits until the primary of `key` has a replica that holds all it has now, and returns that.
    pub fn sync_replica(&self, key: &str) -> &Server {
        let primary = self.primary_for(key);
        let port = Some(primary.port().to_string());
        let replica = wait_for("the primary to have a replica", || {
            self.live_nodes()
                .find(|node| node.info("master_port") == port)
        });
        wait_for_replica(primary, replica);
        replica
    }
}

/// Makes `replica` follow the server on `port`, also after a restart.
pub(crate) fn follow(replica: &Server, port: u16) {
    replica.cmd::<()>(&["REPLICAOF", "127.0.0.1", &port.to_string()]);
    replica.cmd::<()>(&["CONFIG", "REWRITE"]);
}

pub(crate) fn wait_for_replica(primary: &Server, replica: &Server) {
    let offset =
        |server: &Server| -> Option<u64> { server.info("master_repl_offset")?.parse().ok() };
    let wanted = offset(primary);
    wait_until("the replica to catch up", || {
        replica.info("master_link_status").as_deref() == Some("up")
            && primary
                .info("slave0")
                .is_some_and(|state| state.contains("state=online"))
            && offset(replica) >= wanted
    });
}
