//! The general Redis transaction.

use leasehold::{Command, Committed, Error, Reply, Result, Transaction};

use crate::common::*;

testkit::suite!([Redis, Sentinel, Cluster]: transfers_keep_the_total);
testkit::suite!([Redis, Cluster]:
    a_key_that_is_read_is_watched,
    a_command_that_fails_inside_exec_is_reported_and_not_retried,
    a_transaction_whose_reply_is_lost_applies_once,
);

fn incr(key: &str) -> Command {
    Command::new("INCR").key(key)
}

async fn number(tx: &mut Transaction, key: &str) -> Result<i64> {
    Ok(tx
        .read(Command::new("GET").key(key))
        .await?
        .value()?
        .unwrap_or(0))
}

/// Moves one from `from` to `to`, if it has one.
pub async fn transfer(client: &Client, from: &str, to: &str) -> Result<Committed<bool>> {
    let body = async |tx: &mut Transaction| {
        let (source, target) = (number(tx, from).await?, number(tx, to).await?);
        if source > 0 {
            tx.queue(Command::new("SET").key(from).arg(source - 1));
            tx.queue(Command::new("SET").key(to).arg(target + 1));
        }
        Ok(source > 0)
    };
    client.watch([from, to]).run(body).await
}

async fn transfers_keep_the_total(store: Store) {
    let client = connect(store.url_with("prefix=app:")).await;
    set(&client, "{bank}:a", 100).await;
    let tasks = (0..8).map(|_| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut moved = 0;
            while transfer(&client, "{bank}:a", "{bank}:b")
                .await
                .unwrap()
                .value
            {
                moved += 1;
            }
            moved
        })
    });
    let moved = futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(moved.iter().sum::<u32>(), 100);
    assert_eq!(store.redis::<u32>("{bank}", &["GET", "app:{bank}:b"]), 100);
}

async fn a_key_that_is_read_is_watched(store: Store) {
    let client = connect(store.url()).await;
    let runs = Runs::default();
    let copy = client.watch(["{t}:copy"]).run(async |tx| {
        let fields = tx.read(Command::new("HGETALL").key("{t}:hash")).await?;
        if runs.next() {
            store.redis::<()>("{t}", &["HSET", "{t}:hash", "field", "7"]);
        }
        tx.queue(
            Command::new("RPUSH")
                .key("{t}:copy")
                .arg(fields.items().len())
                .bytes([0xff]),
        );
        tx.queue(Command::new("LINDEX").key("{t}:copy").arg(-1));
        Ok::<_, Error>(fields)
    });
    let copy = copy.await.unwrap();
    assert_eq!(copy.value.items()[1].value::<u8>().unwrap(), Some(7));
    assert_eq!(
        copy.replies,
        Some(vec![Reply::Int(2), Reply::Bytes(vec![0xff])])
    );
}

async fn a_command_that_fails_inside_exec_is_reported_and_not_retried(store: Store) {
    let client = connect(store.url()).await;
    store.redis::<()>("{t}", &["SET", "{t}:text", "words"]);
    let partly = client.watch(["{t}:n"]).run(async |tx| {
        tx.queue(incr("{t}:n"));
        tx.queue(incr("{t}:text"));
        Ok(())
    });
    assert_fails(
        partly.await,
        ErrorKind::PartlyApplied,
        "1 of 2 queued commands took effect; command 2",
    );
    assert_eq!(count(&client, "{t}:n").await, Some(1));
}

async fn a_transaction_whose_reply_is_lost_applies_once(store: Store) {
    let link = store.link();
    let client = connect(link.url()).await;
    set(&client, "{t}:a", 10).await;
    let traps = [
        link.drop_reply_to("\r\nGET\r\n"),
        link.drop_reply_to(commit_of(&store)),
    ];
    let moved = transfer(&client, "{t}:a", "{t}:b").await.unwrap();
    assert!(traps.iter().all(|trap| trap.sprung()));
    assert_eq!((moved.value, moved.replies), (true, None));
    assert_eq!(count(&client, "{t}:a").await, Some(9));
}

#[tokio::test]
async fn leaving_early_writes_nothing_and_leaves_no_watch() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let refused = client
        .watch(["left"])
        .run(async |tx| -> anyhow::Result<()> {
            tx.queue(incr("left"));
            anyhow::bail!("mine")
        });
    assert_eq!(refused.await.unwrap_err().to_string(), "mine");
    let entered = tokio::sync::Notify::new();
    let hangs = client.watch(["left"]).run(async |tx| {
        tx.queue(incr("left"));
        entered.notify_one();
        std::future::pending::<Result<()>>().await
    });
    tokio::select! {
        () = entered.notified() => {}
        ended = hangs => panic!("{ended:?}"),
    }

    // A watch that had stayed on a pooled connection would abort this.
    assert_eq!(store.redis::<u32>("left", &["INCR", "left"]), 1);
    assert_eq!(
        client.update("other", add_one).attempts(1).await.unwrap(),
        1
    );
}

