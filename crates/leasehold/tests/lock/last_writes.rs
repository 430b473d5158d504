//! Writes that go with a release.

use leasehold::Command;

use crate::common::*;

const LOCK: &str = "{cart}:lock";
const COUNT: &str = "{cart}:count";

testkit::suite!([Redis, Sentinel, Cluster]:
    the_next_holder_sees_the_last_writes,
    a_lost_reply_applies_them_once,
    a_holder_that_was_overtaken_writes_nothing,
);

fn increment() -> Command {
    Command::new("INCR").key(COUNT)
}

async fn the_next_holder_sees_the_last_writes(store: Store) {
    let (a, b) = (connect(store.url()).await, connect(store.url()).await);
    let holder = hold(&a, LOCK).await;
    let waiter = queue_up(b.lock(LOCK).lease(LONG)).await;
    let text = Command::new("SET").key("{cart}:text").bytes(*b"a b\0\xff");
    holder
        .release_with([increment(), text, increment()])
        .await
        .unwrap();
    let next = granted(waiter).await;
    assert_eq!(b.get(COUNT).await.unwrap(), Some(2));
    assert_eq!(
        b.get("{cart}:text").await.unwrap(),
        Some(b"a b\0\xff".to_vec())
    );
    next.release_with([]).await.unwrap();
    assert!(is_free(&a, LOCK).await);
}

async fn a_lost_reply_applies_them_once(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, LOCK).await;
    let trap = link.drop_reply_to("commit");
    lease.release_with([increment()]).await.unwrap();
    assert!(trap.sprung());

    let lease = hold(&client, LOCK).await;
    let late = link.hold_request("commit");
    lease.release_with([increment()]).await.unwrap();
    let next = hold(&client, LOCK).await;
    late.deliver();
    next.release().await.unwrap();
    assert_eq!(client.get(COUNT).await.unwrap(), Some(2));
}

async fn a_holder_that_was_overtaken_writes_nothing(store: Store) {
    let client = connect(store.url()).await;
    let stale = client.lock(LOCK).lease(LONG).acquire().await.unwrap();
    client.evict_now(LOCK, stale.token()).await.unwrap();
    let next = hold(&client, LOCK).await;
    assert_fails(
        stale.release_with([increment()]).await,
        ErrorKind::LeaseLost,
        "lost",
    );
    assert_eq!(client.get::<u32>(COUNT).await.unwrap(), None);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_ticket_that_a_late_join_revives_lets_no_stale_write_in() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let (client, direct) = (connect(link.url()).await, connect(store.url()).await);
    hold(&direct, LOCK).await.release().await.unwrap();
    let late = link.hold_request("join");
    let stale = client.lock(LOCK).lease(LONG).acquire().await.unwrap();
    direct.evict_now(LOCK, stale.token()).await.unwrap();
    let next = hold(&direct, LOCK).await;
    next.release_with([increment()]).await.unwrap();
    late.deliver();
    assert!(!is_free(&direct, LOCK).await);

    let outcome = stale.release_with([increment()]).await;
    assert_fails(outcome, ErrorKind::LeaseLost, "lost");
    assert_eq!(direct.get(COUNT).await.unwrap(), Some(1));
    client.close().await;
    assert!(is_free(&direct, LOCK).await);
}

#[tokio::test]
async fn a_command_that_fails_is_reported_also_on_a_replay() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, LOCK).await;
    link.drop_reply_to("commit");
    let commands = [
        increment(),
        Command::new("LPUSH").key(COUNT).arg(1),
        increment(),
    ];
    assert_fails(
        lease.release_with(commands).await,
        ErrorKind::PartlyApplied,
        "command 2: WRONGTYPE",
    );
    assert_eq!(client.get(COUNT).await.unwrap(), Some(2));
    assert!(is_free(&client, LOCK).await);
}

#[tokio::test]
async fn a_lost_reply_is_settled_when_the_writes_have_filled_the_server() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, LOCK).await;
    store.redis::<()>("", &["CONFIG", "SET", "maxmemory", "8mb"]);
    let trap = link.drop_reply_to("commit");
    let fill = Command::new("SETRANGE")
        .key("{cart}:big")
        .arg(16 << 20)
        .arg(1);
    lease.release_with([fill, increment()]).await.unwrap();
    assert!(trap.sprung());
    assert_eq!(store.redis::<u32>(COUNT, &["GET", COUNT]), 1);
}

#[tokio::test]
async fn a_lost_reply_whose_receipt_was_evicted_is_unknown() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let client = connect(link.url()).await;
    let lease = hold(&client, LOCK).await;
    link.silence_replies();
    let ending = tokio::spawn(lease.release_with([increment()]));
    let receipt = || {
        store
            .keys()
            .into_iter()
            .find(|key| key.contains(":receipt:"))
    };
    eventually("the writes have run", async || receipt().is_some()).await;
    store.redis::<()>("", &["DEL", &receipt().unwrap()]);
    link.restore();
    link.reset();
    assert_fails(ending.await.unwrap(), ErrorKind::Unknown, "may have run");
    assert_eq!(client.get(COUNT).await.unwrap(), Some(1));
}

#[tokio::test]
async fn writes_that_cannot_be_atomic_are_refused_and_the_hold_ends() {
    let store = Store::start(Kind::Cluster);
    let client = connect(store.url()).await;
    for (commands, words) in [
        (vec![Command::new("INCR").key("elsewhere")], "hash tag"),
        (vec![Command::new("DEL").key(LOCK)], "own key"),
        (vec![increment(); 3000], "4096 words"),
    ] {
        let lease = hold(&client, LOCK).await;
        assert_fails(
            lease.release_with(commands).await,
            ErrorKind::InvalidInput,
            words,
        );
    }
    let lease = hold(&client, LOCK).await;
    assert_fails(
        lease.reenter().release_with([increment()]).await,
        ErrorKind::InvalidInput,
        "last hold",
    );
    lease.release().await.unwrap();
    assert_eq!(client.get::<u32>(COUNT).await.unwrap(), None);

    let store = Store::start(Kind::Sqlite);
    let lease = hold(&connect(store.url()).await, LOCK).await;
    assert_fails(
        lease.release_with([increment()]).await,
        ErrorKind::Unsupported,
        "only on Redis",
    );
}
