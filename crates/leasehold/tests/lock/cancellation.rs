//! A future may be dropped at any await, and nothing leaks.

use crate::common::*;

crate::everywhere!(
    cancelled_requests_and_panicking_holders_leave_nothing,
    a_dropped_lease_is_released_even_outside_the_runtime
);
crate::with_a_queue!(a_grant_to_a_cancelled_waiter_goes_on_to_the_next);

async fn cancelled_requests_and_panicking_holders_leave_nothing(store: Store) {
    let client = connect(store.url()).await;
    // The client's lasting tasks, such as its subscription, exist after a first wait on each name.
    for name in ["0", "1", "2"] {
        let _lease = hold(&client, name).await;
        assert_fails(
            client.lock(name).wait(ms(1000)).acquire().await,
            ErrorKind::Busy,
            "held by",
        );
    }
    let alive = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let tasks_before = alive();

    let lease = if store.kind() == Kind::Redlock {
        ms(3000)
    } else {
        LONG
    };
    let rounds = if store.kind() == Kind::Redis { 100 } else { 10 };
    for round in 0..rounds {
        let mut tasks = tokio::task::JoinSet::new();
        for turn in 0..50_u64 {
            let run = client
                .lock((turn % 3).to_string())
                .lease(lease)
                .run(async move |_| {
                    tokio::task::yield_now().await;
                    if turn % 10 == 0 {
                        std::panic::resume_unwind(Box::new("a holder panics"));
                    }
                });
            let pause = std::time::Duration::from_micros((turn * 7919 + round * 104_729) % 8000);
            tasks.spawn(tokio::time::timeout(pause, run));
        }
        while tasks.join_next().await.is_some() {}
    }

    client.clone().close().await;
    assert_eq!(client.locks().await.unwrap(), []);
    eventually("no task is left", async || alive() <= tasks_before).await;
    if store.kind().is_redis() {
        eventually("only tokens are left", async || {
            store.keys().iter().all(|key| key.ends_with('}'))
        })
        .await;
    }
}

async fn a_dropped_lease_is_released_even_outside_the_runtime(store: Store) {
    let client = connect(store.url()).await;
    let lease = hold(&client, "job").await;
    std::thread::spawn(move || drop(lease)).join().unwrap();
    client.clone().close().await;
    assert!(is_free(&client, "job").await);
}

async fn a_grant_to_a_cancelled_waiter_goes_on_to_the_next(store: Store) {
    let client = connect(store.url()).await;
    let holder = hold(&client, "job").await;
    let mut cancelled = Box::pin(client.lock("job").lease(LONG).acquire());
    tokio::select! {
        _ = &mut cancelled => panic!("the lock is held"),
        () = wait_for_waiters(&client, "job", 1) => {}
    }
    let next = queue_up(client.lock("job").lease(LONG)).await;
    // The grant reaches a future that is never polled again.
    holder.release().await.unwrap();
    drop(cancelled);
    granted(next).await.release().await.unwrap();
}

testkit::suite!([Postgres, Mysql]: a_join_that_arrives_after_its_cancel_takes_nothing);

async fn a_join_that_arrives_after_its_cancel_takes_nothing(store: Store) {
    let link = store.link();
    let (client, direct) = (connect(link.url()).await, connect(store.url()).await);
    hold(&direct, "used").await.release().await.unwrap();
    for (name, write) in [
        ("used", "UPDATE leasehold_locks"),
        ("new", "INTO leasehold_locks"),
    ] {
        let late = link.hold_request(write);
        tokio::select! {
            _ = client.lock(name).lease(LONG).acquire() => {}
            () = eventually("the join is on its way", async || late.sprung()) => {}
        }
        client.clone().close().await;
        late.deliver();
        assert!(is_free(&direct, name).await, "{name}");
    }
}

testkit::suite!([Redis, Postgres, Mysql]: a_client_that_is_dropped_on_a_silent_link_leaves_no_task);

async fn a_client_that_is_dropped_on_a_silent_link_leaves_no_task(store: Store) {
    let metrics = tokio::runtime::Handle::current().metrics();
    let tasks_before = metrics.num_alive_tasks();
    let link = store.link();
    let client = connect(link.url()).await;
    let holder = hold(&client, "job").await;
    let waited = client.lock("job").wait(ms(1000)).acquire().await;
    assert_fails(waited, ErrorKind::Busy, "held by");
    holder.release().await.unwrap();
    link.silence();
    drop(client);
    eventually("its tasks end", async || {
        metrics.num_alive_tasks() <= tasks_before
    })
    .await;
}
