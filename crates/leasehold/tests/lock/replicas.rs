//! `replicas=N`: a grant counts only once replicas have it.

use testkit::Replicated;

use crate::common::*;

/// Asks the primary for the lock while its replica lags, promotes the replica, and asks that.
async fn holders_after_promoting_a_lagging_replica(options: &str) -> usize {
    let pair = Replicated::start();
    let client = connect(pair.primary.url() + options).await;
    pair.replication.silence();
    let before = client.lock("job").wait(ms(1000)).acquire().await;
    pair.promote();
    let after = connect(pair.replica.url())
        .await
        .lock("job")
        .no_wait()
        .acquire()
        .await;
    [before, after]
        .iter()
        .flatten()
        .filter(|lease| lease.check().is_ok())
        .count()
}

#[tokio::test]
async fn a_lagging_replica_gives_two_holders_without_the_option_and_one_with_it() {
    assert_eq!(holders_after_promoting_a_lagging_replica("").await, 2);
    assert_eq!(
        holders_after_promoting_a_lagging_replica("?replicas=1").await,
        1
    );
}

#[tokio::test]
async fn a_grant_that_falls_short_is_undone_and_stalls_no_other_call() {
    let pair = Replicated::start();
    let client = connect(pair.primary.url() + "?replicas=1").await;
    let held = hold(&client, "held").await;
    assert!(pair.replica.cmd::<bool>(&["EXISTS", "held"]));

    pair.replication.silence();
    let short = tokio::spawn(client.lock("job").wait(ms(3000)).acquire());
    eventually("a WAIT blocks", async || {
        pair.primary.info("blocked_clients").as_deref() == Some("1")
    })
    .await;
    held.release().await.unwrap();
    assert!(!short.is_finished());
    assert_fails(
        short.await.unwrap(),
        ErrorKind::Unavailable,
        "0 replicas acknowledged",
    );
    client.close().await;
    assert!(!pair.primary.cmd::<bool>(&["EXISTS", "job"]));
}

#[tokio::test]
async fn a_replayed_grant_and_a_handed_over_one_wait_for_the_replica_too() {
    let pair = Replicated::start();
    let link = testkit::Link::to(pair.primary.port());
    let client = connect(format!("redis://127.0.0.1:{}?replicas=1", link.port())).await;
    let holder = hold(&client, "handed").await;
    let waiter = queue_up(client.lock("handed").wait(ms(3000))).await;

    pair.replication.silence();
    let trap = link.drop_reply_to("replayed");
    let replayed = client.lock("replayed").wait(ms(2000)).acquire();
    holder.release().await.unwrap();
    assert_fails(
        replayed.await,
        ErrorKind::Unavailable,
        "0 replicas acknowledged",
    );
    assert!(trap.sprung());
    assert_fails(
        waiter.await.unwrap(),
        ErrorKind::Unavailable,
        "0 replicas acknowledged",
    );
}

#[tokio::test]
async fn a_renewal_that_no_replica_has_does_not_count() {
    let pair = Replicated::start();
    let lease = connect(pair.primary.url() + "?replicas=1")
        .await
        .lock("job")
        .lease(SHORT)
        .acquire()
        .await
        .unwrap();
    lease.renewed().await;
    pair.replication.silence();
    assert!(
        lease
            .lost()
            .await
            .to_string()
            .contains("before it could be renewed")
    );
}

async fn replicas_work_through_a_hand_over(store: Store) {
    let client = connect(store.url_with("replicas=1")).await;
    let holder = hold(&client, "job").await;
    let waiter = queue_up(client.lock("job")).await;
    holder.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
}

testkit::suite!([Sentinel]: replicas_work_through_a_hand_over);

#[tokio::test]
async fn replicas_work_on_a_cluster() {
    replicas_work_through_a_hand_over(Store::cluster_with_replicas()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_waiter_that_listens_on_a_demoted_primary_gets_no_grant_that_was_taken_back() {
    let pair = Replicated::start();
    let (old, new) = (&pair.primary, &pair.replica);
    let client = connect(old.url()).await;
    let holder = client.lock("job").lease(LONG).acquire().await.unwrap();
    let waiter = queue_up(client.lock("job").lease(LONG).wait(ms(4000))).await;
    eventually("the replica has the waiter's channel", async || {
        let tickets: Vec<String> = new.cmd(&["HVALS", "job:leasehold{job}"]);
        tickets.concat().contains(" pleasehold:")
    })
    .await;
    pair.promote();
    old.cmd::<()>(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    eventually("the old primary follows", async || {
        old.info("master_link_status").as_deref() == Some("up")
    })
    .await;

    // The new primary counts no subscriber, but its replica passes messages on to one.
    let rival = connect(new.url()).await;
    rival.evict_now("job", holder.token()).await.unwrap();
    let next = rival.lock("job").no_wait().acquire().await.unwrap();
    let second = waiter.await.unwrap();
    assert!(second.is_err(), "{second:?} beside {next:?}");
}

#[tokio::test]
async fn a_dead_shard_does_not_refuse_the_option() {
    let store = Store::start(Kind::Cluster);
    store.primary_for("").kill();
    let connected = Client::connect(&store.url_with("replicas=1")).await;
    assert!(connected.is_ok(), "{connected:?}");
}
