//! Following a Sentinel failover.

use testkit::Server;

use crate::common::*;

/// A holder keeps its lock and two waiters their order, and all end up on the new primary.
async fn survives(failover: impl for<'a> Fn(&'a Store, &'a Server) -> &'a Server) {
    let store = Store::start(Kind::Sentinel);
    let client = connect(store.url()).await;
    let lock = || client.lock("job").lease(LONG);
    let holder = lock().acquire().await.unwrap();
    let (first, second) = (queue_up(lock()).await, queue_up(lock()).await);
    wait_for_channels(&store, "job", 2).await;
    store.sync_replica("job");

    let new = failover(&store, store.primary_for("job"));
    let reaches_new = async || {
        client
            .lock("probe")
            .run(async |_| new.cmd::<bool>(&["EXISTS", "probe"]))
            .await
            .unwrap()
    };
    eventually("the client writes to the new primary", reaches_new).await;
    holder.extend(LONG).await.unwrap();
    let listeners = || {
        new.cmd::<Vec<String>>(&["PUBSUB", "CHANNELS", "leasehold:*"])
            .len()
    };
    eventually("the waiters listen on the new primary", async || {
        listeners() == 1
    })
    .await;
    holder.release().await.unwrap();
    let first = granted(first).await;
    assert!(!second.is_finished());
    first.release().await.unwrap();
    granted(second).await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn locks_survive_a_primary_that_died() {
    survives(|store, old| {
        old.kill();
        store.wait_for_failover(old)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn locks_survive_a_primary_that_went_silent() {
    survives(|store, old| {
        old.freeze();
        store.wait_for_failover(old)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn locks_survive_a_primary_that_was_replaced_while_up() {
    survives(|store, _| store.failover()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn dead_and_frozen_sentinels_are_not_waited_for() {
    let store = Store::start(Kind::Sentinel);
    store.sentinels()[0].freeze();
    store.sentinels()[1].kill();
    let client = Client::builder(&store.url())
        .timeout(LONG)
        .connect()
        .await
        .unwrap();
    assert!(is_free(&client, "job").await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sentinels_have_their_own_password_and_must_know_the_service() {
    let store = Store::sentinel_with_password("s3&cret");
    assert_fails(
        Client::connect(&store.url()).await,
        ErrorKind::Denied,
        "sentinel_password",
    );
    assert_fails(
        Client::connect(&store.url_with("sentinel_password=wrong")).await,
        ErrorKind::Denied,
        "refused",
    );
    let url = store.url_with("sentinel_password=s3%26cret");
    let client = connect(url.clone()).await;
    assert!(is_free(&client, "job").await && !format!("{client:?}").contains("cret"));
    assert_fails(
        Client::connect(&url.replace('?', "-typo?")).await,
        ErrorKind::InvalidInput,
        "knows no service",
    );
}
