//! Saving and deleting at a version.

use futures_util::future::join_all;
use sqlx::types::chrono::{DateTime, Utc};
use sqlx::types::{JsonValue, Uuid};

use super::common::*;

here!(
    a_save_is_saved_in_conflict_or_gone,
    a_delete_is_done_in_conflict_or_gone,
    identical_values_are_saved_and_count,
    one_of_many_saves_from_a_version_wins,
    a_save_shares_the_fate_of_its_transaction,
    a_composite_key_picks_one_row,
    ordinary_column_types_are_bound,
    the_documented_triggers_expose_other_writers,
);

async fn a_save_is_saved_in_conflict_or_gone(store: Store) {
    let (pages, pool) = pages(&store).await;
    let save = |id: i64, body| {
        pages
            .save(id)
            .if_version(1)
            .set("body", body)
            .execute(&pool)
    };
    assert_saved(save(1, "mine").await, 2);

    let SaveOutcome::Conflict {
        version, current, ..
    } = save(1, "late").await.unwrap()
    else {
        panic!("a stale save went through");
    };
    assert_eq!(
        (version, current.get::<String, _>("body")),
        (2, "mine".into())
    );
    assert!(matches!(save(3, "none").await, Ok(SaveOutcome::Gone)));
    assert_eq!(
        cells(&store, "SELECT body, version FROM pages ORDER BY id"),
        "mine 2 other 1"
    );
    assert_eq!(store.tables(), [""; 0]);
}

async fn a_delete_is_done_in_conflict_or_gone(store: Store) {
    let (pages, pool) = pages(&store).await;
    let delete = |version| pages.delete(1).if_version(version).execute(&pool);
    assert!(matches!(
        delete(5).await,
        Ok(DeleteOutcome::Conflict { version: 1, .. })
    ));
    assert!(matches!(delete(1).await, Ok(DeleteOutcome::Deleted)));
    assert!(matches!(delete(1).await, Ok(DeleteOutcome::Gone)));
    assert_eq!(cells(&store, "SELECT id FROM pages"), "2");
}

async fn identical_values_are_saved_and_count(store: Store) {
    let (pages, pool) = pages(&store).await;
    assert_saved(
        pages
            .save(1)
            .if_version(1)
            .set("body", "first")
            .execute(&pool)
            .await,
        2,
    );
    assert_saved(pages.save(1).if_version(2).execute(&pool).await, 3);
    assert_eq!(page(&store), "first 0 3");
}

async fn one_of_many_saves_from_a_version_wins(store: Store) {
    let (pages, pool) = pages(&store).await;
    let saves = (0..16i64).map(|writer| {
        let (pages, pool) = (pages.clone(), pool.clone());
        tokio::spawn(async move {
            pages
                .save(1)
                .if_version(1)
                .set("views", writer)
                .timeout(AMPLE)
                .execute(&pool)
                .await
        })
    });
    let mut winners = Vec::new();
    for (writer, outcome) in join_all(saves).await.into_iter().enumerate() {
        match outcome.unwrap().unwrap() {
            SaveOutcome::Saved { version: 2, .. } => winners.push(format!("first {writer} 2")),
            other => assert!(
                matches!(other, SaveOutcome::Conflict { version: 2, .. }),
                "{other:?}"
            ),
        }
    }
    assert_eq!(winners, [page(&store)]);
}

async fn a_save_shares_the_fate_of_its_transaction(store: Store) {
    let (pages, pool) = pages(&store).await;
    for (commits, expected) in [(false, "first 0 1"), (true, "two 0 3")] {
        let mut tx = pool.begin().await.unwrap();
        assert_saved(
            pages
                .save(1)
                .if_version(1)
                .set("body", "one")
                .execute(&mut tx)
                .await,
            2,
        );
        let stale = pages.delete(1).if_version(1).execute(&mut tx).await;
        assert!(matches!(
            stale,
            Ok(DeleteOutcome::Conflict { version: 2, .. })
        ));
        assert_saved(
            pages
                .save(1)
                .if_version(2)
                .set("body", "two")
                .execute(&mut *tx)
                .await,
            3,
        );
        if commits {
            tx.commit().await
        } else {
            tx.rollback().await
        }
        .unwrap();
        assert_eq!(page(&store), expected);
    }
}

