//! Failover, resharding and replicas.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use testkit::{Link, Replicated, Server};

use crate::common::*;
use crate::transactions::transfer;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_total_matches_through_resharding() {
    let store = Store::start(Kind::Cluster);
    let (stop, commits) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicU64::new(0)),
    );
    let client = connect(store.url()).await;
    set(&client, "{n}:a", 1_000_000).await;
    set(&client, "{n}:b", 0).await;
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..4 {
        let (client, stop, commits) = (connect(store.url()).await, stop.clone(), commits.clone());
        writers.spawn(async move {
            while !stop.load(SeqCst) {
                // A key is never seen as missing on the node that does not have it.
                let add = |n: Option<u64>| n.unwrap() + 1;
                match writer {
                    0 => _ = transfer(&client, "{n}:a", "{n}:b").await.unwrap(),
                    1 => {
                        _ = client
                            .update("{n}:b", add)
                            .fenced_by("job", 1)
                            .await
                            .unwrap()
                    }
                    _ => _ = client.update("{n}:b", add).await.unwrap(),
                }
                commits.fetch_add(1, SeqCst);
                tokio::time::sleep(ms(1)).await;
            }
        });
    }
    for _ in 0..5 {
        store.move_slot("{n}:b");
        let before = commits.load(SeqCst);
        eventually("updates go on", async || commits.load(SeqCst) > before + 20).await;
    }
    stop.store(true, SeqCst);
    writers.join_all().await;
    assert_eq!(count(&client, "{n}:b").await, Some(commits.load(SeqCst)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn in_a_half_moved_slot_a_moved_key_is_served_and_the_others_wait() {
    let store = Store::start(Kind::Cluster);
    let link = store.link();
    let client = connect(link.url()).await;
    for key in ["{n}:moved", "{n}:behind"] {
        set(&client, key, 5).await;
    }
    store.begin_migration("{n}:moved");
    assert_eq!(client.update("{n}:moved", add_one).await.unwrap(), 6);
    let trap = link.drop_reply_to(commit_of(&store));
    assert_eq!(client.update("{n}:moved", add_one).await.unwrap(), 7);
    assert!(trap.sprung());
    assert_eq!(count(&client, "{n}:moved").await, Some(7));
    assert_eq!(count(&client, "{n}:behind").await, Some(5));

    let runs = Runs::default();
    let add = |key| client.update(key, runs.adding(|| ()));
    assert_fails(
        add("{n}:behind").timeout(ms(300)).await,
        ErrorKind::Unavailable,
        "",
    );
    assert_eq!(runs.count(), 0);
    let waiting = ["{n}:behind", "{n}:new"].map(|key| tokio::spawn(add(key).into_future()));
    store.finish_migration("{n}:moved");
    for (update, expected) in waiting.into_iter().zip([6, 1]) {
        assert_eq!(update.await.unwrap().unwrap(), expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slot_that_moves_between_read_and_commit_starts_the_update_again() {
    let store = Arc::new(Store::start(Kind::Cluster));
    let client = connect(store.url()).await;
    for expected in [1, 2] {
        let (runs, store) = (Runs::default(), store.clone());
        let moved = client.update("n", runs.adding(move || store.move_slot("n")));
        assert_eq!((moved.await.unwrap(), runs.count()), (expected, 2));
    }
}

/// The primary fails between the read and the commit.
async fn applies_once_through(store: Store, failover: fn(&Store, &Server)) {
    let (client, store) = (connect(store.url()).await, Arc::new(store));
    set(&client, "n", 5).await;
    let failing = store.clone();
    let interrupted = Runs::default().adding(move || {
        failing.sync_replica("n");
        failover(&failing, failing.primary_for("n"));
    });
    assert_eq!(
        client
            .update("n", interrupted)
            .timeout(ms(90_000))
            .await
            .unwrap(),
        6
    );
    assert_eq!(client.update("n", add_one).await.unwrap(), 7);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_survives_a_sentinel_primary_that_died() {
    applies_once_through(Store::start(Kind::Sentinel), |_, old| old.kill()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_survives_a_sentinel_primary_that_went_silent() {
    applies_once_through(Store::start(Kind::Sentinel), |_, old| old.freeze()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_survives_a_sentinel_primary_that_was_demoted() {
    applies_once_through(Store::start(Kind::Sentinel), |store, old| {
        store.failover();
        store.demote(old);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_survives_a_shard_that_swapped_roles() {
    applies_once_through(Store::cluster_with_replicas(), |store, _| {
        _ = store.failover_shard("n")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_survives_a_shard_primary_that_went_silent() {
    applies_once_through(Store::cluster_with_replicas(), |_, old| old.freeze()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_commit_that_reached_the_replica_is_settled_there() {
    let store = Store::start(Kind::Sentinel);
    let (link, old) = (store.link(), store.primary_for("n"));
    let client = connect(link.url()).await;
    let (to_old, runs) = (link.node(old.port()), Runs::default());
    let update = client.update("n", runs.adding(move || to_old.silence_replies()));
    let update = tokio::spawn(update.timeout(ms(90_000)).into_future());
    eventually("the commit has run", async || old.cmd(&["EXISTS", "n"])).await;
    store.sync_replica("n");
    old.kill();
    assert_eq!((update.await.unwrap().unwrap(), runs.count()), (1, 1));
    assert_eq!(count(&client, "n").await, Some(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_that_no_replica_has_is_unknown_also_after_a_lost_reply() {
    let pair = Replicated::start();
    let link = Link::to(pair.primary.port());
    let client = connect(format!("redis://127.0.0.1:{}?replicas=1", link.port())).await;
    client.update("n", add_one).await.unwrap();
    assert_eq!(pair.replica.cmd::<u64>(&["GET", "n"]), 1);

    pair.replication.silence();
    let add = || client.update("n", add_one).timeout(ms(1500));
    assert_fails(add().await, ErrorKind::Unknown, "may or may not");
    let trap = link.drop_reply_to("\r\ndone\r\n");
    assert_fails(add().await, ErrorKind::Unknown, "may or may not");
    assert!(trap.sprung());
    assert_eq!(count(&client, "n").await, Some(3));

    // A refusal must not rest on a value that a failover would take back.
    let refuses = client.update("n", |_: Option<u64>| Err::<u64, _>(()));
    assert_fails(refuses.timeout(ms(1000)).await, ErrorKind::Unavailable, "");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_counts_once_a_slow_replica_has_it() {
    let pair = Replicated::start();
    let client = connect(pair.primary.url() + "?replicas=1").await;
    pair.replica.freeze();
    let runs = Runs::default();
    let update = tokio::spawn(client.update("n", runs.adding(|| ())).into_future());
    let is_settling = async || {
        pair.primary
            .cmd::<String>(&["INFO", "commandstats"])
            .contains("evalsha")
    };
    eventually("the first WAIT has fallen short", is_settling).await;
    pair.replica.thaw();
    assert_eq!((update.await.unwrap().unwrap(), runs.count()), (1, 1));
    assert_eq!(pair.replica.cmd::<u64>(&["GET", "n"]), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_work_on_a_contended_cluster() {
    let store = Store::cluster_with_replicas();
    let connect = || connect(store.url_with("replicas=1"));
    count_together(&[connect().await, connect().await], "n", 2, 10).await;
}

#[tokio::test]
async fn slow_closures_do_not_keep_a_lock_from_its_replicas() {
    let pair = Replicated::start();
    let client = connect(pair.primary.url() + "?replicas=1").await;
    let (runs, mut updates) = (Runs::default(), tokio::task::JoinSet::new());
    for key in 0..32 {
        let runs = runs.clone();
        let never_ends = client.update_async(format!("n{key}"), move |_: Option<u64>| {
            runs.next();
            std::future::pending::<u64>()
        });
        updates.spawn(never_ends.no_timeout().into_future());
    }
    eventually("every connection is taken", async || runs.count() == 32).await;
    let lease = client.lock("job").wait(ms(10_000)).acquire().await.unwrap();
    lease.release().await.unwrap();
}
