//! Sharing a lock with programs that use other Redis recipes.

use crate::common::*;

#[tokio::test]
async fn rslock_and_leasehold_exclude_each_other() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let mut peer = rslock::LockManager::new(vec![store.url()]);
    peer.set_retry(1, ms(1));

    let ours = hold(&client, "job").await;
    assert!(peer.lock("job", LONG).await.is_err());
    ours.release().await.unwrap();

    let theirs = peer.lock("job", LONG).await.unwrap();
    assert_fails(
        client.lock("job").no_wait().acquire().await,
        ErrorKind::Busy,
        "another program",
    );
    let (first, second) = (
        queue_up(client.lock("job").lease(LONG)).await,
        queue_up(client.lock("job").lease(LONG)).await,
    );
    let listed = client.locks().await.unwrap();
    assert!(
        listed[0].holders[0].foreign && listed[0].waiters.len() == 2,
        "{listed:?}"
    );
    peer.extend(&theirs, LONG).await.unwrap();

    peer.unlock(&theirs).await;
    let first = granted(first).await;
    assert!(!second.is_finished());
    first.release().await.unwrap();
    granted(second).await.release().await.unwrap();
}

#[tokio::test]
async fn a_foreign_key_that_replaced_ours_is_never_touched() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let lease = hold(&client, "job").await;
    store.redis::<()>("job", &["SET", "job", "theirs", "EX", "1000"]);
    assert_fails(
        lease.release().await,
        ErrorKind::LeaseLost,
        "no longer has its ticket",
    );
    assert_eq!(store.redis::<String>("job", &["GET", "job"]), "theirs");
}

#[tokio::test]
async fn a_hash_like_redissons_is_waited_for_and_its_waiters_are_woken() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url_with("redisson=true")).await;
    let mut connection = redis::Client::open(store.url())
        .unwrap()
        .get_connection()
        .unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber
        .subscribe("redisson_lock__channel:{job}")
        .unwrap();
    subscriber.set_read_timeout(Some(ms(30_000))).unwrap();

    store.redis::<()>("job", &["HINCRBY", "job", "client-id:thread-id", "1"]);
    store.redis::<()>("job", &["EXPIRE", "job", "1000"]);
    let waiter = queue_up(client.lock("job")).await;
    store.redis::<()>("job", &["DEL", "job"]);
    granted(waiter).await.release().await.unwrap();
    assert_eq!(
        subscriber
            .get_message()
            .unwrap()
            .get_payload::<String>()
            .unwrap(),
        "0"
    );
}
