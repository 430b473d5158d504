//! Shared locks, semaphores, several names at once, and re-entry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::common::*;

crate::with_a_queue!(
    neighbouring_readers_enter_together_and_a_writer_never_starves,
    readers_enter_when_the_writer_before_them_gives_up,
    permits_are_never_exceeded,
    a_large_request_for_permits_is_not_overtaken,
    the_permits_of_a_dead_holder_come_back,
    callers_that_disagree_on_the_permits_are_refused,
);
crate::everywhere!(
    several_names_in_any_order_never_deadlock,
    several_names_are_taken_all_or_none,
    losing_one_of_several_names_loses_the_whole,
    the_lock_is_freed_when_the_last_reentry_ends,
);

async fn neighbouring_readers_enter_together_and_a_writer_never_starves(store: Store) {
    let client = connect(store.url()).await;
    let read = || client.lock("data").shared();
    let early = [
        read().acquire().await.unwrap(),
        read().acquire().await.unwrap(),
    ];
    let writer = queue_up(client.lock("data")).await;
    let late = [queue_up(read()).await, queue_up(read()).await];
    let last_writer = queue_up(client.lock("data")).await;

    for reader in early {
        assert!(!writer.is_finished());
        reader.release().await.unwrap();
    }
    let writer = granted(writer).await;
    assert!(late.iter().all(|reader| !reader.is_finished()));
    writer.release().await.unwrap();
    let modes: Vec<_> = client
        .status("data")
        .await
        .unwrap()
        .holders
        .iter()
        .map(|holder| holder.mode)
        .collect();
    assert_eq!(modes, [Mode::Shared; 2]);
    for reader in late {
        assert!(!last_writer.is_finished());
        granted(reader).await.release().await.unwrap();
    }
    assert_eq!(granted(last_writer).await.mode(), Mode::Exclusive);
}

async fn readers_enter_when_the_writer_before_them_gives_up(store: Store) {
    let client = connect(store.url()).await;
    let read = || client.lock("data").shared().lease(LONG);
    let first = read().acquire().await.unwrap();
    let writer = queue_up(client.lock("data").lease(LONG)).await;
    let second = queue_up(read()).await;
    writer.abort();
    assert!(granted(second).await.token() > first.token());
}

async fn permits_are_never_exceeded(store: Store) {
    let client = connect(store.url()).await;
    let used = Arc::new(AtomicU32::new(0));
    let mut tasks = tokio::task::JoinSet::new();
    for take in (0..24).map(|turn| turn % 3 + 1) {
        let used = used.clone();
        tasks.spawn(client.lock("pool").permits(take, 4).run(async move |_| {
            let most = used.fetch_add(take, SeqCst) + take;
            tokio::time::sleep(ms(5)).await;
            used.fetch_sub(take, SeqCst);
            most
        }));
    }
    assert!(
        tasks
            .join_all()
            .await
            .into_iter()
            .all(|most| most.unwrap() <= 4)
    );
}

async fn a_large_request_for_permits_is_not_overtaken(store: Store) {
    let client = connect(store.url()).await;
    let take = |count| client.lock("pool").permits(count, 3);
    let small = [
        take(1).acquire().await.unwrap(),
        take(1).acquire().await.unwrap(),
    ];
    let large = queue_up(take(3)).await;
    assert_fails(
        take(1).no_wait().acquire().await,
        ErrorKind::Busy,
        "1 waiting",
    );
    drop(small);
    assert_eq!(
        granted(large).await.mode(),
        Mode::Permits { take: 3, of: 3 }
    );
}

async fn the_permits_of_a_dead_holder_come_back(store: Store) {
    let client = connect(store.url()).await;
    let alive = client.lock("pool").permits(1, 3).acquire().await.unwrap();
    let dead = client
        .lock("pool")
        .permits(2, 3)
        .fixed_lease(SHORT)
        .acquire()
        .await
        .unwrap();
    let _next = client
        .lock("pool")
        .permits(2, 3)
        .lease(LONG)
        .acquire()
        .await
        .unwrap();
    assert!(dead.check().is_err());
    alive.release().await.unwrap();
}

async fn callers_that_disagree_on_the_permits_are_refused(store: Store) {
    let client = connect(store.url()).await;
    let lease = client.lock("pool").permits(1, 3).acquire().await.unwrap();
    assert_fails(
        client.lock("pool").permits(1, 5).acquire().await,
        ErrorKind::InvalidInput,
        "in use with 3 permits",
    );
    lease.release().await.unwrap();
    client
        .lock("pool")
        .permits(1, 5)
        .run(async |_| ())
        .await
        .unwrap();
}

async fn several_names_in_any_order_never_deadlock(store: Store) {
    let client = connect(store.url()).await;
    let inside = Arc::new(AtomicU32::new(0));
    let mut tasks = tokio::task::JoinSet::new();
    for [first, second] in [["a", "b"], ["b", "c"], ["c", "a"], ["b", "a"]].repeat(4) {
        let inside = inside.clone();
        tasks.spawn(
            client
                .lock(first)
                .also(second)
                .also(first)
                .run(async move |lease| {
                    // Any two of these pairs share a name.
                    assert_eq!(inside.fetch_add(1, SeqCst), 0);
                    assert_eq!(
                        (lease.name(), lease.token_of(first)),
                        (first, Some(lease.token()))
                    );
                    assert!(lease.token_of(second).is_some() && lease.token_of("d").is_none());
                    tokio::time::sleep(ms(2)).await;
                    inside.fetch_sub(1, SeqCst);
                }),
        );
    }
    tasks.join_all().await.into_iter().for_each(Result::unwrap);
}

async fn several_names_are_taken_all_or_none(store: Store) {
    let client = connect(store.url()).await;
    let blocker = hold(&client, "b").await;
    assert_fails(
        client.lock("b").also("a").no_wait().acquire().await,
        ErrorKind::Busy,
        "lock \"b\"",
    );
    client.clone().close().await;
    assert!(is_free(&client, "a").await);

    // The first name is kept alive for as long as the second takes.
    let both = queue_up(client.lock("b").also("a").fixed_lease(SHORT)).await;
    tokio::time::sleep(SHORT).await;
    blocker.release().await.unwrap();
    granted(both).await.release().await.unwrap();
}

async fn losing_one_of_several_names_loses_the_whole(store: Store) {
    let client = connect(store.url()).await;
    let lease = client
        .lock("a")
        .also("b")
        .lease(SHORT)
        .acquire()
        .await
        .unwrap();
    client
        .evict_now("b", lease.token_of("b").unwrap())
        .await
        .unwrap();
    assert!(lease.lost().await.to_string().contains("lock \"b\""));
    assert!(hold(&client, "a").await.token() > lease.token());
}

async fn the_lock_is_freed_when_the_last_reentry_ends(store: Store) {
    let client = connect(store.url()).await;
    let outer = hold(&client, "job").await;
    let inner = outer.reenter();
    assert_eq!(inner.token(), outer.token());
    outer.release().await.unwrap();
    assert!(!is_free(&client, "job").await);
    inner.release().await.unwrap();
    assert!(is_free(&client, "job").await);
}
