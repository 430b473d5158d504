//! Broken connections: an update applies exactly once, or says that it cannot know.

use std::sync::Arc;

use crate::common::*;

testkit::suite!([Redis, Sentinel, Cluster, Postgres, Mysql, PgBouncer]:
    a_commit_whose_reply_is_lost_applies_once,
    a_commit_that_arrives_late_cannot_run,
);
testkit::suite!([Redis, Postgres, Mysql]:
    a_connection_that_closes_after_the_read_starts_the_update_again,
    a_lost_reply_is_settled_after_others_have_written,
    a_store_out_of_reach_is_unavailable_before_the_commit_and_unknown_after,
);

async fn a_commit_whose_reply_is_lost_applies_once(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    set(&client, "makes the tables", 0).await;
    // The first creates the key, and the second changes it.
    for expected in [1, 2] {
        let (trap, runs) = (link.drop_reply_to(commit_of(&store)), Runs::default());
        assert_eq!(
            client.update("n", runs.adding(|| ())).await.unwrap(),
            expected
        );
        assert!(trap.sprung());
        assert_eq!(
            (count(&client, "n").await, runs.count()),
            (Some(expected), 1)
        );
    }
    let trap = link.drop_reply_to(commit_of(&store));
    assert_eq!(
        client
            .update_async("n", async |n| add_one(n))
            .await
            .unwrap(),
        3
    );
    assert!(trap.sprung());
    assert_eq!(count(&client, "n").await, Some(3));
}

async fn a_commit_that_arrives_late_cannot_run(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    for before in [None, Some(5)] {
        if let Some(before) = before {
            set(&client, "n", before).await;
        }
        let (held, runs) = (link.hold_request(commit_of(&store)), Runs::default());
        // The second run writes nothing, so only the settling can stop the first one's commit.
        let once = move |n| {
            if runs.next() {
                Ok(add_one(n))
            } else {
                Err("no more")
            }
        };
        assert_eq!(client.update("n", once).await.unwrap(), Err("no more"));
        assert!(!held.deliver().is_empty());
        assert_eq!(count(&client, "n").await, before);
    }
}

async fn a_connection_that_closes_after_the_read_starts_the_update_again(store: Store) {
    let (link, url) = (store.link(), store.url());
    let client = connect(link.url()).await;
    set(&client, "n", 5).await;
    let (link, runs) = (Arc::new(link), Runs::default());
    let _keeps_the_link = link.clone();
    let interrupted = runs.adding(move || {
        link.reset();
        meddle(&url, "n", &[Change::Set(6)]);
    });
    assert_eq!(client.update("n", interrupted).await.unwrap(), 7);
    assert_eq!((count(&client, "n").await, runs.count()), (Some(7), 2));
}

/// Starts to add one, and returns when that has run and the client can hear nothing.
async fn commit_unheard(
    store: &Store,
    link: &Arc<testkit::Link>,
    timeout: std::time::Duration,
) -> tokio::task::JoinHandle<leasehold::Result<u64>> {
    let (client, direct) = (connect(link.url()).await, connect(store.url()).await);
    set(&client, "n", 0).await;
    let silenced = link.clone();
    let adding = Runs::default().adding(move || silenced.silence_replies());
    let update = tokio::spawn(client.update("n", adding).timeout(timeout).into_future());
    eventually("the commit has run", async || {
        count(&direct, "n").await == Some(1)
    })
    .await;
    link.cut();
    update
}

async fn a_lost_reply_is_settled_after_others_have_written(store: Store) {
    let link = Arc::new(store.link());
    let update = commit_unheard(&store, &link, ms(30_000)).await;
    let other = connect(store.url()).await;
    set(&other, "n", 0).await;
    link.restore();
    assert_eq!(update.await.unwrap().unwrap(), 1);
    assert_eq!(count(&other, "n").await, Some(0));
}

async fn a_store_out_of_reach_is_unavailable_before_the_commit_and_unknown_after(store: Store) {
    let link = Arc::new(store.link());
    let client = connect(link.url()).await;
    let update = commit_unheard(&store, &link, ms(2000)).await;
    assert_fails(update.await.unwrap(), ErrorKind::Unknown, "may or may not");

    for fault in [testkit::Link::cut, testkit::Link::silence] {
        link.restore();
        fault(&link);
        let combined = client.update("n", add_one);
        let alone = client.update_async("n", async |n| add_one(n));
        for update in [combined, alone] {
            assert_fails(
                update.timeout(ms(300)).await,
                ErrorKind::Unavailable,
                "key \"n\"",
            );
        }
    }
    link.restore();
    assert_eq!(client.update("n", add_one).await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_with_no_timeout_still_ends_in_an_outage() {
    let store = Store::start(Kind::Redis);
    let client = Client::builder(&store.url())
        .timeout(ms(1000))
        .connect()
        .await
        .unwrap();
    store.nodes()[0].kill();
    let combined = client.update("n", add_one);
    let alone = client.update_async("n", async |n| add_one(n));
    for update in [combined, alone] {
        assert_fails(
            update.no_timeout().await,
            ErrorKind::Unavailable,
            "Redis at",
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_receipt_that_was_evicted_is_not_taken_for_a_commit_that_never_ran() {
    let store = Store::start(Kind::Redis);
    let link = Arc::new(store.link());
    let update = commit_unheard(&store, &link, ms(30_000)).await;
    for receipt in store.keys().iter().filter(|key| key.contains(":receipt:")) {
        store.redis::<()>(receipt, &["DEL", receipt]);
    }
    link.restore();
    assert_fails(
        update.await.unwrap(),
        ErrorKind::Unknown,
        "lost the receipt",
    );
    assert_eq!(store.redis::<u64>("n", &["GET", "n"]), 1);
}

async fn a_lost_reply_to_the_settling_changes_nothing(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    let settling = if store.kind().is_redis() {
        "'void'"
    } else {
        "LEFT JOIN leasehold_receipts"
    };
    let traps = [
        link.drop_reply_to(commit_of(&store)),
        link.drop_reply_to(settling),
    ];
    assert_eq!(client.update("n", add_one).await.unwrap(), 1);
    assert!(traps.iter().all(|trap| trap.sprung()));
    assert_eq!(count(&client, "n").await, Some(1));
}

testkit::suite!([Redis, Postgres, Mysql]: a_lost_reply_to_the_settling_changes_nothing);
