//! Reading, changing and writing with retries.

use futures_util::future::join_all;

use super::common::*;

here!(
    updates_of_a_hot_row_lose_nothing,
    a_rival_write_makes_the_update_run_again,
    a_refusal_or_no_change_leaves_the_row_alone,
    a_row_that_is_or_gets_deleted_is_not_found,
    a_rival_in_every_attempt_ends_it_with_the_count,
    a_panic_in_the_closure_leaves_no_transaction,
);

const RIVAL: &str = "UPDATE pages SET views = views + 10, version = version + 1 WHERE id = 1";

async fn updates_of_a_hot_row_lose_nothing(store: Store) {
    let (pages, pool) = pages(&store).await;
    let writers = (0..16).map(|_| {
        let (pages, pool) = (pages.clone(), pool.clone());
        tokio::spawn(async move {
            let mut seen = Vec::new();
            for _ in 0..10 {
                seen.push(
                    pages
                        .update(1, view)
                        .timeout(AMPLE)
                        .execute(&pool)
                        .await
                        .unwrap()
                        .2,
                );
            }
            seen
        })
    });
    let mut seen: Vec<_> = join_all(writers)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    seen.sort_unstable();
    assert_eq!(seen, (1..=160).collect::<Vec<_>>());
    assert_eq!(page(&store), "first 160 161");
}

async fn a_rival_write_makes_the_update_run_again(store: Store) {
    let (pages, pool) = pages(&store).await;
    let mut read = Vec::new();
    let update = pages.update(1, |page: Page| {
        read.push(page.2);
        if read.len() == 1 {
            store.sql(RIVAL);
        }
        view(page)
    });
    assert_eq!(
        update.timeout(AMPLE).execute(&pool).await.unwrap(),
        (1, "first".into(), 11, 3)
    );
    assert_eq!(read, [0, 10]);
}

async fn a_refusal_or_no_change_leaves_the_row_alone(store: Store) {
    let (pages, pool) = pages(&store).await;
    let up_to_one = |page: Page| {
        if page.2 < 1 {
            Ok(view(page))
        } else {
            Err("full")
        }
    };
    assert_eq!(
        pages
            .update(1, up_to_one)
            .execute(&pool)
            .await
            .unwrap()
            .unwrap()
            .2,
        1
    );
    assert_eq!(
        pages.update(1, up_to_one).execute(&pool).await.unwrap(),
        Err("full")
    );
    assert_eq!(
        pages
            .update(1, |_: Page| Changes::new())
            .execute(&pool)
            .await
            .unwrap()
            .3,
        2
    );
    assert_eq!(page(&store), "first 1 2");
}

async fn a_row_that_is_or_gets_deleted_is_not_found(store: Store) {
    let (pages, pool) = pages(&store).await;
    assert_fails(
        pages.update(3, view).execute(&pool).await,
        ErrorKind::NotFound,
        "no row",
    );
    let update = pages.update(1, |page: Page| {
        store.sql("DELETE FROM pages WHERE id = 1");
        view(page)
    });
    assert_fails(
        update.timeout(AMPLE).execute(&pool).await,
        ErrorKind::NotFound,
        "no row",
    );
}

async fn a_rival_in_every_attempt_ends_it_with_the_count(store: Store) {
    let (pages, pool) = pages(&store).await;
    let update = pages.update(1, |page: Page| {
        store.sql(RIVAL);
        view(page)
    });
    let spent = update.attempts(2).timeout(AMPLE).execute(&pool).await;
    assert_eq!(spent.as_ref().err().and_then(|e| e.attempts()), Some(2));
    assert_fails(spent, ErrorKind::Conflict, "2 attempts");
    assert_eq!(page(&store), "first 20 3");
}

async fn a_panic_in_the_closure_leaves_no_transaction(store: Store) {
    let (pages, _) = pages(&store).await;
    let pool = pool_of(&store.url(), 1).await;
    let (table, shared) = (pages.clone(), pool.clone());
    let panics = |_: Page| -> Changes<Db> { std::panic::resume_unwind(Box::new(())) };
    let update = tokio::spawn(async move { table.update(1, panics).execute(&shared).await });
    assert!(update.await.unwrap_err().is_panic());
    sqlx::raw_sql(RIVAL).execute(&pool).await.unwrap();
    assert_eq!(page(&store), "first 10 2");
}