#[tokio::test]
async fn a_command_that_cannot_be_queued_fails_the_whole_transaction() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    for (bad, kind, words) in [
        (
            Command::new("exec"),
            ErrorKind::InvalidInput,
            "exec cannot be used here",
        ),
        (
            Command::new("SET n 1"),
            ErrorKind::InvalidInput,
            "no command's name",
        ),
        (incr(""), ErrorKind::InvalidInput, "the key is empty"),
        (
            Command::new("INCR"),
            ErrorKind::Unsupported,
            "wrong number of arguments",
        ),
        (
            Command::new("NOSUCH"),
            ErrorKind::Unsupported,
            "unknown command",
        ),
    ] {
        let result = client.watch(["n"]).run(async |tx| {
            tx.queue(incr("n"));
            tx.queue(bad.clone());
            Ok(())
        });
        assert_fails(result.await, kind, words);
    }
    let unwatches = client
        .watch(["n"])
        .run(async |tx| tx.read(Command::new("UNWATCH")).await);
    assert_fails(unwatches.await, ErrorKind::InvalidInput, "UNWATCH cannot");
    let no_keys = client.watch([""; 0]).run(async |_| Ok(()));
    assert_fails(no_keys.await, ErrorKind::InvalidInput, "at least one key");
    assert_eq!(count(&client, "n").await, None);
}

#[tokio::test]
async fn a_transaction_ends_by_its_budget() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let loses = client.watch(["n"]).attempts(3).run(async |tx| {
        store.redis::<()>("n", &["INCR", "n"]);
        tx.queue(Command::new("DEL").key("n"));
        Ok::<_, Error>(())
    });
    assert_eq!(loses.await.unwrap_err().attempts(), Some(3));
    assert_eq!(count(&client, "n").await, Some(3));
    let hangs = client
        .watch(["n"])
        .timeout(ms(200))
        .run(async |_| std::future::pending::<Result<()>>().await);
    assert_fails(
        hangs.await,
        ErrorKind::Unavailable,
        "transaction on [\"n\"]",
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_transactions_at_once_use_a_bounded_pool() {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let client = connect(link.url()).await;
    let transactions = (0..200).map(|number| {
        let (client, link) = (&client, &link);
        client.watch([format!("k{number}")]).run(async move |_| {
            tokio::time::sleep(ms(5)).await;
            Ok::<_, Error>(link.connections())
        })
    });
    let seen = futures_util::future::try_join_all(transactions)
        .await
        .unwrap();
    assert!(seen.iter().all(|connections| connections.value <= 33));
}

#[tokio::test]
async fn keys_in_different_slots_are_refused_with_the_remedy() {
    let store = Store::start(Kind::Cluster);
    let client = connect(store.url()).await;
    let invalid = ErrorKind::InvalidInput;
    assert_fails(
        transfer(&client, "a", "b").await,
        invalid,
        "the same hash tag",
    );
    assert_fails(client.update("a}", add_one).await, invalid, "stray brace");
    assert!(store.keys().is_empty());

    let reads = client.watch(["a"]).run(async |tx| number(tx, "b").await);
    assert_fails(reads.await, invalid, "the same hash tag");
    let writes = client.watch(["a"]).run(async |tx| {
        tx.queue(incr("a"));
        tx.queue(incr("b"));
        Ok(())
    });
    assert_fails(writes.await, invalid, "the same hash tag");
    assert_eq!(count(&client, "a").await, None);
}

#[tokio::test]
async fn a_sql_store_has_no_redis_transactions() {
    let store = Store::start(Kind::Sqlite);
    assert_fails(
        transfer(&connect(store.url()).await, "a", "b").await,
        ErrorKind::Unsupported,
        "needs a Redis store",
    );
}

#[tokio::test]
async fn a_transaction_with_no_timeout_outlasts_the_one_that_it_had() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let watch = client.watch(["n"]).timeout(ms(1)).no_timeout();
    let slow = watch.run(async |tx| {
        tokio::time::sleep(ms(20)).await;
        tx.queue(incr("n"));
        Result::<()>::Ok(())
    });
    slow.await.unwrap();
    assert_eq!(count(&client, "n").await, Some(1));
}
