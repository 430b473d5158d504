//! A Redis Cluster of three shards: forming it, moving slots and failing over.

use redis::{FromRedisValue, Value};

use crate::replica::{QUICK_TICK, wait_for_replica};
use crate::server::Server;
use crate::spares::Spares;
use crate::store::{Kind, Store, addresses};
use crate::wait::{wait_for, wait_until};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;
const MIGRATE_TIMEOUT_MS: &str = "30000";
#[rustfmt::skip]
const NODE_ARGS: &[&str] = &[
    "--cluster-enabled", "yes",
    // Outside the data directory, so that a node that restarts empty is still a member.
    "--cluster-config-file", "../nodes.conf",
    "--cluster-announce-ip", "127.0.0.1",
    // In ms. Shorter times let a busy test machine cause failovers by itself.
    "--cluster-node-timeout", "2000",
    "--cluster-require-full-coverage", "no",
    "--cluster-replica-validity-factor", "0",
];

impl Store {
    pub(crate) fn start_cluster() -> Self {
        static CLUSTERS: Spares = Spares::new(|| introduce(SHARDS, &[]));
        Self::cluster_of(CLUSTERS.take())
    }

    /// Starts a [`Kind::Cluster`] store with one replica in each shard.
    pub fn cluster_with_replicas() -> Self {
        let store = Self::cluster_of(introduce(2 * SHARDS, &QUICK_TICK));
        let (primaries, replicas) = store.nodes().split_at(SHARDS);
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.cmd::<()>(&["CLUSTER", "REPLICATE", &id(primary)]);
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            wait_for_replica(primary, replica);
            // A replica is listed only once it has replicated something.
            primary.cmd::<()>(&["FLUSHALL"]);
        }
        wait_until("every node to list every replica", || {
            store
                .nodes()
                .iter()
                .flat_map(slot_map)
                .all(|range| range.ports.len() == 2)
        });
        store
    }

    fn cluster_of(nodes: Vec<Server>) -> Self {
        let known = format!("cluster_known_nodes:{}\r", nodes.len());
        let covered = format!("cluster_slots_ok:{SLOTS}\r");
        for node in &nodes {
            wait_until("the cluster to form", || {
                let info: String = node.cmd(&["CLUSTER", "INFO"]);
                ["cluster_state:ok", &known, &covered]
                    .iter()
                    .all(|line| info.contains(line))
                    && !node
                        .cmd::<String>(&["CLUSTER", "NODES"])
                        .contains("handshake")
            });
        }
        Self::new(
            Kind::Cluster,
            format!("redis+cluster://{}", addresses(&nodes[..SHARDS])),
            nodes,
        )
    }

    /// Starts to move the slot of `key` to another shard, and moves `key` itself if it exists.
    ///
    /// The slot's other keys stay behind. So the old owner answers ASK for `key`, and a command
    /// on both moved and unmoved keys gets TRYAGAIN.
    pub fn begin_migration(&self, key: &str) {
        let (slot, source, target) = self.migration(key);
        target.cmd::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.cmd::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        migrate(source, target, key);
    }

    /// Moves the rest of the slot of `key`, and waits until every node knows its new owner.
    pub fn finish_migration(&self, key: &str) {
        let (slot, source, target) = self.migration(key);
        let target_id = id(target);
        while let Some(left) = source
            .cmd::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1"])
            .pop()
        {
            migrate(source, target, &left);
        }
        // The target goes first, so that the slot is never without a node that serves it.
        let others = self.primaries().filter(|node| node.port() != target.port());
        for node in std::iter::once(target).chain(others) {
            node.cmd::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
        }
        self.wait_for_new_owner(key, source);
    }

    /// Moves the slot of `key` to another shard.
    pub fn move_slot(&self, key: &str) {
        self.begin_migration(key);
        self.finish_migration(key);
    }

    /// Swaps the roles in the shard of `key`, with both nodes up, and returns the new primary.
    pub fn failover_shard(&self, key: &str) -> &Server {
        let old = self.primary_for(key);
        self.sync_replica(key).cmd::<()>(&["CLUSTER", "FAILOVER"]);
        self.wait_for_new_owner(key, old)
    }

    /// Waits until every node that is up says that `old` no longer owns `key`, and returns the owner.
    pub fn wait_for_new_owner(&self, key: &str, old: &Server) -> &Server {
        let slot = slot(self, key);
        wait_until("every node to know the slot's new owner", || {
            self.live_nodes().all(|node| {
                shard_ports(node, slot)
                    .first()
                    .is_some_and(|port| *port != old.port())
            })
        });
        self.slot_owner(slot)
    }

    pub(crate) fn slot_owner(&self, slot: u16) -> &Server {
        self.node_at(wait_for("the slot to have an owner", || {
            self.live_nodes()
                .find_map(|node| shard_ports(node, slot).first().copied())
        }))
    }

    /// The slot of `key`, its owner, and the next primary after the owner, going round.
    fn migration(&self, key: &str) -> (String, &Server, &Server) {
        let slot = slot(self, key);
        let source = self.slot_owner(slot);
        let others = self.primaries().filter(|node| node.port() != source.port());
        let target = others.min_by_key(|node| node.port().wrapping_sub(source.port()));
        (
            slot.to_string(),
            source,
            target.expect("no other primary is up"),
        )
    }
}

