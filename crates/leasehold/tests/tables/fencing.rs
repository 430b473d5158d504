//! Fenced transactions, on every database.

use std::time::Duration;

use futures_util::future::join_all;

use super::common::*;

here!(
    an_overtaken_holder_is_refused_once_its_successor_has_read,
    a_successor_reads_what_an_open_transaction_commits,
    the_lock_may_live_beside_the_data,
    every_name_of_a_lease_is_fenced,
    shared_holders_fence_out_only_exclusive_ones,
    only_a_holder_of_all_permits_can_fence,
    a_lease_that_is_over_does_not_pass,
    many_first_fences_create_the_table_together,
    the_documented_table_works_and_a_newer_format_is_kept,
);

async fn an_overtaken_holder_is_refused_once_its_successor_has_read(store: Store) {
    let ((_, pool), locks) = (pages(&store).await, Locks::start().await);
    let name = "it's \"a\" job; ü";
    let frozen = locks.hold(name).await;
    visit(&pool, &frozen).await.unwrap();
    visit(&pool, &frozen).await.unwrap();

    let successor = locks.overtake(name).await;
    let mut tx = fenced(&pool, &successor).await.unwrap();
    assert_eq!(views(&mut tx).await, 0);
    tx.commit().await.unwrap();

    assert_fails(
        visit(&pool, &frozen).await,
        ErrorKind::Fenced,
        &successor.token().to_string(),
    );
    visit(&pool, &successor).await.unwrap();
}

async fn a_successor_reads_what_an_open_transaction_commits(store: Store) {
    let ((_, pool), locks) = (pages(&store).await, Locks::start().await);
    let first = locks.hold("job").await;
    visit(&pool, &first).await.unwrap();
    let mut open = fenced(&pool, &first).await.unwrap();
    execute(&mut open, "UPDATE pages SET views = 5")
        .await
        .unwrap();

    let successor = locks.overtake("job").await;
    let mut tx = pool.begin().await.unwrap();
    let committing = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        open.commit().await.is_ok()
    };
    let (passed, committed) = tokio::join!(successor.fence(&mut tx), committing);
    passed.unwrap();
    // On a stalled machine the first holder's time may run out, and then its write must be gone.
    assert_eq!(views(&mut tx).await, if committed { 5 } else { 0 });
}

async fn the_lock_may_live_beside_the_data(store: Store) {
    let (pages, pool) = pages(&store).await;
    let client = Client::builder(&store.url())
        .timeout(AMPLE)
        .connect()
        .await
        .unwrap();
    let workers = (0..4).map(|_| {
        let (client, pages, pool) = (client.clone(), pages.clone(), pool.clone());
        tokio::spawn(async move {
            let lease = client.lock("job").acquire().await.unwrap();
            let mut tx = fenced(&pool, &lease).await.unwrap();
            let seen = views(&mut tx).await;
            assert_saved(
                pages
                    .save(1)
                    .if_version(seen + 1)
                    .set("views", seen + 1)
                    .execute(&mut tx)
                    .await,
                seen + 2,
            );
            tx.commit().await.unwrap();
            lease.release().await.unwrap();
        })
    });
    join_all(workers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(page(&store), "first 4 5");
}

async fn every_name_of_a_lease_is_fenced(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 2).await, Locks::start().await);
    let (before, apart) = (locks.hold("b").await, locks.hold("c").await);
    locks.expire_all();
    let both = locks.lock("a").also("b").acquire().await.unwrap();
    visit(&pool, &both).await.unwrap();
    assert_fails(
        visit(&pool, &before).await,
        ErrorKind::Fenced,
        "holder of \"b\"",
    );

    visit(&pool, &locks.overtake("b").await).await.unwrap();
    assert_fails(
        visit(&pool, &both).await,
        ErrorKind::Fenced,
        "holder of \"b\"",
    );
    visit(&pool, &apart).await.unwrap();
}

async fn shared_holders_fence_out_only_exclusive_ones(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 2).await, Locks::start().await);
    let writer = locks.hold("doc").await;
    locks.expire_all();
    let early = locks.lock("doc").shared().acquire().await.unwrap();
    let late = locks.lock("doc").shared().acquire().await.unwrap();
    visit(&pool, &late).await.unwrap();
    visit(&pool, &early).await.unwrap();
    assert_fails(
        visit(&pool, &writer).await,
        ErrorKind::Fenced,
        "later holder",
    );

    visit(&pool, &locks.overtake("doc").await).await.unwrap();
    assert_fails(visit(&pool, &late).await, ErrorKind::Fenced, "later holder");
}

async fn only_a_holder_of_all_permits_can_fence(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 1).await, Locks::start().await);
    let some = locks.lock("a").permits(1, 3).acquire().await.unwrap();
    assert_fails(
        visit(&pool, &some).await,
        ErrorKind::InvalidInput,
        "1 of 3 permits",
    );
    let all = locks.lock("b").permits(3, 3).acquire().await.unwrap();
    visit(&pool, &all).await.unwrap();
}

async fn a_lease_that_is_over_does_not_pass(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 1).await, Locks::start().await);
    let lease = locks
        .lock("job")
        .max_hold(Duration::from_millis(200))
        .acquire()
        .await
        .unwrap();
    lease.lost().await;
    assert_fails(visit(&pool, &lease).await, ErrorKind::LeaseLost, "was lost");
}

async fn many_first_fences_create_the_table_together(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 12).await, Locks::start().await);
    let mut starters = Vec::new();
    for number in 0..12 {
        let lease = locks
            .lock(&format!("job {}", number % 6))
            .shared()
            .acquire()
            .await
            .unwrap();
        starters.push((lease, pool.begin().await.unwrap()));
    }
    let fences = starters.into_iter().map(async |(lease, mut tx)| {
        lease.fence(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
    });
    join_all(fences).await;
    assert_eq!(cells(&store, "SELECT COUNT(*) FROM leasehold_fences"), "6");
}

async fn the_documented_table_works_and_a_newer_format_is_kept(store: Store) {
    store.sql(&documented(
        "formats.md",
        &format!("Fences in {}", product(&store)),
    ));
    let (pool, locks) = (pool_of(&store.url(), 1).await, Locks::start().await);
    visit(&pool, &locks.hold("job").await).await.unwrap();

    store.sql("UPDATE leasehold_fences SET format = 2");
    let (lease, before) = (
        locks.overtake("job").await,
        cells(&store, "SELECT * FROM leasehold_fences"),
    );
    let mut tx = pool.begin().await.unwrap();
    assert_fails(
        lease.fence(&mut tx).await,
        ErrorKind::Unsupported,
        "newer format",
    );
    tx.commit().await.unwrap();
    assert_eq!(cells(&store, "SELECT * FROM leasehold_fences"), before);
}
