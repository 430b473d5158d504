//! What holds on PostgreSQL and MySQL: snapshots, deadlocks, lost replies and frozen holders.

use std::time::Duration;

use sqlx::types::Decimal;
use testkit::eventually;

use super::common::*;

here!(
    decimals_keep_every_digit,
    a_stale_snapshot_of_the_callers_is_a_conflict_at_once,
    a_deadlock_is_a_conflict,
    a_connection_that_breaks_before_the_commit_is_retried,
    a_silent_server_is_unavailable,
    a_frozen_holder_does_not_block_its_successor,
    a_holder_frozen_in_the_very_first_fence_does_not_either,
    an_overtaken_holder_leaves_its_successors_transaction_alone,
    a_fellow_holder_is_waited_for_and_left_alone,
    other_names_pass_an_open_fence,
);

async fn decimals_keep_every_digit(store: Store) {
    let (pages, pool) = pages(&store).await;
    store.sql("ALTER TABLE pages ADD price DECIMAL(24, 4)");
    let price: Decimal = "12345678901234567890.1234".parse().unwrap();
    assert_saved(
        pages
            .save(1)
            .if_version(1)
            .set("price", price)
            .execute(&pool)
            .await,
        2,
    );
    assert_eq!(
        cells(&store, "SELECT price FROM pages WHERE id = 1"),
        price.to_string()
    );
}

async fn a_stale_snapshot_of_the_callers_is_a_conflict_at_once(store: Store) {
    let (pages, pool) = pages(&store).await;
    let mut tx = pool.begin().await.unwrap();
    if store.kind() == Kind::Postgres {
        execute(&mut tx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            .await
            .unwrap();
    }
    views(&mut tx).await;
    store.sql("UPDATE pages SET body = 'rival', version = 2");
    match pages
        .save(1)
        .if_version(1)
        .set("body", "mine")
        .timeout(AMPLE)
        .execute(&mut tx)
        .await
    {
        // Without snapshot isolation MySQL can show the latest row.
        Ok(SaveOutcome::Conflict { version: 2, .. }) if store.kind() == Kind::Mysql => {}
        other => assert_fails(other, ErrorKind::Conflict, "begin again"),
    }
    assert_eq!(page(&store), "rival 0 2");
}

async fn a_deadlock_is_a_conflict(store: Store) {
    let (pages, pool) = pages(&store).await;
    let both_hold_one = tokio::sync::Barrier::new(2);
    let cross = async |first: i64, second: i64| {
        let mut tx = pool.begin().await.unwrap();
        assert_saved(pages.save(first).if_version(1).execute(&mut tx).await, 2);
        both_hold_one.wait().await;
        pages
            .save(second)
            .if_version(1)
            .timeout(AMPLE)
            .execute(&mut tx)
            .await
    };
    let (one, other) = tokio::join!(cross(1, 2), cross(2, 1));
    let (winner, victim) = if one.is_ok() {
        (one, other)
    } else {
        (other, one)
    };
    assert_saved(winner, 2);
    assert_fails(victim, ErrorKind::Conflict, "eadlock");
}

async fn a_connection_that_breaks_before_the_commit_is_retried(store: Store) {
    let ((pages, _), link) = (pages(&store).await, store.link());
    let pool = pool_of(&link.url(), 1).await;
    let trap = link.drop_reply_to("only once");
    let update = pages.update(1, |page: Page| view(page).set("body", "only once"));
    update.timeout(AMPLE).execute(&pool).await.unwrap();
    assert!(trap.sprung());
    assert_eq!(page(&store), "only once 1 2");
}

async fn a_silent_server_is_unavailable(store: Store) {
    let ((pages, _), link) = (pages(&store).await, store.link());
    let pool = pool_of(&link.url(), 1).await;
    link.silence();
    let save = pages
        .save(1)
        .if_version(1)
        .timeout(Duration::from_millis(300));
    assert_fails(
        save.execute(&pool).await,
        ErrorKind::Unavailable,
        "nothing was written",
    );
}

async fn overtake_a_frozen_holder(store: &Store, pool: &Pool, locks: &Locks) {
    let frozen = locks.lock("job").also("another").acquire().await.unwrap();
    let mut stuck = fenced(pool, &frozen).await.unwrap();
    execute(&mut stuck, "UPDATE pages SET body = 'late'")
        .await
        .unwrap();

    let mut tx = fenced(pool, &locks.overtake("job").await).await.unwrap();
    execute(&mut tx, "UPDATE pages SET views = 1")
        .await
        .unwrap();
    tx.commit().await.unwrap();
    stuck.commit().await.unwrap_err();
    assert_eq!(page(store), "first 1 1");
    assert_fails(
        visit(pool, &frozen).await,
        ErrorKind::Fenced,
        "later holder",
    );
}

async fn a_frozen_holder_does_not_block_its_successor(store: Store) {
    let ((_, pool), locks) = (pages(&store).await, Locks::start().await);
    visit(&pool, &locks.hold("job").await).await.unwrap();
    locks.expire_all();
    overtake_a_frozen_holder(&store, &pool, &locks).await;
}

async fn a_holder_frozen_in_the_very_first_fence_does_not_either(store: Store) {
    overtake_a_frozen_holder(&store, &pages(&store).await.1, &Locks::start().await).await;
}

async fn an_overtaken_holder_leaves_its_successors_transaction_alone(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 2).await, Locks::start().await);
    let overtaken = locks.hold("job").await;
    let open = fenced(&pool, &locks.overtake("job").await).await.unwrap();
    assert_fails(
        visit(&pool, &overtaken).await,
        ErrorKind::Fenced,
        "later holder",
    );
    open.commit().await.unwrap();
}

