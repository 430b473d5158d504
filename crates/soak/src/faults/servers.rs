//! Faults in the store's servers.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Kind, Server, Store, wait_until};

use super::Fault;
use crate::history::{Effect, Struck, Time};
use crate::plan::Plan;
use crate::workload::Workload;

/// Starts the fault, ends it, and says what it hit.
pub(super) fn strike(
    fault: Fault,
    plan: Plan,
    store: &Store,
    lasts: Duration,
    rng: &mut Rng,
) -> String {
    if store.kind() == Kind::Sqlite {
        // In one transaction, or a sale that is created in between would lose half of its rows.
        let deletes: String = store
            .tables()
            .iter()
            .map(|table| format!("DELETE FROM {table};"))
            .collect();
        store.sql(&format!("BEGIN IMMEDIATE; {deletes} COMMIT"));
        return "every row".into();
    }
    let mut keys: Vec<_> = Workload::all_for(plan.subject)
        .into_iter()
        .map(Workload::key)
        .collect();
    rng.shuffle(&mut keys);
    let key = &keys[0];
    let mut servers = vec![store.primary_for(key)];
    if store.kind() == Kind::Redlock {
        // A minority, a majority or all.
        servers = store.nodes().iter().collect();
        rng.shuffle(&mut servers);
        servers.truncate(rng.usize(1..=servers.len()));
    }
    let each = |act: &dyn Fn(&Server)| servers.iter().for_each(|server| act(server));
    match fault {
        Fault::StopServer => {
            each(&Server::freeze);
            sleep(lasts);
            each(&Server::thaw);
        }
        Fault::Restart => {
            each(&Server::kill);
            sleep(lasts / 4);
            each(&Server::restart);
        }
        Fault::RestartEmpty => each(&Server::restart_empty),
        Fault::MemoryFull => {
            each(&|server| server.cmd(&["CONFIG", "SET", "maxmemory", "1"]));
            sleep(lasts);
            each(&|server| server.cmd(&["CONFIG", "SET", "maxmemory", "0"]));
        }
        Fault::FlushScripts => {
            for _ in 0..10 {
                each(&|server| server.cmd(&["SCRIPT", "FLUSH"]));
                sleep(lasts / 20);
            }
        }
        Fault::Reshard => {
            let moved = &keys[..keys.len() / 2];
            moved.iter().for_each(|key| store.begin_migration(key));
            sleep(lasts / 2);
            moved.iter().for_each(|key| store.finish_migration(key));
            return moved.join(", ");
        }
        Fault::Failover => fail_over(store, key, lasts / 2),
        _ if store.kind() == Kind::Cluster => drop(store.failover_shard(key)),
        _ => {
            store.failover();
            sleep(lasts);
            store.demote(servers[0]);
        }
    }
    let ports: Vec<_> = servers
        .iter()
        .map(|server| format!("port {}", server.port()))
        .collect();
    ports.join(", ")
}

/// Kills the primary once its replica has missed `lag` of its writes.
fn fail_over(store: &Store, key: &str, lag: Duration) {
    let (primary, replica) = (store.primary_for(key), store.sync_replica(key));
    // With a password that the primary does not want, the replica cannot connect again.
    replica.cmd::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
    primary.cmd::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    sleep(lag);
    primary.kill();
    if store.kind() == Kind::Cluster {
        store.wait_for_new_owner(key, primary);
    } else {
        store.wait_for_failover(primary);
    }
    replica.cmd::<()>(&["CONFIG", "SET", "masterauth", ""]);
    replica.cmd::<()>(&["CONFIG", "REWRITE"]);
    primary.restart();
}

/// Who the primaries are. A pause or a busy machine can cause a failover that nobody planned, and
/// the checkers must know of it.
pub struct Topology {
    primaries: Vec<u16>,
    seen: Time,
}

impl Topology {
    pub fn of(store: &Store) -> Self {
        Self {
            seen: Time::now(),
            primaries: wait_until_whole(store),
        }
    }

    /// Waits until the store is whole, and gives the failover since the last look, if there was one.
    pub fn settle(&mut self, store: &Store) -> Option<Struck> {
        let before = std::mem::replace(self, Self::of(store));
        (before.primaries != self.primaries).then(|| Struck {
            fault: Fault::Failover,
            target: "by the store itself".into(),
            during: before.seen..=Time::now(),
            effect: Effect::Failover,
        })
    }
}

/// It is empty if a sentinel closed the connection, as it does when it changes a node's role.
fn replication(node: &Server) -> String {
    node.try_cmd(&["INFO", "replication"]).unwrap_or_default()
}

/// Gives the ports of the primaries, once each has its replica.
fn wait_until_whole(store: &Store) -> Vec<u16> {
    let mut primaries = Vec::new();
    if !matches!(store.kind(), Kind::Sentinel | Kind::Cluster) {
        return primaries;
    }
    wait_until("every primary to have its replica", || {
        let (leading, following): (Vec<_>, Vec<_>) = store
            .nodes()
            .iter()
            .partition(|node| replication(node).contains("role:master"));
        primaries = leading.iter().map(|node| node.port()).collect();
        let agreed = if store.kind() == Kind::Sentinel {
            let announced = store.primary_for("").port();
            let failing_over = store.sentinels().iter().any(|sentinel| {
                let state: Vec<String> =
                    sentinel.cmd(&["SENTINEL", "MASTER", Store::SENTINEL_SERVICE]);
                state.iter().any(|word| word.contains("_down"))
            });
            if let ([one, other], false) = (&leading[..], failing_over) {
                // The sentinels would take ten seconds more.
                store.demote(if one.port() == announced { other } else { one });
            }
            !failing_over && primaries == [announced]
        } else {
            store
                .nodes()
                .iter()
                .all(|node| !node.cmd::<String>(&["CLUSTER", "NODES"]).contains("fail"))
        };
        let follows = |node: &&Server| replication(node).contains("master_link_status:up");
        let is_whole = agreed && leading.len() == following.len() && following.iter().all(follows);
        if !is_whole {
            sleep(Duration::from_millis(100));
        }
        is_whole
    });
    primaries
}
