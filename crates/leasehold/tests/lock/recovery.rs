//! Lost replies, dropped connections, restarts and deadlines.

use std::time::Instant;

use crate::common::*;

crate::over_a_link!(
    a_lost_reply_to_an_acquire_gives_one_hold,
    a_lost_reply_to_a_release_is_a_success,
    a_store_out_of_reach_is_unavailable_and_not_busy,
    holder_and_waiter_survive_dropped_connections,
);

async fn a_lost_reply_to_an_acquire_gives_one_hold(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    assert!(is_free(&client, "job").await);
    let trap = link.drop_reply_to(write_of(&store, "join"));
    let lease = client.lock("job").no_wait().acquire().await.unwrap();
    eventually("the reply was dropped", async || trap.sprung()).await;
    assert_eq!(client.status("job").await.unwrap().holders.len(), 1);
    lease.release().await.unwrap();
    assert!(is_free(&client, "job").await);
}

async fn a_lost_reply_to_a_release_is_a_success(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, "job").await;
    let trap = link.drop_reply_to(write_of(&store, "leave"));
    lease.release().await.unwrap();
    eventually("the reply was dropped", async || trap.sprung()).await;
    assert!(is_free(&client, "job").await);
}

async fn a_store_out_of_reach_is_unavailable_and_not_busy(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    for fault in [testkit::Link::silence, testkit::Link::cut] {
        fault(&link);
        let began = Instant::now();
        assert_fails(
            client.lock("job").wait(ms(300)).acquire().await,
            ErrorKind::Unavailable,
            "lock \"job\"",
        );
        // It is the wait that bounds the call, and not the client's timeout of 20 s.
        assert!((ms(300)..ms(10_000)).contains(&began.elapsed()));
    }
    link.restore();
    hold(&client, "job").await.release().await.unwrap();
}

async fn holder_and_waiter_survive_dropped_connections(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = client.lock("job").lease(ms(3000)).acquire().await.unwrap();
    let waiter = queue_up(client.lock("job")).await;
    link.reset();
    lease.renewed().await;
    link.reset();
    lease.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
}

async fn a_request_that_arrives_after_its_retry_does_no_harm(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    let first = hold(&client, "job").await;
    let late_release = link.hold_request(write_of(&store, "leave"));
    first.release().await.unwrap();
    let second = hold(&client, "job").await;
    late_release.deliver();
    assert_eq!(
        client.status("job").await.unwrap().holders[0].token,
        Some(second.token())
    );
    second.release().await.unwrap();
}

testkit::suite!([Redis, Postgres, Mysql]: a_request_that_arrives_after_its_retry_does_no_harm);

async fn a_restart_keeps_the_lock_if_the_data_survives(kind: Kind) {
    let store = Store::start_private(kind);
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, "job").await;
    let waiter = queue_up(client.lock("job")).await;
    store.primary_for("job").restart();
    lease.extend(ms(30_000)).await.unwrap();
    assert!(!waiter.is_finished());

    // An empty SQL server is up a moment before it has its database again.
    link.cut();
    store.primary_for("job").restart_empty();
    link.restore();
    assert_fails(
        lease.extend(ms(30_000)).await,
        ErrorKind::LeaseLost,
        "no longer has its ticket",
    );
    assert!(granted(waiter).await.token() > lease.token());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn redis_restarts_with_and_without_its_data() {
    a_restart_keeps_the_lock_if_the_data_survives(Kind::Redis).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgres_restarts_with_and_without_its_data() {
    a_restart_keeps_the_lock_if_the_data_survives(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_restarts_with_and_without_its_data() {
    a_restart_keeps_the_lock_if_the_data_survives(Kind::Mysql).await;
}

async fn a_flushed_script_cache_goes_unnoticed(store: Store) {
    let client = connect(store.url()).await;
    let lease = hold(&client, "job").await;
    store.redis::<()>("job", &["SCRIPT", "FLUSH"]);
    lease.release().await.unwrap();
    store.redis::<()>("job", &["SCRIPT", "FLUSH"]);
    assert!(is_free(&client, "job").await);
}

testkit::suite!([Redis, Cluster, Redlock]: a_flushed_script_cache_goes_unnoticed);

#[tokio::test]
async fn a_full_server_refuses_new_locks_but_renews_and_hands_over() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let lease = hold(&client, "job").await;
    let waiter = queue_up(client.lock("job")).await;
    wait_for_channels(&store, "job", 1).await;
    store.redis::<()>("", &["CONFIG", "SET", "maxmemory", "1"]);

    assert_fails(
        client.lock("other").wait(ms(1000)).acquire().await,
        ErrorKind::Unavailable,
        "OOM",
    );
    // A waiter that has lost its subscription joins again before it subscribes. The refusal above
    // can cause that too, if its deadline cuts an attempt short.
    store.redis::<()>("", &["CLIENT", "KILL", "TYPE", "pubsub"]);
    let listeners = || {
        store
            .redis::<Vec<String>>("", &["PUBSUB", "CHANNELS"])
            .len()
    };
    // A full Redis 8 refuses SUBSCRIBE, and there the waiter says that it polls.
    let is_reachable = async || listeners() == 1 || channels(&store, "job").is_empty();
    eventually("the waiter listens again, or polls", is_reachable).await;
    lease.extend(LONG).await.unwrap();
    lease.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn a_wait_with_no_limit_ends_when_the_store_stays_away() {
    let store = Store::start(Kind::Redis);
    let client = Client::builder(&store.url())
        .timeout(SHORT)
        .connect()
        .await
        .unwrap();
    let _lease = hold(&client, "job").await;
    let waiter = queue_up(client.lock("job").lease(SHORT)).await;
    store.primary_for("job").freeze();
    assert_fails(
        waiter.await.unwrap(),
        ErrorKind::Unavailable,
        "does not answer",
    );
}

testkit::suite!([Postgres, Mysql]: a_database_that_is_slow_to_connect_to_is_reached_in_the_end);

/// An attempt has time for a statement, and never for opening a connection as well.
async fn a_database_that_is_slow_to_connect_to_is_reached_in_the_end(store: Store) {
    let link = store.link();
    connect(store.url()).await.status("job").await.unwrap();
    let mut client = None;
    eventually("the client connects", async || {
        client = Client::builder(&link.url())
            .timeout(ms(500))
            .connect()
            .await
            .ok();
        client.is_some()
    })
    .await;
    let client = client.unwrap();
    link.delay(ms(300));
    link.reset();
    eventually("a call succeeds", async || {
        client.status("job").await.is_ok()
    })
    .await;
}