async fn a_fellow_holder_is_waited_for_and_left_alone(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 2).await, Locks::start().await);
    let early = locks.lock("doc").shared().acquire().await.unwrap();
    let open = fenced(&pool, &early).await.unwrap();
    let late = locks.hold_impatiently("doc", true).await;
    assert_fails(
        visit(&pool, &late).await,
        ErrorKind::Busy,
        "another transaction",
    );
    open.commit().await.unwrap();
    visit(&pool, &late).await.unwrap();
}

async fn other_names_pass_an_open_fence(store: Store) {
    let (pool, locks) = (pool_of(&store.url(), 4).await, Locks::start().await);
    visit(&pool, &locks.hold("a").await).await.unwrap();
    let mut open = Vec::new();
    for name in ["c", "b", "d"] {
        open.push(fenced(&pool, &locks.hold(name).await).await.unwrap());
    }
    for tx in open {
        tx.commit().await.unwrap();
    }
    assert_eq!(cells(&store, "SELECT COUNT(*) FROM leasehold_fences"), "4");
}

/// Waits for the server to end the transactions of closed connections.
pub async fn page_becomes(store: &Store, expected: &str) {
    eventually("the page has its value", async || page(store) == expected).await;
}

/// A user with few rights is told what is missing, and works with the documented table.
pub async fn missing_rights_are_named(store: Store) {
    let user = format!("fencer_{}", store.database());
    store.sql(&match store.kind() {
        Kind::Postgres => {
            format!("CREATE USER {user} PASSWORD 'pw'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        }
        _ => format!(
            "CREATE USER {user} IDENTIFIED BY 'pw'; GRANT SELECT, INSERT, UPDATE ON {}.* TO {user}",
            store.database()
        ),
    });
    let (pool, locks) = (
        pool_of(&store.url_as(&user, "pw"), 1).await,
        Locks::start().await,
    );
    let lease = locks.hold("job").await;
    assert_fails(
        visit(&pool, &lease).await,
        ErrorKind::Denied,
        "docs/formats.md",
    );

    store.sql(&documented(
        "formats.md",
        &format!("Fences in {}", product(&store)),
    ));
    store.sql(&format!(
        "GRANT SELECT, INSERT, UPDATE ON leasehold_fences TO {user}"
    ));
    visit(&pool, &lease).await.unwrap();

    let open = fenced(&pool_of(&store.url(), 1).await, &lease)
        .await
        .unwrap();
    assert_fails(
        visit(&pool, &locks.overtake("job").await).await,
        ErrorKind::Denied,
        "same database user",
    );
    open.commit().await.unwrap();
}
