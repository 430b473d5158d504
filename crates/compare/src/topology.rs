//! What Sentinel, Cluster and Redlock cost, and how fast a client follows a failover.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use testkit::{Kind, Store};

use crate::arena::{Arena, Distance};
use crate::lock::Locker;
use crate::race::{Entrant, Plan, median};

pub async fn compare(plan: &Plan) -> Result<()> {
    for distance in [Distance::Loopback, Distance::OneMs] {
        let title = format!("Uncontended lock by topology, {distance}");
        if plan.wants(&title) {
            cycles(plan, &title, distance).await?;
        }
    }
    let title = "Uncontended lock on five Redlock nodes, 1 ms";
    if plan.wants(title) {
        frozen_nodes(plan, title).await?;
    }
    let title = "From the announcement of a new primary to the next grant";
    if plan.wants(title) {
        println!("\n{title}\n\n| | median ms | worst ms |\n|---|--:|--:|");
        for kind in [Kind::Sentinel, Kind::Cluster] {
            for (fault, frozen) in [("killed", false), ("frozen", true)] {
                let mut times = Vec::new();
                for _ in 0..plan.rounds {
                    times.push(recovery(kind, frozen).await?.as_secs_f64() * 1e3);
                }
                let worst = times.iter().copied().fold(0.0, f64::max);
                let median = median(times);
                println!("| {kind:?}, primary {fault} | {median:.0} | {worst:.0} |");
            }
        }
    }
    Ok(())
}

async fn cycles(plan: &Plan, title: &str, distance: Distance) -> Result<()> {
    let mut stores = Vec::new();
    for kind in [Kind::Redis, Kind::Sentinel, Kind::Cluster, Kind::Redlock] {
        let store = Store::start(kind);
        for node in store.nodes() {
            node.cmd::<()>(&["CONFIG", "SET", "appendonly", "no"]);
        }
        let arena = Arena::new(store, distance);
        let mut lockers = vec![(format!("{kind:?}"), Locker::ours(&arena).await?)];
        if kind == Kind::Sentinel && distance == Distance::Loopback {
            // This tells the cost of feeding a replica from that of following the sentinels.
            let direct = leasehold::Client::connect(&arena.store.primary_for("").url()).await?;
            lockers.push((
                "its primary, by `redis://`".into(),
                Locker::Leasehold(direct),
            ));
        }
        stores.push((lockers, arena));
    }
    let entrants = stores.iter().flat_map(|(lockers, arena)| {
        let lockers = lockers.iter();
        lockers.map(move |(name, locker)| Entrant::new(name, arena, |time| locker.alone(time)))
    });
    plan.race(title, &entrants.collect::<Vec<_>>()).await
}

async fn frozen_nodes(plan: &Plan, title: &str) -> Result<()> {
    let arena = Arena::new(Store::redlock(5, Duration::from_secs(3)), Distance::OneMs);
    let (locker, nodes) = (&Locker::ours(&arena).await?, arena.store.nodes());
    let entrants = [
        Entrant::new("all up", &arena, |time| locker.alone(time)),
        Entrant::new("two frozen", &arena, |time| async move {
            nodes[..2].iter().for_each(testkit::Server::freeze);
            let measured = locker.alone(time).await;
            nodes[..2].iter().for_each(testkit::Server::thaw);
            measured
        }),
    ];
    plan.race(title, &entrants).await
}

/// One call begins right after the fault, and waits it out.
async fn recovery(kind: Kind, frozen: bool) -> Result<Duration> {
    const NAME: &str = "job";
    let store = match kind {
        Kind::Cluster => Store::cluster_with_replicas(),
        _ => Store::start(kind),
    };
    let client = leasehold::Client::connect(&store.url()).await?;
    client.lock(NAME).run(async |_| ()).await?;
    store.sync_replica(NAME);
    let old = store.primary_for(NAME);
    if frozen {
        old.freeze()
    } else {
        old.kill()
    }

    let (announce, announced) = tokio::sync::oneshot::channel();
    let old_port = old.port();
    std::thread::spawn(move || {
        let old = store.nodes().iter().find(|node| node.port() == old_port)?;
        match kind {
            Kind::Cluster => store.wait_for_new_owner(NAME, old),
            _ => store.wait_for_announcement(old),
        };
        announce.send((Instant::now(), store)).ok()
    });
    let granted = client.lock(NAME).run(async |_| Instant::now()).await?;
    let (announced, _store) = announced.await.context("no new primary was announced")?;
    Ok(granted.saturating_duration_since(announced))
}
