//! Conflicts, their bounds, and hot keys.

use futures_util::future::join_all;

use crate::common::*;

crate::everywhere!(many_clients_lose_no_update);
crate::on_each_server!(
    a_change_that_restores_the_value_is_a_conflict,
    a_refusal_on_a_stale_value_is_asked_again,
    a_rival_in_every_attempt_ends_the_update_with_the_count,
    writers_that_keep_losing_queue_and_outlast_a_stuck_turn,
);

async fn many_clients_lose_no_update(store: Store) {
    let clients = join_all((0..4).map(|_| connect(store.url()))).await;
    count_together(&clients, "n", 4, 15).await;
}

async fn a_change_that_restores_the_value_is_a_conflict(store: Store) {
    use Change::{Delete, Set};
    let client = connect(store.url()).await;
    for (key, before, changes) in [
        ("aba", Some(5), vec![Set(6), Set(5)]),
        ("same", Some(5), vec![Set(5)]),
        ("recreated", Some(5), vec![Delete, Set(5)]),
        ("came and went", None, vec![Set(5), Delete]),
    ] {
        if let Some(before) = before {
            set(&client, key, before).await;
        }
        let (runs, url) = (Runs::default(), store.url());
        let added = client.update(key, runs.adding(move || meddle(&url, key, &changes)));
        assert_eq!(
            (added.await.unwrap(), runs.count()),
            (add_one(before), 2),
            "{key}"
        );
    }
}

async fn a_refusal_on_a_stale_value_is_asked_again(store: Store) {
    let (client, url) = (connect(store.url()).await, store.url());
    let take = move |seats: Option<u64>| {
        if seats.is_none() {
            meddle(&url, "seats", &[Change::Set(3)]);
        }
        seats.unwrap_or(0).checked_sub(1).ok_or("full")
    };
    assert_eq!(client.update("seats", take).await.unwrap(), Ok(2));
}

async fn a_rival_in_every_attempt_ends_the_update_with_the_count(store: Store) {
    let (client, url) = (connect(store.url()).await, store.url());
    let loses = move |_: Option<u64>| {
        meddle(&url, "n", &[Change::Set(7)]);
        0
    };
    let combined = client.update("n", loses.clone()).attempts(4).await;
    let alone = client
        .update_async("n", |n| std::future::ready(loses(n)))
        .attempts(4)
        .await;
    for result in [combined, alone] {
        assert_eq!(result.as_ref().unwrap_err().attempts(), Some(4));
        assert_fails(result, ErrorKind::Conflict, "4 attempts");
    }
    let by_deadline = client
        .update("n", loses)
        .attempts(u32::MAX)
        .timeout(ms(1500))
        .await;
    assert_fails(by_deadline, ErrorKind::Conflict, "before the timeout");
    assert_eq!(count(&client, "n").await, Some(7));
}

async fn writers_that_keep_losing_queue_and_outlast_a_stuck_turn(store: Store) {
    const TURN: &str = "n#leasehold-turn{n}";
    let client = connect(store.url()).await;
    let losing_twice = || {
        let (runs, url) = (Runs::default(), store.url());
        move |n| {
            runs.next();
            if runs.count() <= 2 {
                meddle(&url, "n", &[Change::Set(7)]);
            }
            add_one(n)
        }
    };
    let turn = client.lock(TURN).acquire().await.unwrap();
    let update = tokio::spawn(client.update("n", losing_twice()).into_future());
    eventually("the writer queues", async || {
        client.status(TURN).await.unwrap().waiters.len() == 1
    })
    .await;
    turn.release().await.unwrap();
    assert_eq!(update.await.unwrap().unwrap(), 8);

    let _stuck = client.lock(TURN).acquire().await.unwrap();
    let other = connect(store.url()).await;
    assert_eq!(
        other
            .update("n", losing_twice())
            .timeout(ms(5000))
            .await
            .unwrap(),
        8
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_program_that_knows_nothing_of_turns_loses_nothing_either() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    let url = store.url();
    let other = tokio::task::spawn_blocking(move || {
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        (0..2000).for_each(|_| redis::cmd("INCR").arg("n").exec(&mut connection).unwrap());
    });
    for _ in 0..200 {
        client
            .update("n", add_one)
            .attempts(u32::MAX)
            .await
            .unwrap();
    }
    other.await.unwrap();
    assert_eq!(count(&client, "n").await, Some(2200));
}

/// Commits that also begin the next attempt are among those whose replies are lost.
async fn busy_clients_lose_no_update_when_connections_keep_breaking(store: Store) {
    let links = [(); 3].map(|()| store.link());
    links.iter().for_each(|link| link.delay(ms(1)));
    let clients = join_all(links.iter().map(|link| connect(link.url()))).await;
    let breaks = async {
        for link in links.iter().cycle() {
            let trap = link.drop_reply_to(commit_of(&store));
            while !trap.sprung() {
                tokio::time::sleep(ms(5)).await;
            }
        }
    };
    tokio::select! {
        () = count_together(&clients, "n", 6, 60) => {}
        () = breaks => unreachable!(),
    }
}

testkit::suite!([Redis, Cluster, Postgres, Mysql]: busy_clients_lose_no_update_when_connections_keep_breaking);

#[tokio::test]
async fn a_client_that_runs_out_of_callers_ends_its_turn_and_its_watch() {
    const TURN: &str = "n#leasehold-turn{n}";
    let store = Store::start(Kind::Redis);
    let (client, url) = (connect(store.url()).await, store.url());
    let runs = Runs::default();
    let loses_twice = move |n| {
        runs.next();
        if runs.count() <= 2 {
            meddle(&url, "n", &[Change::Set(0)]);
        }
        add_one(n)
    };
    // Two callers share a commit in their turn, so it reads ahead for callers that never come.
    let (first, second) = (client.update("n", loses_twice), client.update("n", add_one));
    let counts = tokio::try_join!(biased; first.into_future(), second.into_future());
    assert_eq!(counts.unwrap(), (1, 2));
    let is_open = |key: &String| {
        key.contains(":receipt:")
            && store.redis::<Option<String>>(key, &["GET", key]).as_deref() == Some("open")
    };
    eventually("the turn and the unused attempt have ended", async || {
        client.status(TURN).await.unwrap().holders.is_empty() && !store.keys().iter().any(is_open)
    })
    .await;
    store.redis::<()>("n", &["INCR", "n"]);
    assert_eq!(
        client.update("other", add_one).attempts(1).await.unwrap(),
        1
    );
}

async fn a_counter_and_updates_share_a_key(store: Store) {
    let client = connect(store.url()).await;
    let counter = client.counter("n");
    let adds = async {
        for _ in 0..40 {
            counter.add(1).await.unwrap();
        }
    };
    let updates = async {
        for _ in 0..40 {
            client.update("n", add_one).await.unwrap();
        }
    };
    tokio::join!(adds, updates);
    assert_eq!(count(&client, "n").await, Some(80));
}

crate::on_each_server!(a_counter_and_updates_share_a_key);
