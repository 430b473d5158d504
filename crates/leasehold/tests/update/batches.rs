//! The callers of one client share commits, and nothing else.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::common::*;

crate::on_each_server!(the_value_equals_the_reported_commits);

async fn the_value_equals_the_reported_commits(store: Store) {
    let client = connect(store.url()).await;
    let tasks = (0..64).map(|task| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut counts = Vec::new();
            for round in 0..100 {
                let aborts = (task + round) % 5 == 0;
                let update =
                    client.update("n", move |n| if aborts { Err(()) } else { Ok(add_one(n)) });
                counts.extend(update.await.unwrap());
            }
            counts
        })
    });
    let mut counts: Vec<u64> = join_all(tasks)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=5120));
    assert_eq!(count(&client, "n").await, Some(5120));
}

/// On one thread, updates that are started together are one batch.
#[tokio::test]
async fn one_callers_trouble_leaves_the_rest_of_its_batch_alone() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let client = connect(link.url()).await;
    client
        .update("n", add_one)
        .fenced_by("job", 2)
        .await
        .unwrap();
    let before = link.round_trips();

    let add = || client.update("n", add_one).into_future();
    let panics = client.update("n", |_: Option<u64>| -> u64 { panic!("mine") });
    let (first, panicked, refused, (), mistyped, too_large, fenced, last) = tokio::join!(
        biased;
        add(),
        AssertUnwindSafe(panics.into_future()).catch_unwind(),
        client.update("n", |n: Option<u64>| Err::<u64, _>(n)).into_future(),
        async { assert!(add().now_or_never().is_none()) },
        client.update("n", |_: Option<leasehold::Json<bool>>| Change::Delete).into_future(),
        client.update("n", |_: Option<Vec<u8>>| vec![0; 2 << 20]).into_future(),
        client.update("n", add_one).fenced_by("job", 1).into_future(),
        add(),
    );
    assert_eq!(link.round_trips() - before, 2);
    assert_eq!(
        (first.unwrap(), refused.unwrap(), last.unwrap()),
        (2, Err(Some(2)), 3)
    );
    assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&"mine"));
    assert_fails(mistyped, ErrorKind::InvalidInput, "JSON");
    assert_fails(too_large, ErrorKind::InvalidInput, "too large");
    assert_fails(fenced, ErrorKind::Fenced, "later holder");
    assert_eq!(count(&client, "n").await, Some(3));
}

#[tokio::test]
async fn each_caller_in_a_batch_has_its_own_budget() {
    let store = Store::start(Kind::Redis);
    let (client, url) = (connect(store.url()).await, store.url());
    let meddles = Runs::default().adding(move || meddle(&url, "n", &[Change::Set(10)]));
    let (hasty, patient) = tokio::join!(
        biased;
        client.update("n", add_one).attempts(1).into_future(),
        client.update("n", meddles).into_future(),
    );
    assert_fails(hasty, ErrorKind::Conflict, "1 attempt ");
    assert_eq!(patient.unwrap(), 11);
}

#[tokio::test]
async fn a_caller_that_is_not_polled_holds_up_nobody() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let mut idle = client.update("n", add_one).into_future();
    assert!((&mut idle).now_or_never().is_none());
    assert_eq!(client.update("n", add_one).await.unwrap(), 2);
    assert_eq!(idle.await.unwrap(), 1);
}

async fn cancelled_updates_leave_nothing_open(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    set(&client, "n", 0).await;
    let mut confirmed = 0;
    for round in 0..300 {
        let update = match round % 2 {
            0 => client.update("n", add_one),
            _ => client.update_async("n", async |n| add_one(n)),
        };
        let turns = async {
            for _ in 0..round * round % 997 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            biased;
            added = update => confirmed += u64::from(added.unwrap() > 0),
            () = turns => {}
        }
    }
    let last = client.update("n", add_one).await.unwrap();
    assert!(
        (confirmed + 1..=301).contains(&last),
        "{last} after {confirmed}"
    );
    client.close().await;
    eventually("the connections are closed", async || {
        link.connections() == 0
    })
    .await;
}

testkit::suite!([Redis, Postgres, Mysql]: cancelled_updates_leave_nothing_open);

/// A caller may join a batch whose read is older than what that caller already knows.
#[tokio::test]
async fn a_panic_on_a_stale_value_is_not_the_answer() {
    let store = Store::start(Kind::Redis);
    let (client, url) = (connect(store.url()).await, store.url());
    let runs = Runs::default();
    let creates_elsewhere = move |_: Option<u64>| {
        if runs.next() {
            meddle(&url, "n", &[Change::Set(5)]);
        }
        Change::Keep
    };
    let (_, counted) = tokio::join!(
        biased;
        client.update("n", creates_elsewhere).into_future(),
        client.update("n", |n: Option<u64>| n.expect("it has been created") + 1).into_future(),
    );
    assert_eq!(counted.unwrap(), 6);
}
