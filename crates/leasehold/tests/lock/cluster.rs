//! Redis Cluster: redirects, resharding and failover.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::common::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lease_is_renewed_while_its_slot_is_half_moved() {
    let store = Store::start(Kind::Cluster);
    let client = connect(store.url()).await;
    let holder = client.lock("job").lease(ms(3000)).acquire().await.unwrap();
    let waiter = queue_up(client.lock("job").lease(LONG)).await;
    store.begin_migration("job");
    holder.extend(ms(3000)).await.unwrap();
    holder.renewed().await;

    let release = tokio::spawn(holder.release());
    store.finish_migration("job");
    release.await.unwrap().unwrap();
    granted(waiter).await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn contenders_exclude_each_other_through_resharding() {
    let store = Store::start(Kind::Cluster);
    let (stop, inside, grants) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicU64::new(0)),
    );
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let (client, stop, inside, grants) = (
            connect(store.url()).await,
            stop.clone(),
            inside.clone(),
            grants.clone(),
        );
        tasks.spawn(async move {
            while !stop.load(SeqCst) {
                let lease = client.lock("job").lease(LONG).acquire().await.unwrap();
                assert!(!inside.swap(true, SeqCst));
                tokio::time::sleep(ms(1)).await;
                inside.store(false, SeqCst);
                grants.fetch_add(1, SeqCst);
                lease.release().await.unwrap();
            }
        });
    }
    for _ in 0..5 {
        store.move_slot("job");
        let before = grants.load(SeqCst);
        eventually("grants go on", async || grants.load(SeqCst) > before + 10).await;
    }
    stop.store(true, SeqCst);
    tasks.join_all().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holder_and_waiter_survive_a_swap_of_roles_and_a_silent_primary() {
    let store = Store::cluster_with_replicas();
    let client = connect(store.url()).await;
    let holder = client.lock("job").lease(LONG).acquire().await.unwrap();
    let waiter = queue_up(client.lock("job").lease(ms(6000))).await;

    let old = store.failover_shard("job");
    holder.extend(LONG).await.unwrap();
    store.sync_replica("job");
    old.freeze();
    holder.extend(LONG).await.unwrap();
    holder.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_shard_does_not_fail_the_others_and_a_listing_covers_all() {
    let store = Store::start(Kind::Cluster);
    store
        .nodes()
        .iter()
        .for_each(|node| node.cmd(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]));
    let client = connect(store.url()).await;
    let names: Vec<_> = (10..40).map(|number| number.to_string()).collect();
    let leases = futures_util::future::join_all(names.iter().map(|name| hold(&client, name))).await;
    assert_eq!(
        client
            .locks()
            .await
            .unwrap()
            .into_iter()
            .map(|lock| lock.name)
            .collect::<Vec<_>>(),
        names
    );

    let dead = &store.nodes()[0];
    let (lost, kept): (Vec<_>, Vec<_>) = leases
        .into_iter()
        .partition(|lease| store.primary_for(lease.name()).port() == dead.port());
    dead.kill();
    let newcomer = connect(store.url()).await;
    assert_fails(
        newcomer.lock(lost[0].name()).wait(ms(300)).acquire().await,
        ErrorKind::Unavailable,
        "Redis at",
    );
    for lease in kept {
        assert!(!is_free(&newcomer, lease.name()).await);
        lease.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_notice_is_broadcast_only_where_the_server_has_no_sharded_channels() {
    let store = Store::start(Kind::Cluster);
    let client = connect(store.url()).await;
    let holder = hold(&client, "job").await;
    let waiter = queue_up(client.lock("job").lease(LONG)).await;
    wait_for_channels(&store, "job", 1).await;
    holder.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
    let stats: String = store.redis("job", &["CLUSTER", "INFO"]);
    assert_eq!(
        stats.contains("messages_publish_sent"),
        testkit::redis_version().0 < 7,
        "{stats}"
    );
}

#[tokio::test]
async fn a_cluster_node_under_a_plain_url_says_which_url_to_use() {
    let store = Store::start(Kind::Cluster);
    let other = store
        .nodes()
        .iter()
        .find(|node| node.port() != store.primary_for("job").port())
        .unwrap();
    assert_fails(
        connect(other.url()).await.lock("job").acquire().await,
        ErrorKind::InvalidInput,
        "use redis+cluster://",
    );
}