/// Starts nodes, deals the slots to the first three, and tells each of the others.
fn introduce(count: usize, more_args: &[&str]) -> Vec<Server> {
    let nodes: Vec<_> = (0..count)
        .map(|_| Server::redis(&[NODE_ARGS, more_args].concat()))
        .collect();
    for (index, node) in nodes.iter().enumerate() {
        node.cmd::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        if index < SHARDS {
            // Redis 6.2 has no ADDSLOTSRANGE.
            let slots = index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS;
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let mut words = vec!["CLUSTER", "ADDSLOTS"];
            words.extend(slots.iter().map(String::as_str));
            node.cmd::<()>(&words);
        }
        for earlier in &nodes[..index] {
            node.cmd::<()>(&["CLUSTER", "MEET", "127.0.0.1", &earlier.port().to_string()]);
        }
    }
    nodes
}

pub(crate) fn slot(store: &Store, key: &str) -> u16 {
    assert_eq!(store.kind(), Kind::Cluster, "only a cluster has slots");
    store
        .live_nodes()
        .next()
        .expect("no node is up")
        .cmd(&["CLUSTER", "KEYSLOT", key])
}

fn id(node: &Server) -> String {
    node.cmd(&["CLUSTER", "MYID"])
}

fn migrate(source: &Server, target: &Server, key: &str) {
    let port = target.port().to_string();
    source.cmd::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", MIGRATE_TIMEOUT_MS]);
}

struct SlotRange {
    slots: std::ops::RangeInclusive<u16>,
    /// The primary's, then its replicas'.
    ports: Vec<u16>,
}

/// The ports of the shard that has `slot`, as `node` sees it.
fn shard_ports(node: &Server, slot: u16) -> Vec<u16> {
    let range = slot_map(node)
        .into_iter()
        .find(|range| range.slots.contains(&slot));
    range.map(|range| range.ports).unwrap_or_default()
}

fn slot_map(node: &Server) -> Vec<SlotRange> {
    let number = |value: &Value| u16::from_redis_value_ref(value).expect("a slot or a port");
    let port = |member: &Value| number(&member.as_sequence().expect("a node's address")[1]);
    let ranges: Vec<Vec<Value>> = node.cmd(&["CLUSTER", "SLOTS"]);
    ranges
        .iter()
        .map(|range| SlotRange {
            slots: number(&range[0])..=number(&range[1]),
            ports: range[2..].iter().map(port).collect(),
        })
        .collect()
}