async fn a_composite_key_picks_one_row(store: Store) {
    store.sql(
        "CREATE TABLE seats (hall VARCHAR(9), seat INT, guest VARCHAR(9), v SMALLINT NOT NULL, PRIMARY KEY (hall, seat));
         INSERT INTO seats VALUES ('a', 1, '-', 0), ('a', 2, '-', 0), ('b', 1, '-', 0)",
    );
    let (seats, pool) = (
        Table::new("seats", ["hall", "seat"], "v").unwrap(),
        pool_of(&store.url(), 1).await,
    );
    let hall = String::from("a");
    assert_saved(
        seats
            .save((&hall, 1))
            .if_version(0)
            .set("guest", "Ann")
            .execute(&pool)
            .await,
        1,
    );
    assert!(matches!(
        seats.delete(("b", 2)).if_version(0).execute(&pool).await,
        Ok(DeleteOutcome::Gone)
    ));
    let partial = seats.save("a").if_version(0).execute(&pool).await;
    assert_fails(partial, ErrorKind::InvalidInput, "the key has 2 columns");
    assert_eq!(
        cells(&store, "SELECT guest, v FROM seats ORDER BY hall, seat"),
        "Ann 1 - 0 - 0"
    );
}

async fn ordinary_column_types_are_bound(store: Store) {
    let id = Uuid::from_u128(0xab);
    let (uuid, time, json, bytes, literal) = match store.kind() {
        Kind::Postgres => ("UUID", "TIMESTAMPTZ", "JSONB", "BYTEA", format!("'{id}'")),
        _ => (
            "BINARY(16)",
            "DATETIME(6)",
            "JSON",
            "BLOB",
            format!("x'{}'", id.simple()),
        ),
    };
    store.sql(&format!(
        "CREATE TABLE things (id {uuid} PRIMARY KEY, seen {time}, data {json}, raw {bytes}, sold BOOLEAN, note TEXT, version INT);
         INSERT INTO things (id, note, version) VALUES ({literal}, 'to be cleared', 1)"
    ));
    let (things, pool) = (
        Table::new("things", ["id"], "version").unwrap(),
        pool_of(&store.url(), 1).await,
    );
    let seen = DateTime::from_timestamp(1_700_000_000, 123_456_000).unwrap();
    let data = serde_json::json!({"tags": ["ü", null]});
    let save = things
        .save(id)
        .if_version(1)
        .set("seen", seen)
        .set("data", &data)
        .set("raw", vec![0u8, 255]);
    assert_saved(
        save.set("sold", true)
            .set("note", None::<String>)
            .execute(&pool)
            .await,
        2,
    );

    type Thing = (
        Uuid,
        DateTime<Utc>,
        JsonValue,
        Vec<u8>,
        bool,
        Option<String>,
    );
    let thing = things
        .update(id, |_: Thing| Changes::new())
        .execute(&pool)
        .await
        .unwrap();
    assert_eq!(thing, (id, seen, data, vec![0, 255], true, None));
}

async fn the_documented_triggers_expose_other_writers(store: Store) {
    let (pages, pool) = pages(&store).await;
    let save = |version: i64| {
        pages
            .save(1)
            .if_version(version)
            .set("body", "form")
            .execute(&pool)
    };
    let skip = "UPDATE pages SET body = 'script' WHERE id = 1";
    let recreate = "DELETE FROM pages WHERE id = 1; INSERT INTO pages VALUES (1, 'new', 0, 1)";
    // The gap: neither writer is noticed.
    for writer in [skip, recreate] {
        store.sql(writer);
        assert_saved(save(1).await, 2);
    }

    store.sql(&documented("tables.md", product(&store)));
    for (writer, seen) in [(skip, 2), (recreate, 1)] {
        store.sql(writer);
        let SaveOutcome::Conflict { version, .. } = save(seen).await.unwrap() else {
            panic!("{writer:?} went unnoticed");
        };
        assert_saved(save(version).await, version + 1);
    }
}
